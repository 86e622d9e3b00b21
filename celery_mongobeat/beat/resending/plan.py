"""Which of a job's lost runs are sent again. No I/O."""

import hashlib
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from ...states import Catchup, Overlap, SendStatus, Trigger
from ...ticks.rows import MAX_PENDING, Row
from ...ticks.sends import Send, send_id
from ..deploys.ranking import has_changed_in_both


class Loss(NamedTuple):
    """A node found the broker's marker gone. Times are MongoDB's, in milliseconds."""

    at: int
    watched_since: int
    #: By `queue_key`: when messages last left that queue while it had no guarded worker.
    drained_at: Mapping[str, int] = {}

    def covers_since(self, queues: Collection[str]) -> int:
        """A run that was sent before this may have been purged, or have run without leaving a start mark."""
        return max(self.watched_since, *(self.drained_at.get(queue_key(queue), 0) for queue in queues), 0)


class LostRun(NamedTuple):
    run_id: str
    tick: int
    trigger: Trigger
    request: str = ""
    by: str | None = None
    expires: int | None = None
    sent_at: int = 0


class Resending(NamedTuple):
    row: Row  # With the sends for the runs that go again.
    again: Sequence[LostRun]
    dropped: Sequence[tuple[LostRun, SendStatus, str]]
    is_finished: bool  # If not, the row had no room for the rest.


def queue_key(queue: str) -> str:
    """A queue's name is users' text, and so never a field's name."""
    return hashlib.sha256(queue.encode(errors="replace")).hexdigest()[:12]


def plan(
    row: Row, lost: Sequence[LostRun], now: int, *, has_later_send: bool, cron_deadline_ms: int | None
) -> Resending:
    """`lost` is oldest first. With `has_later_send`, a scheduled tick has gone out since the loss."""
    definition = row.definition
    assert definition is not None
    deadline_ms = definition.deadline_ms
    if deadline_ms is None and definition.parsed_schedule.is_cron:
        deadline_ms = cron_deadline_ms
    scheduled = [run.tick for run in lost if run.trigger == Trigger.SCHEDULE]
    scheduled += [send.tick for send in row.pending if send.trigger == Trigger.SCHEDULE]

    def why_not(run: LostRun) -> tuple[SendStatus, str] | None:
        if run.expires is not None and now > run.expires:
            return SendStatus.MISSED, "it had expired"
        if run.trigger != Trigger.SCHEDULE:
            return None
        if row.paused:
            return SendStatus.SKIPPED, "the job was paused"
        if has_changed_in_both(row, run.sent_at):
            return SendStatus.MISSED, "its schedule and its arguments had been changed"
        # The tick of a job with `@after` is that of another job's run, and may be long past.
        due_at = run.sent_at if run.request else run.tick
        if deadline_ms is not None and now > due_at + definition.jitter_delay_ms(row.name) + deadline_ms:
            return SendStatus.MISSED, "its deadline had passed"
        if definition.catchup != Catchup.ALL and (has_later_send or run.tick < max(scheduled)):
            return SendStatus.MISSED, "a later tick was already due"
        return None

    on_row = {send.id for send in row.pending}
    reasons = {run: why_not(run) for run in lost if send_id(run.tick, run.request) not in on_row}
    wanted = [run for run, reason in reasons.items() if reason is None]
    again = wanted[: max(0, MAX_PENDING // 2 - len(row.pending))]
    overlap = Overlap.ALLOW if definition.overlap_in_force == Overlap.ALLOW else Overlap.WAIT
    sends = [
        Send.of_lost(send_id(run.tick, run.request), run.tick, now)._replace(
            trigger=run.trigger, overlap=overlap, by=run.by, expires=run.expires
        )
        for run in again
    ]
    dropped = [
        (run, reason[0], f"the broker lost its message, and {reason[1]}")
        for run, reason in reasons.items()
        if reason is not None
    ]
    return Resending(row._replace(pending=(*row.pending, *sends)), again, dropped, again == wanted)
