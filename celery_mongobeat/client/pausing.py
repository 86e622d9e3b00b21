"""The client's calls that pause and resume jobs. `control/pauses.py` decides what they do to a row."""

from collections.abc import Mapping
from datetime import datetime, timedelta

from ..control import pauses
from ..control.bulk import BulkResult, edit_many
from ..control.change import Change, Edit
from ..errors import InvalidJob
from ..jobs.types import CatchupPolicy
from ..schedules import iso
from ..text import printable
from ..ticks.rows import Pause, Row
from .base import ClientBase
from .inputs import When, argument, catchup_of, check_flag, end_of, label, reason_to_lift, zone_of
from .reader import make_filter
from .reports import ResumeCount


class PausingCalls(ClientBase):
    def pause(
        self, name: str, reason: str | None = None, until: datetime | timedelta | str | None = None
    ) -> bool:
        """No tick is claimed after this returns. A send that is under way may still go out.

        Pauses stack by reason, and the job goes on when the last is lifted. One with `until`, a time or a
        duration from now, lifts itself. The same reason again changes only `until`, and a call without a
        reason never shortens a pause. Returns whether the call changed anything.
        """
        zone = zone_of(self._reader.row(name)) if isinstance(until, str) else "UTC"
        return self._editor.edit_job(name, self._pausing(reason, until, zone, in_bulk=False)).has_changed

    def resume(
        self, name: str, reason: str | None = None, catchup: CatchupPolicy | None = None, *, all: bool = False
    ) -> bool:
        """Lift the pause with this reason, or with `all` every pause. Returns whether anything changed.

        With neither, it lifts the pauses that have no reason and that of `pause_after_failures`, and raises
        `InvalidJob` if the job has only others.

        If no pause is left, the ticks of the paused time are recorded as skipped. `catchup`, "latest" or
        "all", sends them as a backfill instead.
        """
        resume = self._resuming(reason, catchup, all, pauses.lifted_by_name)

        def edit(row: Row, now: int) -> Change:
            standing = pauses.pauses_of(pauses.lift_ended(row, now))
            if reason is None and not all and standing and not any(map(pauses.lifted_by_name, standing)):
                raise InvalidJob(
                    f"job {name!r} stays paused, for {', '.join(map(_named, standing))}: "
                    "give the reason of the pause to lift, or lift every one with --all or all=True"
                )
            return resume(row, now)

        return self._editor.edit_job(name, edit).has_changed

    def pause_many(
        self,
        prefix: str | None = None,
        reason: str | None = None,
        until: datetime | timedelta | str | None = None,
        *,
        labels: Mapping[str, str] | None = None,
        dry_run: bool = False,
    ) -> int:
        """`pause` for each job with the `prefix` and all of the `labels`. Returns how many changed, or would.

        It is no transaction. If some jobs refuse, the others change, and then `InvalidJob` is raised.
        """
        edit = self._pausing(reason, until, self._db.settings.timezone, in_bulk=True)
        return self._edit_many(prefix, labels, "paused", edit, dry_run).changed

    def resume_many(
        self,
        prefix: str | None = None,
        reason: str | None = None,
        catchup: CatchupPolicy | None = None,
        *,
        labels: Mapping[str, str] | None = None,
        all: bool = False,
        dry_run: bool = False,
    ) -> ResumeCount:
        """`resume` in the way of `pause_many`. Returns how many jobs lost a pause, or would.

        With neither a reason nor `all`, it lifts only what a `pause_many` without a reason has set.
        """
        edit = self._resuming(reason, catchup, all, pauses.lifted_in_bulk)
        result = self._edit_many(prefix, labels, "resumed", edit, dry_run)
        count = ResumeCount(result.changed)
        count.running_again, count.still_paused = result.running_again, result.paused
        return count

    def _pausing(self, reason: str | None, until: When | None, zone: str, *, in_bulk: bool) -> Edit:
        reason = argument("reason", label, reason)
        end = None if until is None else end_of(until, zone, self._db.now())
        detail = _joined(reason, None if end is None else f"until {iso(end)}")
        return lambda row, now: Change(
            pauses.pause(row, now, reason=reason, by=self._actor, until=end, in_bulk=in_bulk),
            "paused",
            detail,
        )

    def _resuming(
        self, reason: str | None, catchup: str | None, every: bool, otherwise: pauses.Lifts
    ) -> Edit:
        reason, policy = argument("reason", reason_to_lift, reason), argument("catchup", catchup_of, catchup)
        check_flag("all", every)
        if every and reason:
            raise InvalidJob("all: it lifts every pause, so leave it out, or the reason", field="all")
        lifts = pauses.every_pause if every else pauses.with_reason(reason) if reason else otherwise
        request = self._db.runtime.random_id()
        detail = _joined("every pause" if every else reason, policy and f"catchup {policy}")
        return lambda row, now: Change(
            pauses.resume(row, now, lifts=lifts, catchup=policy, request=request, by=self._actor),
            "resumed",
            detail,
        )

    def _edit_many(
        self, prefix: str | None, labels: object, verb: str, edit: Edit, dry_run: bool
    ) -> BulkResult:
        wanted = make_filter(prefix=prefix, labels=labels)
        if prefix is None and not wanted.labels:
            raise InvalidJob(
                'prefix must be text, unless there are labels: use "" for every job', field="prefix"
            )
        result = edit_many(self._editor, wanted.prefix, edit, labels=wanted.labels, dry_run=dry_run)
        if result.refusals and not dry_run:
            raise InvalidJob(
                f"jobs {verb}: {result.changed:,}; refused: {len(result.refusals):,}, "
                f"the first as {result.refusals[0]}"
            )
        return result


def _named(pause: Pause) -> str:
    return repr(pause.reason) + (f" by {printable(pause.by)}" if pause.by else "")


def _joined(*parts: str | None) -> str | None:
    return ", ".join(filter(None, parts)) or None
