"""The client's calls that change a declared job. `control/overrides.py` decides what they do to a row."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Unpack

from ..control import definitions, overrides
from ..control.change import Change
from ..control.circles import stored_circle
from ..jobs.checks import invalid
from ..jobs.definition import NEEDS_INSTALL, Definition, unknown_pool
from ..jobs.types import JobOptions, ScheduleLike
from ..nodes.heartbeat import NodeHeartbeat
from ..pools.sizes import sizes_in_force
from ..schedules import iso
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
        if_version: str | None = None,
        **job_options: Unpack[JobOptions],
    ) -> JobInfo:
        """Put a schedule or job options in place of those that the code declares, without a deploy.

        It outlives restarts and deploys, until `revert`, or `until`: a time, or a duration from now. A job
        has one override. Another call adds to it, and keeps its reason and its end unless it gives others.
        """
        reason = argument("reason", label, reason)
        end = None if until is None else end_of(until, zone_of(self._reader.row(name)), self._db.now())
        changes = {**job_options, **({} if schedule is None else {"schedule": schedule})}
        nodes = self._reader.snapshot().nodes

        def edit(row: Row, now: int) -> Change:
            definitions.check_version(row, if_version)
            new = overrides.override(row, changes, now, reason=reason, by=self._actor, until=end)
            assert new.definition is not None
            assert new.override is not None
            _check_nodes_can_follow(name, new.definition, nodes)
            upstream = new.definition.upstream if "schedule" in changes else None
            if upstream and (problem := stored_circle(self._db, name, upstream)):
                raise invalid(name, "schedule", problem)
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


def _check_nodes_can_follow(name: str, definition: Definition, nodes: Sequence[NodeHeartbeat]) -> None:
    """Or the override would stop the job. With no node live, there is nothing to check it against."""
    if not nodes:
        return
    if (field := definition.field_that_needs_guard) and not any(node.guarded for node in nodes):
        raise invalid(name, field, NEEDS_INSTALL)
    if refusal := unknown_pool(name, definition, sizes_in_force(nodes)):
        raise refusal
