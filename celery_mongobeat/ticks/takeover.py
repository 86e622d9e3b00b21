"""What a node does about a send that its owner did not finish. No I/O."""

from collections.abc import Callable, Container, Mapping, Sequence
from typing import NamedTuple

from ..states import Trigger
from ..timing import ABANDONED_MS, RECEIPTS_KEPT_MS, REPEAT_WINDOW_MS
from .causes import Outage
from .queued import RunProgress
from .receipts import Receipts, session_of
from .rows import Row
from .sends import MAX_TRIES, Send, run_id


class PlanContext(NamedTuple):
    """What a node knows when it decides."""

    now: int
    claim: str  # The id of the write that will carry the decision.
    owned_until: int  # The end of that claim's ownership.
    namespace: str
    lease_ms: int
    history_ms: int
    cron_deadline_ms: int | None = None
    #: Whether this node's app calls `install`.
    guarded: bool = False
    #: Of the jobs that have sends on their rows, those that may reach a worker without the guard even so.
    unguarded_jobs: Container[str] = ()
    #: False just after an outage, when other nodes have not had the time to confirm their sends.
    trusts_silence: bool = True
    #: This node's claims that got no answer. It published nothing for them.
    unanswered_claims: Container[str] = ()
    #: The runs that history shows to have reached the broker.
    delivered_runs: Container[str] = ()
    #: Of the rows' `queued_runs`, what history knows.
    run_progress: RunProgress = RunProgress()
    #: By claim: the receipts of the sessions that this node has found closed.
    receipts: Mapping[str, Receipts] = {}
    #: Whether another node may yet repeat the sends of a row that this one cannot serve.
    has_sender: Callable[[Row], bool] = lambda row: False
    #: The jobs whose workers may lack the guard, and so would never end a run's reservation.
    unreported_jobs: Container[str] = ()
    #: The jobs that are next in line for a free slot of their pool.
    pool_turns: Container[str] = ()
    #: This node's last outages, for the records of the ticks that they have cost.
    outages: Sequence[Outage] = ()

    def drops_copies(self, row: Row) -> bool:
        """Whether the job's workers do, which makes it safe to repeat a send that is in doubt."""
        return self.guarded and row.name not in self.unguarded_jobs


def is_free(row: Row, send: Send, context: PlanContext) -> bool:
    """Whether this node may take the send."""
    if not send.owner:
        return send.free_at <= context.now
    if send.owner in context.unanswered_claims:
        return True
    return has_lapsed(send, context) and (context.drops_copies(row) or not _awaits_receipts(send, context))


def has_lapsed(send: Send, context: PlanContext) -> bool:
    """Whether its owner has had its time."""
    return send.free_at <= context.now and context.trusts_silence


def has_outlived_receipts(send: Send, now: int) -> bool:
    return now - send.free_at > RECEIPTS_KEPT_MS


def _awaits_receipts(send: Send, context: PlanContext) -> bool:
    """The broker is down, or RabbitMQ still has the owner's connection."""
    owner = send.owner or ""
    is_asked_for = send.is_pending and session_of(owner) is not None and owner not in context.receipts
    return is_asked_for and not has_outlived_receipts(send, context.now)


def judge(row: Row, send: Send, context: PlanContext, deadline_ms: int | None) -> Send:
    """End a free send, or leave it pending if it should be published again."""
    if not send.is_pending:
        return send
    if send.owner in context.unanswered_claims:
        send = send.disowned()
    run = run_id(context.namespace, row.name, send.id)
    if run in context.delivered_runs:
        return send.published()
    if send.owner and send.owner in context.receipts:
        send = context.receipts[send.owner].settle(send, run)
        if not send.is_pending:
            return send
    if not context.drops_copies(row) and (send.owner or send.might_double(context.now)):
        cause = send.reason or "its node went silent between the claim and the confirmation"
        return send.given_up(f"nothing shows whether the broker has it: {cause}")
    if send.cancelled or row.definition is None:
        return send.cancel().given_up("the job was paused or unregistered before the send was repeated")
    if send.tries >= MAX_TRIES:
        cause = f": {send.reason}" if send.reason else ""
        return send.given_up(f"the broker confirmed none of {MAX_TRIES} publishes{cause}")
    if deadline_ms is not None and send.trigger == Trigger.SCHEDULE and context.now > send.tick + deadline_ms:
        return send.given_up("the deadline passed before the send could be repeated")
    # A copy is harmless only while the guard still has the start mark of the first.
    safe_for_ms = min(REPEAT_WINDOW_MS, row.definition.history_ms(context.history_ms))
    if context.now - send.claimed_at > max(ABANDONED_MS, safe_for_ms):
        return send.given_up("the send was too old to repeat safely")
    return send


def wind_up(row: Row, context: PlanContext) -> Row:
    """For a row whose task this node cannot send: take only the sends that need no publish any more."""
    pending = []
    for send in row.pending:
        if is_free(row, send, context):
            send = judge(row, send, context, None)
            if send.is_pending and context.now - send.free_at > ABANDONED_MS and not context.has_sender(row):
                send = send.given_up("no live node could repeat the send")
            if not send.is_pending:
                send = send.owned_by(context.claim, context.owned_until)
        pending.append(send)
    return row._replace(pending=tuple(pending), wake_at=row.wake_at if row.is_job else None)
