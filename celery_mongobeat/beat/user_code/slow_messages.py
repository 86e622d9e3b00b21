"""Keeps the claimed sends whose users' code is still making the message."""

from collections.abc import Mapping, Sequence

from ...ticks.rows import Batch, ClaimedSend
from ...timing import ABANDONED_MS, CONFIRM_MS, OUTAGE_RETRY_MS
from .calls import UserCode
from .executor import UserCall
from .messages import TickMessages

_Key = tuple[str, str]  # A job's name, and a send's id.


class SlowMessages:
    """A send that hangs is recorded as an error while this node still owns it, so no other node repeats it.

    Code that is only slow works under stock beat. So a message that comes within a minute still goes out, and
    corrects the record. One that comes later is dropped: by then someone may have run the tick by hand.
    """

    def __init__(self, user_code: UserCode) -> None:
        self._user_code = user_code
        self._waiting: tuple[tuple[ClaimedSend, UserCall[TickMessages]], ...] = ()
        self._called_hung: set[_Key] = set()

    def need_a_look(self) -> bool:
        return any(call.is_done or not self.was_called_hung(claimed) for claimed, call in self._waiting)

    def is_any_just_slow(self) -> bool:
        return any(not (call.is_done or self._user_code.is_hung(call)) for _, call in self._waiting)

    def was_called_hung(self, claimed: ClaimedSend) -> bool:
        return bool(self._called_hung) and _key(claimed) in self._called_hung

    def sort_out(
        self, sends: Sequence[ClaimedSend], calls: Mapping[_Key, UserCall[TickMessages]], now: int
    ) -> tuple[list[tuple[ClaimedSend, TickMessages | None]], list[ClaimedSend]]:
        """Returns the sends to go on with, each with its messages if they are made, and those that hang."""
        ticks: list[tuple[ClaimedSend, TickMessages | None]] = []
        hung, waiting = [], []
        for claimed, call in (*self._waiting, *((claimed, calls.get(_key(claimed))) for claimed in sends)):
            if call is None or not call.has_begun:
                ticks.append((claimed, None))
            elif not call.is_done:
                waiting.append((claimed, call))
                is_last_chance = now > claimed.send.free_at - CONFIRM_MS - OUTAGE_RETRY_MS
                if not self.was_called_hung(claimed) and (is_last_chance or self._user_code.is_hung(call)):
                    self._called_hung.add(_key(claimed))
                    hung.append(claimed.becomes(claimed.send.failed(call.describe_hang())))
            elif now - claimed.send.free_at < ABANDONED_MS or not self.was_called_hung(claimed):
                ticks.append((claimed, TickMessages.of_error(call.error) if call.error else call.value))
            else:
                self._called_hung.remove(_key(claimed))
        self._waiting = tuple(waiting)
        return ticks, hung

    def settled(self, results: list[ClaimedSend]) -> list[ClaimedSend]:
        """A send that was recorded as an error has left its row, so it cannot be given back."""
        for index, claimed in enumerate(results if self._called_hung else ()):
            if self.was_called_hung(claimed):
                self._called_hung.remove(_key(claimed))
                if claimed.send.is_pending:
                    reason = claimed.send.reason or "its message was made too late to be published"
                    results[index] = claimed.becomes(claimed.send.failed(reason))
        return results

    def abandon(self) -> Batch:
        """When the node stops."""
        waiting, self._waiting = self._waiting, ()
        return tuple(
            claimed.becomes(claimed.send.failed(f"beat was stopped: {call.describe_hang()}"))
            for claimed, call in waiting
            if not self.was_called_hung(claimed)
        )


def _key(claimed: ClaimedSend) -> _Key:
    return claimed.row.name, claimed.send.id
