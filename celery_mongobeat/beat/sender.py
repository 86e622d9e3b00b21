"""The fourth step of the loop: publish a claimed batch, and say what became of each send."""

from collections.abc import Sequence
from itertools import islice

from ..db.connection import Connection
from ..log import fields, logger
from ..text import printable
from ..ticks.plan import keeps_order
from ..ticks.rows import Batch, ClaimedSend
from ..ticks.sends import Send
from ..timing import BATCH_MS, CONFIRM_MS, OWNERSHIP_MS, SECOND_MS, USER_CODE_HUNG_MS
from .membership import Membership
from .pacing import BatchSizer, weight
from .publish import Publisher, PublishResult, PublishStatus
from .report import report_sends
from .user_code.calls import UserCode
from .user_code.messages import TickMessages
from .user_code.slow_messages import SlowMessages


class Sender:
    """One thread at a time is in `send`."""

    def __init__(
        self, db: Connection, membership: Membership, user_code: UserCode, publisher: Publisher
    ) -> None:
        self._membership, self._clock, self._user_code, self._publisher = (
            membership,
            membership.clock,
            user_code,
            publisher,
        )
        self._runtime, self._slow = db.runtime, SlowMessages(user_code)
        self.sizer = BatchSizer(db.runtime)
        self.is_well = True  # False if the last batch met a broker that did not answer.

    @property
    def awaits_user_code(self) -> bool:
        return self._slow.need_a_look()

    def send(self, batch: Batch) -> Batch:
        """Each send comes back finished, or given back. One whose users' code is slow comes back later."""
        found, pending = ([c for c in batch if c.send.is_pending == each] for each in (False, True))
        with self.sizer.timing(self._publisher.round_trip_ms) as timing:
            to_make = [claimed for claimed in pending if self._may_publish(claimed.send)]
            calls = self._user_code.build_messages(
                to_make, self._membership.declared, self._time_left_ms(to_make)
            )
            ticks, hung = self._slow.sort_out(pending, calls, self._clock.now())
            self.is_well = True
            sent = [*self._slow.settled(self._publish_in_order(ticks)), *hung]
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

    def close(self) -> None:
        self._publisher.close()

    def _time_left_ms(self, sends: Sequence[ClaimedSend]) -> int:
        """Until these must be confirmed or given back. Once they are overdue, it is too late to hurry."""
        left_ms = min((claimed.send.free_at for claimed in sends), default=0) - self._clock.now()
        return left_ms - CONFIRM_MS if left_ms > 0 else OWNERSHIP_MS

    def _may_publish(self, send: Send) -> bool:
        """After its ownership, another node sends it if there is a guard. If not, only this one can."""
        return self._clock.now() < send.free_at or not self._user_code.guarded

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
                    results.append(claimed.becomes(self._untried(claimed.send, made)))
                else:
                    this_round.append((claimed, made))
            results += self._publish(this_round)
            stopped.update(c.row.name for c in results if later and c.send.is_pending)
            ticks = later
        return results

    def _may_go(self, claimed: ClaimedSend, made: TickMessages) -> bool:
        return self._may_publish(claimed.send) or self._slow.was_called_hung(claimed)

    def _publish(self, ticks: Sequence[tuple[ClaimedSend, TickMessages]]) -> list[ClaimedSend]:
        if not ticks:
            return []
        left_ms = self._time_left_ms([claimed for claimed, _ in ticks])
        messages = [message for _, made in ticks for message in made.messages]
        answers = iter(self._publisher.deliver(messages, max(left_ms, BATCH_MS) / SECOND_MS))
        results = []
        for claimed, made in ticks:
            of_tick = zip(made.messages, islice(answers, len(made.messages)), strict=True)
            of_tasks = [result for message, result in of_tick if message.is_task]
            results.append(claimed.becomes(self._after(claimed.send, made, of_tasks)))
        if failed := [c.send for c in results if c.send.is_pending and c.send.reason]:
            reason, extra = printable(failed[0].reason or ""), fields(node=self._membership.id)
            logger.warning(
                "A publish failed, for %d of the claimed ticks: %s", len(failed), reason, extra=extra
            )
        return results

    def _after(self, send: Send, made: TickMessages, answers: Sequence[PublishResult]) -> Send:
        """A tick is one message, unless the app's scheduler fans it out."""
        failures = [each for each in answers if each.status is not PublishStatus.ACCEPTED]
        if not failures:
            return made.outcome(send)
        statuses = {each.status for each in failures}
        reason, now = failures[0].reason or "the broker did not take it", self._clock.now()
        self.is_well &= statuses.isdisjoint((PublishStatus.UNANSWERED, PublishStatus.NOT_TRIED))
        if len(failures) < len(answers):
            partly = send.unanswered(f"{len(failures)} of its {len(answers)} messages failed: {reason}", now)
            # Without the guard, a repeat would start the others a second time.
            return partly if self._user_code.guarded else partly.given_up(partly.reason or "")
        if PublishStatus.UNANSWERED in statuses:
            return send.unanswered(reason, now)
        if PublishStatus.REJECTED in statuses:
            return send.failed(reason)
        return send.refused(reason, now) if PublishStatus.REFUSED in statuses else self._untried(send, made)

    def _untried(self, send: Send, made: TickMessages | None) -> Send:
        if made is not None and made.may_hold_a_lock:
            # The reason tells whoever repeats the send that the task's own lock was taken for it.
            return send.refused("its message was made, and could not be published in time", self._clock.now())
        return send.given_back(self._clock.now())
