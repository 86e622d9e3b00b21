"""The fourth step of the loop: publish a claimed batch, and say what became of each send."""

from collections.abc import Sequence
from itertools import islice

from ..log import fields, logger
from ..store import Store
from ..text import printable
from ..ticks.plan import keeps_order
from ..ticks.rows import Batch, ClaimedSend
from ..ticks.sends import Send
from ..timing import BATCH_MS, CONFIRM_MS, OWNERSHIP_MS, SECOND_MS, USER_CODE_HUNG_MS
from .membership import Membership
from .pacing import Pace, weight
from .publish import Broker, Delivery, Verdict
from .report import report_sends
from .user_code.calls import AppCode
from .user_code.messages import Letter
from .user_code.slow_messages import LateLetters


class Sender:
    """One thread at a time is in `send`."""

    def __init__(self, store: Store, membership: Membership, app_code: AppCode, broker: Broker) -> None:
        self._membership, self._clock, self._app_code, self._broker = (
            membership,
            membership.clock,
            app_code,
            broker,
        )
        self._runtime, self._late = store.runtime, LateLetters(app_code)
        self.pace = Pace(store.runtime)
        self.is_well = True  # False if the last batch met a broker that did not answer.

    @property
    def awaits_app_code(self) -> bool:
        return self._late.need_a_look()

    def send(self, batch: Batch) -> Batch:
        """Each send comes back finished, or given back. One whose users' code is slow comes back later."""
        found, pending = ([c for c in batch if c.send.is_pending == each] for each in (False, True))
        with self.pace.timing(self._broker.round_trip_ms) as timing:
            to_make = [claimed for claimed in pending if self._may_publish(claimed.send)]
            calls = self._app_code.compose(to_make, self._membership.declared, self._time_left_ms(to_make))
            letters, hung = self._late.sort_out(pending, calls, self._clock.now())
            self.is_well = True
            sent = [*self._late.settled(self._publish_in_order(letters)), *hung]
            timing.count = weight([c.row for c in sent if not c.send.is_pending])
        report_sends(found, self._app_code, self._membership.id, found=True)
        report_sends(sent, self._app_code, self._membership.id)
        return (*found, *sent)

    def finish(self) -> Batch:
        """When the node stops: slow code gets a last moment to make its messages."""
        end = self._runtime.uptime() + USER_CODE_HUNG_MS / SECOND_MS
        while self._late.is_any_just_slow() and self._runtime.uptime() < end:
            self._runtime.sleep(0.05)
        return (*self.send(()), *self._late.abandon()) if self._late.need_a_look() else ()

    def close(self) -> None:
        self._broker.close()

    def _time_left_ms(self, sends: Sequence[ClaimedSend]) -> int:
        """Until these must be confirmed or given back. Once they are overdue, it is too late to hurry."""
        left_ms = min((claimed.send.free_at for claimed in sends), default=0) - self._clock.now()
        return left_ms - CONFIRM_MS if left_ms > 0 else OWNERSHIP_MS

    def _may_publish(self, send: Send) -> bool:
        """After its ownership, another node sends it if there is a guard. If not, only this one can."""
        return self._clock.now() < send.free_at or not self._app_code.guarded

    def _publish_in_order(self, letters: Sequence[tuple[ClaimedSend, Letter | None]]) -> list[ClaimedSend]:
        """A job that keeps its order has one tick in each round, and stops at the first that is unsent."""
        results: list[ClaimedSend] = []
        stopped: set[str] = set()
        while letters:
            this_round, later, in_round = [], [], set[str]()
            for claimed, letter in letters:
                name, is_ordered = claimed.row.name, keeps_order(claimed.row.definition, claimed.send.trigger)
                if is_ordered and name in in_round:
                    later.append((claimed, letter))
                    continue
                in_round.update([name] if is_ordered else ())
                if letter is not None and not letter.messages:
                    results.append(claimed.becomes(letter.outcome(claimed.send)))
                elif letter is None or (is_ordered and name in stopped) or not self._may_go(claimed, letter):
                    results.append(claimed.becomes(self._untried(claimed.send, letter)))
                else:
                    this_round.append((claimed, letter))
            results += self._publish(this_round)
            stopped.update(c.row.name for c in results if later and c.send.is_pending)
            letters = later
        return results

    def _may_go(self, claimed: ClaimedSend, letter: Letter) -> bool:
        return self._may_publish(claimed.send) or self._late.was_called_hung(claimed)

    def _publish(self, letters: Sequence[tuple[ClaimedSend, Letter]]) -> list[ClaimedSend]:
        if not letters:
            return []
        left_ms = self._time_left_ms([claimed for claimed, _ in letters])
        messages = [message for _, letter in letters for message in letter.messages]
        deliveries = iter(self._broker.deliver(messages, max(left_ms, BATCH_MS) / SECOND_MS))
        results = []
        for claimed, letter in letters:
            of_letter = zip(letter.messages, islice(deliveries, len(letter.messages)), strict=True)
            of_tasks = [delivery for message, delivery in of_letter if message.is_task]
            results.append(claimed.becomes(self._after(claimed.send, letter, of_tasks)))
        if failed := [c.send for c in results if c.send.is_pending and c.send.reason]:
            reason, extra = printable(failed[0].reason or ""), fields(node=self._membership.id)
            logger.warning(
                "A publish failed, for %d of the claimed ticks: %s", len(failed), reason, extra=extra
            )
        return results

    def _after(self, send: Send, letter: Letter, deliveries: Sequence[Delivery]) -> Send:
        """A tick is one message, unless the app's scheduler fans it out."""
        failures = [each for each in deliveries if each.verdict is not Verdict.ACCEPTED]
        if not failures:
            return letter.outcome(send)
        verdicts = {each.verdict for each in failures}
        reason, now = failures[0].reason or "the broker did not take it", self._clock.now()
        self.is_well &= verdicts.isdisjoint((Verdict.UNANSWERED, Verdict.NOT_TRIED))
        if len(failures) < len(deliveries):
            partly = send.unanswered(
                f"{len(failures)} of its {len(deliveries)} messages failed: {reason}", now
            )
            # Without the guard, a repeat would start the others a second time.
            return partly if self._app_code.guarded else partly.given_up(partly.reason or "")
        if Verdict.UNANSWERED in verdicts:
            return send.unanswered(reason, now)
        if Verdict.REJECTED in verdicts:
            return send.failed(reason)
        return send.refused(reason, now) if Verdict.REFUSED in verdicts else self._untried(send, letter)

    def _untried(self, send: Send, letter: Letter | None) -> Send:
        if letter is not None and letter.may_hold_a_lock:
            # The reason tells whoever repeats the send that the task's own lock was taken for it.
            return send.refused("its message was made, and could not be published in time", self._clock.now())
        return send.given_back(self._clock.now())
