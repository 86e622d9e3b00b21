"""Receipts: how a node finds out what another claim has published. No I/O.

Each claim names a session, and can publish only while that session is open. Each publish leaves a receipt
there. Whoever takes a send over first closes the session, and then reads it. A message without a receipt was
not published, and never will be by that claim.

Redis and RabbitMQ keep the session, and write a receipt together with its messages. For other brokers MongoDB
keeps it, and the receipt comes just before the publish, so it says only that the broker may have them.

A receipt is a line of entries, one for each message. In front, `?` says "may have" of all of them.

    KEY                     a tick that is one message
    KEY:INDEX:COUNT:SHAPE   one of a tick's several messages
    KEY~SHAPE~UNTIL         a tick whose repeat the broker drops, until that time
"""

from collections.abc import Iterable, Sequence
from functools import lru_cache

from .sends import Repeat, Send

#: The session of a claim whose receipts are in MongoDB. `mongodb_sessions.py` keeps them.
IN_MONGODB = "mongodb"
_MAYBE = "?"


def claim_id(node: str, nonce: str, session: str) -> str:
    """The session is part of the id because nodes of 0.1.0 drop the keys of a send that they do not know."""
    return f"{node}/{nonce}@{session}"


@lru_cache(maxsize=64)  # The sends of a batch share one claim.
def _nonce_and_session(claim: str) -> tuple[str, str]:
    return claim.rpartition("/")[2].partition("@")[::2]


def session_of(claim: str) -> str | None:
    """None for a claim of a 0.1.0 node, which leaves no receipts."""
    return _nonce_and_session(claim)[1] or None


def entry_key(claim: str, run: str) -> str:
    """It names the claim, since one session may see several tries of a send."""
    return _nonce_and_session(claim)[0] + run[-12:]


def entries_of_parts(key: str, count: int, shape: str) -> list[str]:
    return [key] if count == 1 else [f"{key}:{index}:{count}:{shape}" for index in range(count)]


def entry_of_deduplicated(key: str, repeat: Repeat) -> str:
    return f"{key}~{repeat.shape}~{repeat.until}"


def receipt(entries: Iterable[str]) -> str:
    """Says that the broker has these messages."""
    return " ".join(entries)


def doubtful_receipt(entries: Iterable[str]) -> str:
    """Says that the broker may have them, whatever another receipt says."""
    return _MAYBE + receipt(entries)


class Receipts:
    """What a closed session holds.

    Without `is_complete` some receipts may be missing, as after a restart of the broker, or on another one.
    """

    def __init__(self, lines: Sequence[str] = (), *, is_complete: bool = False) -> None:
        self.is_complete = is_complete
        self._doubtful: dict[str, Repeat | None] = {}
        self._taken: dict[str, list[str]] = {}
        for line in lines:
            for entry in line.removeprefix(_MAYBE).split():
                if line.startswith(_MAYBE):
                    key, *window = entry.partition(":")[0].split("~")
                    self._doubtful[key] = Repeat(window[0], until=int(window[1])) if window else None
                else:
                    key, _, part = entry.partition(":")
                    self._taken.setdefault(key, []).append(part)

    def settle(self, send: Send, run: str) -> Send:
        """The send, with what these receipts show of its owner's try. Unchanged if they show nothing."""
        key = entry_key(send.owner or "", run)
        if key in self._doubtful:
            repeat = self._doubtful[key]
            return send if repeat is None else send.found_repeatable(repeat)
        parts = self._taken.get(key)
        if parts is None:
            return send.found_unpublished() if self.is_complete else send
        if parts[0] == "":
            return send.published()
        _, count, shape = parts[0].split(":")
        taken = {int(part.partition(":")[0]) for part in parts}
        if send.repeat is not None and send.repeat.shape == shape:
            taken |= send.repeat.taken
        if len(taken) == int(count):
            return send.published()
        return send.found_repeatable(Repeat(shape, frozenset(taken))) if self.is_complete else send
