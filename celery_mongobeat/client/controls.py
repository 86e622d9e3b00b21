"""What operators do to a job without changing its definition. `Client` documents each call."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from functools import partial

from ..control.editor import Edit, Editor
from ..control.pauses import pause, resume
from ..control.release import release
from ..control.requests import backfill, backfill_span, cancel, requested_runs, rerun, run_now
from ..errors import InvalidJob, MongobeatError
from ..jobs.definition import checked, instant
from ..schedules import from_ms, iso
from ..store import Store
from ..ticks.rows import Row
from ..ticks.sends import run_id, send_id
from ..ticks.spans import FOREVER, Span
from .inputs import When, argument, catchup_of, label, reason_to_lift, time_of
from .reading import Reader, make_filter
from .reports import ResetResult, RunNowResult
from .resetting import reset


class Steering:
    def __init__(self, store: Store, reader: Reader, editor: Editor) -> None:
        self._store, self._reader, self._editor = store, reader, editor
        self._by = editor.actor

    # Pauses.

    def pause(self, name: str, reason: str | None = None, until: When | None = None) -> bool:
        """Returns whether that changed anything."""
        zone = _zone(self._reader.row(name)) if isinstance(until, str) else "UTC"
        return self._edit(name, "paused", *self._pausing(reason, until, zone))

    def resume(self, name: str, reason: str | None = None, catchup: str | None = None) -> bool:
        """Returns whether that changed anything."""
        return self._edit(name, "resumed", *self._resuming(reason, catchup))

    def pause_many(
        self, prefix: str, reason: str | None = None, until: When | None = None, *, dry_run: bool = False
    ) -> int:
        edit, detail = self._pausing(reason, until, self._store.settings.timezone)
        return self._edit_many(prefix, "paused", edit, detail, dry_run)

    def resume_many(
        self, prefix: str, reason: str | None = None, catchup: str | None = None, *, dry_run: bool = False
    ) -> int:
        return self._edit_many(prefix, "resumed", *self._resuming(reason, catchup), dry_run)

    # Requested runs.

    def run_now(self, name: str) -> RunNowResult:
        request = self._store.runtime.random_id()
        old, new = self._editor.edit(
            name,
            lambda row, now: row if row.is_leased(now) else run_now(row, request, now, by=self._by),
        )
        if new == old:
            return RunNowResult(acquired=False, reason="locked", task_id=None)
        return self._requested(new)

    def rerun(self, name: str, tick: datetime | str) -> RunNowResult:
        request = self._store.runtime.random_id()

        def edit(row: Row, now: int) -> Row:
            time = checked(name, "tick", instant, tick, _zone(row))
            return rerun(row, time, request, now, by=self._by)

        return self._requested(self._editor.edit(name, edit)[1])

    def backfill(self, name: str, start: datetime | str, end: datetime | str) -> int:
        request = self._store.runtime.random_id()
        old, new = self._editor.edit(
            name,
            lambda row, now: backfill(row, *_tick_range(row, start, end), request, now, by=self._by),
        )
        return 0 if new == old else new.backlog[-1].count_to(FOREVER)

    def backfill_count(self, name: str, start: datetime | str, end: datetime | str) -> int:
        """How many runs `backfill` would ask for. It refuses what `backfill` would."""
        return self._backfill_span(name, start, end).count_to(FOREVER)

    def backfill_ticks(self, name: str, start: datetime | str, end: datetime | str) -> list[datetime]:
        span, ticks = self._backfill_span(name, start, end), []
        while (tick := span.first()) is not None:
            ticks.append(from_ms(tick))
            span = span.starting_after(tick)
        return ticks

    def cancel(self, name: str) -> int:
        old, _ = self._editor.edit(name, cancel)
        if runs := requested_runs(old):
            self._editor.record([(name, "cancelled", f"requested runs that were dropped: {runs:,}")])
        return runs

    # Repairs.

    def release(self, name: str, force: bool = False) -> bool:
        old, new = self._editor.edit(
            name, lambda row, now: release(row, now, force=force), event="released", leases_too=True
        )
        return new != old or (new.lease is not None and new.revoked_holder == new.lease.holder)

    def reset(self, name: str, *, force: bool = False, dry_run: bool = False) -> ResetResult:
        return reset(self._store, self._editor, name, force=force, dry_run=dry_run)

    def _pausing(self, reason: str | None, until: When | None, zone: str) -> tuple[Edit, str | None]:
        """The edit, and its details for history."""
        reason, end = argument("reason", label, reason), None
        if until is not None:
            start = self._store.connection.now()
            if (end := argument("until", time_of, until, zone, start, 1)) <= start:
                raise InvalidJob(
                    f"until: {iso(end)} has passed: give a time that is still to come", field="until"
                )
        edit = partial(pause, reason=reason, by=self._by, until=end)
        return edit, _joined(reason, None if end is None else f"until {iso(end)}")

    def _resuming(self, reason: str | None, catchup: str | None) -> tuple[Edit, str | None]:
        reason, policy = argument("reason", reason_to_lift, reason), argument("catchup", catchup_of, catchup)
        request = self._store.runtime.random_id()
        edit = partial(resume, reason=reason, catchup=policy, request=request, by=self._by)
        return edit, _joined(reason, policy and f"catchup {policy}")

    def _edit(self, name: str, event: str, edit: Edit, detail: str | None) -> bool:
        old, new = self._editor.edit(name, edit)
        if new != old:
            self._editor.record([(name, event, detail)])
        return new != old

    def _edit_many(self, prefix: str, event: str, edit: Edit, detail: str | None, dry_run: bool) -> int:
        if prefix is None:
            raise InvalidJob('prefix must be text: use "" for every job')

        def edit_piece(rows: Sequence[Row]) -> tuple[int, list[MongobeatError]]:
            changed, refused = self._edit_alike(rows, edit, dry_run)
            if not dry_run:
                self._editor.record([(name, event, detail) for name in changed])
            return len(changed), refused

        pieces = self._store.controls.jobs_under(make_filter(prefix=prefix).prefix)
        # MongoDB writes one piece while Python prepares the next.
        results = self._store.runtime.map_overlapping("edit", edit_piece, pieces)
        count = sum(changed for changed, _ in results)
        refusals = [each for _, refused in results for each in refused]
        if refusals and not dry_run:
            raise InvalidJob(
                f"jobs {event}: {count:,}; refused: {len(refusals):,}, the first as {refusals[0]}"
            )
        return count

    def _edit_alike(
        self, rows: Sequence[Row], edit: Edit, dry_run: bool
    ) -> tuple[list[str], list[MongobeatError]]:
        """The names of the jobs that changed, and the refusals."""
        now, pairs = self._store.connection.now(), []
        for row in rows:
            with suppress(MongobeatError):  # The editor meets it again below.
                if (new := edit(row, now)) != row:
                    pairs.append((row, new))
        wanted = {row.name for row, _ in pairs}
        if dry_run:
            return sorted(wanted), []
        # The editor wins the races that were lost, and makes sure of the rows that need no change.
        won = self._store.controls.swap_alike(pairs)
        rest = [row.name for row in rows if row.name not in won]
        results = self._editor.edit_many(
            [(name, lambda row, now: edit(row, now) if row.is_job else row) for name in rest]
        )
        for old, new in (each for each in results if isinstance(each, tuple)):
            if new != old or (old.name in wanted and old.is_job):
                won.add(old.name)
        return sorted(won), [each for each in results if isinstance(each, MongobeatError)]

    def _backfill_span(self, name: str, start: object, end: object) -> Span:
        row, now = self._reader.row(name), self._store.connection.now()
        return backfill_span(row, *_tick_range(row, start, end), now)

    def _requested(self, row: Row) -> RunNowResult:
        """For the single run that was last added to the row."""
        span = row.backlog[-1]
        run = run_id(self._store.settings.namespace, row.name, send_id(span.until, span.request))
        task_id = row.definition.task_id if row.definition else None
        return RunNowResult(acquired=True, reason=None, task_id=task_id or run)


def _zone(row: Row) -> str:
    return row.definition.timezone if row.definition else "UTC"


def _tick_range(row: Row, start: object, end: object) -> tuple[int, int]:
    zone = _zone(row)
    return checked(row.name, "start", instant, start, zone), checked(row.name, "end", instant, end, zone)


def _joined(*parts: str | None) -> str | None:
    return ", ".join(filter(None, parts)) or None
