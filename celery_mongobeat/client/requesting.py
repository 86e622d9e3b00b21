"""The client's calls that request extra runs. `control/requests.py` decides what they do to a row."""

from datetime import datetime

from ..control import requests
from ..control.change import Change
from ..control.request_queries import RequestQueries
from ..jobs.checks import checked, instant
from ..pools.slots import Slots
from ..runs.admission import CANCEL_REASON
from ..ticks.rows import Row
from ..ticks.sends import run_id, send_id
from ..ticks.spans import FOREVER, Span
from .base import ClientBase, editor_of
from .inputs import check_flag, zone_of
from .reports import BackfillCount, RunNowResult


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
        self,
        name: str,
        start: datetime | str,
        end: datetime | str,
        *,
        again: bool = False,
        dry_run: bool = False,
    ) -> BackfillCount:
        """Ask for one new run for each tick in `[start, end)`, oldest first. Returns how many.

        Unless `again`, it passes over the ticks that history shows as ok, sent or under way, and the result's
        `passed_over` counts them. With `dry_run` it only counts.
        """
        return plan_backfill(self, name, start, end, again=again, dry_run=dry_run)[0]

    def cancel(self, name: str) -> int:
        """Stop the requested runs that have not started. Returns how many.

        Without `install(app)`, a run that has reached the broker cannot be stopped.
        """
        editor, queries = self._editor, RequestQueries(self._db)
        # First the row, so that no node sends more while the queued ones are being stopped.
        edited = editor.edit_job(name, lambda row, now: Change(requests.cancel(row, now)))
        row, pairs = edited.new, zip(edited.old.pending, edited.new.pending, strict=False)
        unsent = {run_id(self._db.namespace, name, new.id) for old, new in pairs if new.status != old.status}
        runs = [run.run_id for run in row.queued_runs]
        if row.reservation and row.reservation.run_id not in runs:  # A worker may have put it off.
            runs.append(row.reservation.run_id)
        stopped = queries.stop(row, runs, CANCEL_REASON)
        if stopped and row.definition and row.definition.pool:
            Slots(self._db).free(row.definition.pool, list(stopped))
        if stopped:
            editor.edit([name], lambda row, now: Change(requests.after_stopping(row, stopped, now)))
        count = requests.requested_runs(edited.old) + len(stopped | unsent)
        if count:
            editor.record([(name, "cancelled", requests.describe_dropped(count))], edited.at)
        return count

    def _requested(self, row: Row) -> RunNowResult:
        """For the single run that was last added to the row."""
        span = row.backlog[-1]
        run = run_id(self._db.namespace, row.name, send_id(span.until, span.request))
        task_id = row.definition.task_id if row.definition else None
        return RunNowResult(acquired=True, reason=None, task_id=task_id or run)


def plan_backfill(
    client: ClientBase, name: str, start: object, end: object, *, again: bool, dry_run: bool
) -> tuple[BackfillCount, list[Span]]:
    """`backfill`, which also gives the requested ticks, for a command that lists them."""
    check_flag("again", again)
    editor = editor_of(client)
    request, ticks_in_range = editor.db.runtime.random_id(), 0

    def edit(row: Row, now: int) -> Change:
        nonlocal ticks_in_range
        since = checked(name, "start", instant, start, zone_of(row))
        until = checked(name, "end", instant, end, zone_of(row))
        span, without = requests.backfill_span(row, since, until, now), set[int]()
        ticks_in_range = span.count_to(FOREVER)
        if not again:  # History is read after the row: a send is in history before it leaves the row.
            without = RequestQueries(editor.db).good_ticks(name, span.after, span.until)
            without |= requests.ticks_on_their_way(row, span, now)
        return Change(requests.backfill(row, since, until, request, now, by=editor.actor, without=without))

    spans = [
        span for span in editor.edit_job(name, edit, dry_run=dry_run).new.backlog if span.request == request
    ]
    count = BackfillCount(sum(span.count_to(FOREVER) for span in spans))
    count.passed_over = ticks_in_range - count
    return count, spans
