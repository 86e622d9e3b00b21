"""When a publisher opens and removes its sessions. `ticks/receipts.py` says what they are for. No I/O."""

from dataclasses import dataclass

from ...timing import SECOND_MS, SESSION_MS

_SESSION_SECONDS = SESSION_MS / SECOND_MS
#: Whoever takes over reads them all.
_MAX_RECEIPTS = 2000


@dataclass
class _Session:
    replaced_at: float | None = None
    receipts: int = 0
    is_needed: bool = False


class Sessions:
    """A session takes new claims for a while, stays as long again for its slow messages, and is removed."""

    def __init__(self) -> None:
        #: None while the broker keeps no session for this node.
        self.current: str | None = None
        self._all: dict[str, _Session] = {}
        self._next_at = 0.0

    def wants_another(self, now: float) -> bool:
        is_full = self.current is not None and self._all[self.current].receipts > _MAX_RECEIPTS
        return is_full or now >= self._next_at

    def replace(self, name: str | None, now: float) -> None:
        """With None, the broker has refused to open one, and is asked again as seldom."""
        if self.current is not None:
            self._all[self.current].replaced_at = now
        if name is not None:
            self._all[name] = _Session()
        self.current, self._next_at = name, now + _SESSION_SECONDS

    def lose(self) -> None:
        """The current session is closed or gone. A claim that still names it gives its sends back."""
        self._next_at = 0.0

    def count_receipt(self, name: str) -> None:
        if name in self._all:
            self._all[name].receipts += 1

    def receipts_of(self, name: str) -> int:
        return self._all[name].receipts

    def keep(self, name: str) -> None:
        """A publish got no answer, so somebody will ask for these receipts. They expire by themselves."""
        if name in self._all:
            self._all[name].is_needed = True

    def take_spent(self, now: float) -> dict[str, bool]:
        """The sessions to end, each with whether its receipts are still needed."""
        spent = [
            name
            for name, each in self._all.items()
            if each.replaced_at is not None and now >= each.replaced_at + _SESSION_SECONDS
        ]
        return {name: self._all.pop(name).is_needed for name in spent}

    def take_all(self) -> dict[str, bool]:
        ended, self._all, self.current = self._all, {}, None
        return {name: each.is_needed for name, each in ended.items()}
