"""The client's calls that pause and resume jobs. `control/pauses.py` decides what they do to a row."""

from collections.abc import Sequence
from datetime import datetime, timedelta

from ..control import pauses
from ..control.change import Change, Edit
from ..control.editor import changed
from ..control.queries import ControlQueries
from ..errors import InvalidJob, MongobeatError
from ..schedules import iso
from ..ticks.rows import Row
from .base import ClientBase
from .inputs import When, argument, catchup_of, label, reason_to_lift, time_of, zone_of
from .reader import make_filter


class PausingCalls(ClientBase):
    def pause(
        self, name: str, reason: str | None = None, until: datetime | timedelta | str | None = None
    ) -> bool:
        """No tick is claimed after this returns. A send that is under way may still go out.

        Pauses stack by reason, and the job goes on when the last is lifted. One with `until`, a time or a
        duration from now, lifts itself. The same reason again changes only `until`. Returns whether the
        call changed anything.
        """
        zone = zone_of(self._reader.row(name)) if isinstance(until, str) else "UTC"
        return self._editor.edit_job(name, self._pausing(reason, until, zone)).has_changed

    def resume(self, name: str, reason: str | None = None, catchup: str | None = None) -> bool:
        """Lift the pause with this reason, or without one every pause.

        If that leaves none, the ticks of the paused time are recorded as skipped. `catchup`, "latest" or
        "all", sends them as a backfill instead. Returns whether the call changed anything.
        """
        return self._editor.edit_job(name, self._resuming(reason, catchup)).has_changed

    def pause_many(
        self,
        prefix: str,
        reason: str | None = None,
        until: datetime | timedelta | str | None = None,
        *,
        dry_run: bool = False,
    ) -> int:
        """`pause` for each job whose name starts with `prefix`. Returns how many changed, or would.

        It is no transaction. If some jobs refuse, the others change, and then `InvalidJob` is raised.
        """
        return self._edit_many(
            prefix, "paused", self._pausing(reason, until, self._db.settings.timezone), dry_run
        )

    def resume_many(
        self, prefix: str, reason: str | None = None, catchup: str | None = None, *, dry_run: bool = False
    ) -> int:
        """`resume` in the way of `pause_many`."""
        return self._edit_many(prefix, "resumed", self._resuming(reason, catchup), dry_run)

    def _pausing(self, reason: str | None, until: When | None, zone: str) -> Edit:
        reason, end = argument("reason", label, reason), None
        if until is not None:
            start = self._db.now()
            if (end := argument("until", time_of, until, zone, start, 1)) <= start:
                raise InvalidJob(
                    f"until: {iso(end)} has passed: give a time that is still to come", field="until"
                )
        detail = _joined(reason, None if end is None else f"until {iso(end)}")
        return lambda row, now: Change(
            pauses.pause(row, now, reason=reason, by=self._actor, until=end), "paused", detail
        )

    def _resuming(self, reason: str | None, catchup: str | None) -> Edit:
        reason, policy = argument("reason", reason_to_lift, reason), argument("catchup", catchup_of, catchup)
        request, detail = self._db.runtime.random_id(), _joined(reason, policy and f"catchup {policy}")
        return lambda row, now: Change(
            pauses.resume(row, now, reason=reason, catchup=policy, request=request, by=self._actor),
            "resumed",
            detail,
        )

    def _edit_many(self, prefix: str, verb: str, edit: Edit, dry_run: bool) -> int:
        if prefix is None:
            raise InvalidJob('prefix must be text: use "" for every job')

        def edit_if_still_a_job(row: Row, now: int) -> Change:
            return edit(row, now) if row.is_job else Change(row)

        def edit_piece(rows: Sequence[Row]) -> tuple[int, list[MongobeatError]]:
            results = self._editor.edit_together(rows, edit_if_still_a_job, dry_run=dry_run)
            return len(changed(results)), [each for each in results if isinstance(each, MongobeatError)]

        pieces = ControlQueries(self._db).jobs_under(make_filter(prefix=prefix).prefix)
        # MongoDB writes one piece while Python prepares the next.
        results = self._db.runtime.map_overlapping("edit", edit_piece, pieces)
        count = sum(count for count, _ in results)
        refusals = [each for _, refused in results for each in refused]
        if refusals and not dry_run:
            raise InvalidJob(
                f"jobs {verb}: {count:,}; refused: {len(refusals):,}, the first as {refusals[0]}"
            )
        return count


def _joined(*parts: str | None) -> str | None:
    return ", ".join(filter(None, parts)) or None
