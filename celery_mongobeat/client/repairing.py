"""The client's calls that get a stuck job going again."""

from ..control.change import Change
from ..control.queries import ControlQueries
from ..control.release import release
from ..control.repair import Repair
from ..control.repair_plan import plan_repair
from ..runs.workflows.records import Workflows
from ..schedules import from_ms
from ..text import bounded
from ..ticks.rows import Row
from .base import ClientBase
from .reports import ResetResult


class RepairingCalls(ClientBase):
    def reset(self, name: str, *, force: bool = False, dry_run: bool = False) -> ResetResult:
        """Mend a row that is damaged, or whose last tick lies in the future. Definition and history stay.

        The result says what changed, and whether ticks may be sent a second time. A stored job whose task,
        schedule or arguments are beyond repair is refused; `force` unregisters it.
        """

        def edit(row: Row, now: int) -> Change:
            if not (row.is_job or (row.damage and row.damage.notes)):
                raise ControlQueries(self._db).not_found(name)
            plan = plan_repair(row, now, force=force)
            return Change(plan.row, "reset", bounded(" ".join(plan.changes)))

        edited = self._editor.edit_job(
            name, edit, leases_too=True, dry_run=dry_run, read=Repair(self._db).read
        )
        _, changes, until = plan_repair(edited.old, edited.at, force=force)
        return ResetResult(changes=changes, may_repeat_until=None if until is None else from_ms(until))

    def release(self, name: str, force: bool = False) -> bool:
        """Abort the lease's holder. The lease passes on when it exits or expires; with `force`, at once.

        It aborts every run of the job that has steps, too. Returns whether there was one or a holder,
        or with `force` a queued run.
        """
        edited = self._editor.edit_job(
            name, lambda row, now: Change(release(row, now, force=force), "released"), leases_too=True
        )
        lease = edited.new.lease
        had_steps = Workflows(self._db).release(edited.new.name)
        return (
            had_steps
            or edited.has_changed
            or (lease is not None and edited.new.revoked_holder == lease.holder)
        )
