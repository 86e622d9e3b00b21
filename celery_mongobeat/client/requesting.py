"""The client's calls that request extra runs. `control/requests.py` decides what they do to a row."""

from datetime import datetime

from ..control import requests
from ..control.change import Change
from ..jobs.checks import checked, instant
from ..ticks.rows import Row
from ..ticks.sends import run_id, send_id
from ..ticks.spans import FOREVER
from .base import ClientBase
from .inputs import zone_of
from .reports import RunNowResult


class RequestingCalls(ClientBase):
    def run_now(self, name: str) -> RunNowResult:
        """Ask the nodes for one extra run, even if the job is paused. Its cadence stays."""
        request = self._db.runtime.random_id()

        def edit(row: Row, now: int) -> Change:
            return Change(row if row.is_leased(now) else requests.run_now(row, request, now, by=self._actor))

        edited = self._editor.edit_job(name, edit)
        if not edited.has_changed:
            return RunNowResult(acquired=False, reason="locked", task_id=None)
        return self._requested(edited.new)

    def rerun(self, name: str, tick: datetime | str) -> RunNowResult:
        """Ask for one new run for a past instant, which need not be a tick of the present schedule."""
        request = self._db.runtime.random_id()

        def edit(row: Row, now: int) -> Change:
            time = checked(name, "tick", instant, tick, zone_of(row))
            return Change(requests.rerun(row, time, request, now, by=self._actor))

        return self._requested(self._editor.edit_job(name, edit).new)

    def backfill(
        self, name: str, start: datetime | str, end: datetime | str, *, dry_run: bool = False
    ) -> int:
        """Ask for one new run for each tick in `[start, end)`, oldest first. Returns how many.

        With `dry_run` it only counts them.
        """
        request = self._db.runtime.random_id()

        def edit(row: Row, now: int) -> Change:
            since = checked(name, "start", instant, start, zone_of(row))
            until = checked(name, "end", instant, end, zone_of(row))
            return Change(requests.backfill(row, since, until, request, now, by=self._actor))

        edited = self._editor.edit_job(name, edit, dry_run=dry_run)
        return edited.new.backlog[-1].count_to(FOREVER) if edited.has_changed else 0

    def cancel(self, name: str) -> int:
        """Drop the requested runs that no node has claimed yet. Returns how many."""
        edited = self._editor.edit_job(
            name,
            lambda row, now: Change(requests.cancel(row, now), "cancelled", requests.describe_dropped(row)),
        )
        return requests.requested_runs(edited.old)

    def _requested(self, row: Row) -> RunNowResult:
        """For the single run that was last added to the row."""
        span = row.backlog[-1]
        run = run_id(self._db.namespace, row.name, send_id(span.until, span.request))
        task_id = row.definition.task_id if row.definition else None
        return RunNowResult(acquired=True, reason=None, task_id=task_id or run)
