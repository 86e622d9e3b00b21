"""The fourth step of the loop: publish a claimed batch, and say what became of each send."""

from collections.abc import Iterator, Sequence
from itertools import islice

from ..db.connection import Connection
from ..errors import StoreUnavailable
from ..log import fields, logger
from ..text import printable
from ..ticks.mongodb_sessions import Handovers
from ..ticks.plan import keeps_order
from ..ticks.receipts import IN_MONGODB, doubtful_receipt
from ..ticks.rows import Batch, ClaimedSend
from ..ticks.sends import Send
from ..timing import BATCH_MS, CONFIRM_MS, OWNERSHIP_MS, SECOND_MS, SESSION_MS, USER_CODE_HUNG_MS
from .dispatch import Dispatch, untried
from .membership import Membership
from .own_publishes import OwnPublishes
from .pacing import BatchLimit, BatchSizer, weight
from .publish import Publisher, PublishStatus
from .report import report_sends
from .user_code.calls import UserCode
from .user_code.messages import TickMessages
from .user_code.slow_messages import SlowMessages


class Sender:
    """One thread at a time is in `send`."""

    def __init__(
        self,
        db: Connection,
        membership: Membership,
        user_code: UserCode,
        publisher: Publisher,
        limit: BatchLimit,
    ) -> None:
        self._membership, self._clock, self._user_code, self._publisher = (
            membership,
            membership.clock,
            user_code,
            publisher,
        )
        self._runtime, self._slow = db.runtime, SlowMessages(user_code)
        self._handovers, self._own = Handovers(db), OwnPublishes(db)
        user_code.message_builder.before_own_publish = self._own.before_publish
        self.sizer = BatchSizer(db.runtime, limit)
        self.is_well = True  # False if the last batch met a broker that did not answer.

    @property
    def awaits_user_code(self) -> bool:
        return self._slow.need_a_look()

    def send(self, batch: Batch) -> Batch:
        """Each send comes back finished, or given back. One whose users' code is slow comes back later."""
        found, pending = ([c for c in batch if c.send.is_pending == each] for each in (False, True))
        with self.sizer.timing(self._publisher.round_trip_ms) as timing:
            to_make = [claimed for claimed in pending if self._may_publish(claimed)]
            calls = self._user_code.build_messages(
                to_make, self._membership.declared, self._time_left_ms(to_make)
            )
            ticks, hung = self._slow.sort_out(pending, calls, self._clock.now())
            self.is_well = True
            results = self._publish_in_order([(c, self._own.what_was_made(c, made)) for c, made in ticks])
            now = self._clock.now()
            sent = [*self._slow.settled([self._own.settled(claimed, now) for claimed in results]), *hung]
            timing.count = weight([c.row for c in sent if not c.send.is_pending])
        report_sends(found, self._user_code, self._membership.id, found=True)
        report_sends(sent, self._user_code, self._membership.id)
        return (*found, *sent)

    def finish(self) -> Batch:
        """When the node stops: slow code gets a last moment to make its messages."""
        end = self._runtime.uptime() + USER_CODE_HUNG_MS / SECOND_MS
        while self._slow.is_any_just_slow() and self._runtime.uptime() < end:
            self._runtime.sleep(0.05)
        return (*self.send(()), *self._slow.abandon()) if self._slow.need_a_look() else ()

    def end_sessions(self) -> None:
        self._publisher.end_sessions()

    def close(self) -> None:
        self._publisher.close()

    def _time_left_ms(self, sends: Sequence[ClaimedSend]) -> int:
        """Until these must be confirmed or given back. Once they are overdue, it is too late to hurry."""
        left_ms = min((claimed.send.free_at for claimed in sends), default=0) - self._clock.now()
        return left_ms - CONFIRM_MS if left_ms > 0 else OWNERSHIP_MS

    def _may_publish(self, claimed: ClaimedSend) -> bool:
        """After its ownership, another node sends it if there is a guard. If not, its session decides."""
        return self._clock.now() < claimed.send.free_at or not self._drops_copies(claimed)

    def _drops_copies(self, claimed: ClaimedSend) -> bool:
        return self._membership.workers.drop_copies(claimed.row, self._membership.declared)

    def _publish_in_order(
        self, ticks: Sequence[tuple[ClaimedSend, TickMessages | None]]
    ) -> list[ClaimedSend]:
        """A job that keeps its order has one tick in each round, and stops at the first that is unsent."""
        results: list[ClaimedSend] = []
        stopped: set[str] = set()
        while ticks:
            this_round, later, in_round = [], [], set[str]()
            for claimed, made in ticks:
                name, is_ordered = claimed.row.name, keeps_order(claimed.row.definition, claimed.send.trigger)
                if is_ordered and name in in_round:
                    later.append((claimed, made))
                    continue
                in_round.update([name] if is_ordered else ())
                if made is not None and not made.messages:
                    results.append(claimed.becomes(made.outcome(claimed.send)))
                elif made is None or (is_ordered and name in stopped) or not self._may_go(claimed, made):
                    results.append(claimed.becomes(untried(claimed.send, made, self._clock.now())))
                else:
                    this_round.append((claimed, made))
            results += self._publish(this_round)
            stopped.update(c.row.name for c in results if later and c.send.is_pending)
            ticks = later
        return results

    def _may_go(self, claimed: ClaimedSend, made: TickMessages) -> bool:
        return self._may_publish(claimed) or self._slow.was_called_hung(claimed)

    def _publish(self, ticks: Sequence[tuple[ClaimedSend, TickMessages]]) -> list[ClaimedSend]:
        if not ticks:
            return []
        left_ms = self._time_left_ms([claimed for claimed, _ in ticks])
        end = self._runtime.uptime() + max(left_ms, BATCH_MS) / SECOND_MS
        publisher, namespace, now = self._publisher, self._user_code.namespace, self._clock.now()
        dispatches = [Dispatch(c, made, namespace, publisher.scopes(made.messages), now) for c, made in ticks]
        ready = [each for each in dispatches if not each.must_wait]
        sends = self._deliver_with_receipts([each for each in ready if each.session != IN_MONGODB], end)
        sends |= self._hand_over([each for each in ready if each.session == IN_MONGODB], end)
        now = self._clock.now()
        results = [each.claimed.becomes(sends.get(each) or each.untried(now)) for each in dispatches]
        if failed := [c.send for c in results if c.send.is_pending and c.send.reason]:
            reason, extra = printable(failed[0].reason or ""), fields(node=self._membership.id)
            logger.warning(
                "A publish failed, for %d of the claimed ticks: %s", len(failed), reason, extra=extra
            )
        return results

    def _deliver_with_receipts(self, dispatches: Sequence[Dispatch], end: float) -> dict[Dispatch, Send]:
        for each in dispatches:
            each.ask_for_receipts()
        return self._deliver(dispatches, end)

    def _hand_over(self, dispatches: Sequence[Dispatch], end: float) -> dict[Dispatch, Send]:
        """Tell MongoDB of each few ticks just before they go. A crash leaves only those in doubt."""
        sends: dict[Dispatch, Send] = {}
        for load in _loads(dispatches, self._publisher.messages_at_once):
            if self._runtime.uptime() >= end or not self.is_well:
                break
            first, receipt = load[0].claimed, doubtful_receipt(each.handover_entry() for each in load)
            try:
                is_open = self._handovers.record(first.claim, receipt, self._clock.now())
            except StoreUnavailable:
                break  # The loop meets this too, when it confirms.
            # A node that wakes much later might find no trace of its session having been closed.
            if is_open and self._clock.now() < first.send.free_at + SESSION_MS:
                sends |= self._deliver(load, max(end, self._runtime.uptime() + BATCH_MS / SECOND_MS))
        return sends

    def _deliver(self, dispatches: Sequence[Dispatch], end: float) -> dict[Dispatch, Send]:
        now = self._clock.now()
        unsafe = [
            each for each in dispatches if each.might_double(now) and not self._drops_copies(each.claimed)
        ]
        sends = {each: each.given_up() for each in unsafe}
        if not (going := [each for each in dispatches if each not in sends]):
            return sends
        messages = [message for each in going for message in each.messages]
        results = self._publisher.deliver(messages, end - self._runtime.uptime())
        self.is_well &= not any(
            result.status in (PublishStatus.UNANSWERED, PublishStatus.NOT_TRIED) for result in results
        )
        answers, now = iter(results), self._clock.now()
        for each in going:
            stays = not self._slow.was_called_hung(each.claimed)
            sends[each] = each.after(list(islice(answers, len(each.messages))), now, stays_on_its_row=stays)
        return sends


def _loads(dispatches: Sequence[Dispatch], max_messages: int) -> Iterator[list[Dispatch]]:
    """Whole ticks, of one claim each."""
    load: list[Dispatch] = []
    count = 0
    for each in dispatches:
        if load and (
            count + len(each.messages) > max_messages or each.claimed.claim != load[0].claimed.claim
        ):
            yield load
            load, count = [], 0
        load.append(each)
        count += len(each.messages)
    if load:
        yield load
