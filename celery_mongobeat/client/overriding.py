"""The client's calls that change a declared job. `control/overrides.py` decides what they do to a row."""

from datetime import datetime, timedelta
from typing import Unpack

from ..control import overrides
from ..control.change import Change
from ..jobs.checks import invalid
from ..jobs.definition import NEEDS_INSTALL
from ..jobs.types import JobOptions, ScheduleLike
from ..schedules import iso
from ..states import Overlap
from ..text import bounded
from ..ticks.rows import Row
from .inputs import argument, end_of, label, zone_of
from .reading import ReadingCalls
from .reports import JobInfo


class OverridingCalls(ReadingCalls):
    def override(
        self,
        /,
        name: str,
        *,
        schedule: ScheduleLike | None = None,
        reason: str | None = None,
        until: datetime | timedelta | str | None = None,
        **job_options: Unpack[JobOptions],
    ) -> JobInfo:
        """Put a schedule or job options in place of those that the code declares, without a deploy.

        It outlives restarts and deploys, until `revert`, or `until`: a time, or a duration from now. A job
        has one override. Another call adds to it, and keeps its reason and its end unless it gives others.
        """
        reason = argument("reason", label, reason)
        end = None if until is None else end_of(until, zone_of(self._reader.row(name)), self._db.now())
        changes = {**job_options, **({} if schedule is None else {"schedule": schedule})}
        nodes = self.nodes()

        def edit(row: Row, now: int) -> Change:
            new = overrides.override(row, changes, now, reason=reason, by=self._actor, until=end)
            assert new.definition is not None
            assert new.override is not None
            needs_guard = "overlap" in changes and new.definition.overlap != Overlap.ALLOW
            if needs_guard and nodes and not any(node.installed for node in nodes):
                raise invalid(name, "overlap", NEEDS_INSTALL)
            ends = f"until {iso(new.override.until)}" if new.override.until else None
            detail = ", ".join(filter(None, (overrides.describe(new), new.override.reason, ends)))
            return Change(new, "overridden", bounded(detail))

        self._editor.edit_job(name, edit)
        return self.job(name)

    def revert(self, name: str) -> bool:
        """End the job's override, so that it follows the code again. Returns whether it had one."""

        def edit(row: Row, now: int) -> Change:
            reverted = overrides.revert(overrides.lift_ended(row, now), now)
            return Change(reverted, "reverted", row.override.reason if row.override else None)

        return self._editor.edit_job(name, edit).has_changed
