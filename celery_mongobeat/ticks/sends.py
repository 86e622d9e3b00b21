"""The life of a claimed tick. Only the methods of `Send` change its state.

A send is on its job's row from the claim until it is in history and the counters. While it is there, some
node will come back to it.

    status    owner  free_at  The send is
    PENDING   set    ahead    being published by its owner
    PENDING   set    past     in doubt: its owner fell silent, or got no answer. Its receipts may tell
    PENDING   None   any      given back: any node may publish it from `free_at` on
    PENDING   ""     any      given back after a try that may have published it, or a part of it
    another   any    any      finished, and waiting for a node to write it to history
"""

import hashlib
from functools import lru_cache
from typing import NamedTuple, Self

from ..db.codec import FLAG, NUMBER, TEXT, TIME, Codec, FieldType, Key, one_of
from ..states import Overlap, SendStatus, Trigger
from ..timing import REPUBLISH_MAX_MS

MAX_TRIES = 10
#: Starts the id of the request that `resume(catchup=...)` makes.
CATCHUP = "catchup-"

#: In place of an owner. A node of 0.1.0 would repeat a send that has none, even without the guard.
_NOBODY = ""
_APP_FAILURE = "app-failure"
_RUN_ID_SEED = bytes.fromhex("6d6f6e676f6265617400000000000001")


class TickRange(NamedTuple):
    first: int
    last: int
    tick_count: int


class Repeat(NamedTuple):
    """How a send that the broker may have can be published again, with no message twice."""

    shape: str  # A digest of its messages. A try that makes others is no repeat.
    taken: frozenset[int] = frozenset()  # The broker has these of its messages, and none of the others.
    until: int | None = None  # Or else: until this time the broker drops the messages that it has.

    def is_open(self, now: int) -> bool:
        return self.until is None or now < self.until


class Send(NamedTuple):
    """Times are MongoDB's, in milliseconds."""

    id: str  # Unique within its row.
    status: SendStatus
    tick: int
    claimed_at: int
    trigger: Trigger = Trigger.SCHEDULE
    owner: str | None = None  # The id of the claim that holds it.
    free_at: int = 0  # No other claim takes it before this.
    tries: int = 0  # Publishes that failed, or whose node fell silent.
    refusals: int = 0  # How many of those tries are known to have published nothing.
    repeat: Repeat | None = None  # Set if it accounts for all the other tries.
    overlap: Overlap = Overlap.ALLOW  # What the worker does if it finds the lease held.
    cancelled: bool = False  # The job was paused or removed, so nobody repeats the publish.
    is_counted: bool = False  # Towards `max_runs`. If it ends skipped or missed, the job gets the run back.
    tick_count: int = 1  # Skipped or missed ticks share one record, from `first_tick` to `tick`.
    first_tick: int | None = None
    reason: str | None = None
    by: str | None = None  # Who requested the run.
    eta: int | None = None  # No worker starts its message before this. Only history stores it.
    expires: int | None = None  # No worker starts its message after this.
    is_resend: bool = False  # It was sent and counted before, and the broker has lost the message.

    @classmethod
    def of_unsent(cls, status: SendStatus, ticks: TickRange, reason: str, now: int) -> Self:
        """The record of ticks that will not be sent. A single one has the id that its run would have had."""
        if ticks.tick_count == 1:
            return cls(send_id(ticks.last), status, ticks.last, now, reason=reason)
        record = cls(f"{ticks.first}-{ticks.last}", status, ticks.last, now, reason=reason)
        return record._replace(tick_count=ticks.tick_count, first_tick=ticks.first)

    @classmethod
    def of_app_failure(cls, reason: str, now: int) -> Self:
        """The record of users' code that failed or hung in beat with no tick at hand, as an `is_due` may."""
        return cls(send_id(now, _APP_FAILURE), SendStatus.ERROR, now, now, reason=reason)

    @classmethod
    def of_lost(cls, send: str, tick: int, now: int) -> Self:
        """A worker may still hold the first message, so it goes again only where the guard drops copies."""
        return cls(send, SendStatus.PENDING, tick, now, owner=_NOBODY, free_at=now, tries=1, is_resend=True)

    @property
    def is_app_failure(self) -> bool:
        return self.id.endswith(_APP_FAILURE)

    @property
    def request(self) -> str:
        return self.id.partition("/")[2]

    @property
    def is_live(self) -> bool:
        return is_live_run(self.trigger, self.request)

    @property
    def is_pending(self) -> bool:
        return self.status is SendStatus.PENDING

    @property
    def may_have_been_published(self) -> bool:
        return bool(self.owner) or self.tries > self.refusals

    def might_double(self, now: int) -> bool:
        """Whether a try that has ended may have published what the next one would."""
        return self.tries > self.refusals and not (self.repeat and self.repeat.is_open(now))

    # Changes of owner.

    def owned_by(self, claim: str, until: int) -> Self:
        return self._replace(owner=claim, free_at=until)

    def taken_over(self, claim: str, until: int) -> Self:
        """To publish it. An owner that fell silent may have done so already, which counts as a try."""
        return (self._tried(None) if self.owner else self).owned_by(claim, until)

    def given_back(self, now: int) -> Self:
        """Its owner is not publishing it. The more often it has failed, the longer the next try waits."""
        return self.disowned()._replace(free_at=now + _pause_ms(self.tries))

    def disowned(self) -> Self:
        """Its owner's try is accounted for, or there was none, as when its claim got no answer."""
        return self._replace(owner=_NOBODY if self.tries > self.refusals else None)

    def cancel(self) -> Self:
        return self._replace(cancelled=True)

    # What its owner learns from a publish.

    def published(self) -> Self:
        return self._replace(status=SendStatus.SENT, reason=None)

    def awaiting_receipts(self, reason: str, now: int) -> Self:
        """No answer came. It keeps its owner, so whoever takes it next reads that claim's receipts."""
        return self._replace(reason=reason, free_at=now + _pause_ms(self.tries + 1))

    def unanswered(self, reason: str, now: int, repeat: Repeat | None = None) -> Self:
        """The broker may have it, or a part of it, and no receipt will tell more."""
        return self._tried(repeat)._replace(reason=reason).given_back(now)

    def refused(self, reason: str, now: int) -> Self:
        return self.found_unpublished()._replace(reason=reason).given_back(now)

    def failed(self, reason: str) -> Self:
        """No repeat can help. An earlier try may have reached the broker all the same."""
        is_in_doubt = self.tries > self.refusals
        return self._replace(
            status=SendStatus.UNCONFIRMED if is_in_doubt else SendStatus.ERROR, reason=reason
        )

    def declined(self, reason: str) -> Self:
        """The app's own code chose to publish nothing."""
        is_in_doubt = self.tries > self.refusals
        status = SendStatus.UNCONFIRMED if is_in_doubt else SendStatus.SKIPPED
        return self._replace(status=status, reason=reason)

    # What another node concludes.

    def found_unpublished(self) -> Self:
        return self._replace(tries=self.tries + 1, refusals=self.refusals + 1).disowned()

    def found_repeatable(self, repeat: Repeat) -> Self:
        return self._tried(repeat).disowned()

    def given_up(self, reason: str) -> Self:
        """Nobody will publish it again. The status never says more than is known."""
        if self.may_have_been_published:
            status = SendStatus.UNCONFIRMED
        elif self.cancelled:
            status = SendStatus.SKIPPED
        elif self.refusals and self.reason:
            status, reason = SendStatus.ERROR, self.reason
        else:
            status = SendStatus.MISSED
        return self._replace(status=status, reason=reason)

    def voided(self, reason: str) -> Self:
        """Its claim landed on a row that had been deleted, so it won nothing and nobody publishes it."""
        return self._replace(status=SendStatus.MISSED, owner=None, free_at=0, reason=reason)

    def _tried(self, repeat: Repeat | None) -> Self:
        """Count a try that may have published. `repeat` holds only if it covers the earlier ones too."""
        is_first = self.tries == self.refusals
        is_alike = repeat and self.repeat and repeat._replace(taken=self.repeat.taken) == self.repeat
        return self._replace(tries=self.tries + 1, repeat=repeat if is_first or is_alike else None)


def _pause_ms(tries: int) -> int:
    return min(tries**2 * 250, REPUBLISH_MAX_MS)


def is_live_run(trigger: str | None, request: str) -> bool:
    """Whether a run says how its job is doing. A backfill does not, unless it catches up after a pause."""
    return trigger != Trigger.BACKFILL or request.startswith(CATCHUP)


def send_id(tick: int, request: str = "") -> str:
    return f"{tick}/{request}" if request else str(tick)


@lru_cache(maxsize=4096)  # A node needs it for a tick's message, its receipt and its record.
def run_id(namespace: str, job_name: str, send: str) -> str:
    """The same on every node, so that a repeated publish is a copy of the first and not a second run.

    It is a version 5 UUID, spelled out because `uuid.uuid5` costs four times as much in a burst.
    """
    name = f"{namespace}:{job_name}:{send}".encode()
    h = hashlib.sha1(_RUN_ID_SEED + name, usedforsecurity=False).hexdigest()
    return f"{h[:8]}-{h[8:12]}-5{h[13:16]}-{'89ab'[int(h[16], 16) & 3]}{h[17:20]}-{h[20:32]}"


def _read_indexes(value: object) -> frozenset[int]:
    bits = int(TEXT.read(value), 16)
    return frozenset(index for index in range(bits.bit_length()) if bits >> index & 1)


#: As bits, since a tick may be thousands of messages.
_INDEXES = FieldType(_read_indexes, lambda indexes: f"{sum(1 << index for index in indexes):x}")
REPEAT = Codec(
    Repeat,
    {
        "shape": Key("shape", TEXT),
        "taken": Key("taken", _INDEXES, frozenset()),
        "until": Key("until", TIME, None),
    },
)
#: The stored form. A key may be added. None may be renamed, or change its default.
SEND = Codec(
    Send,
    {
        "id": Key("id", TEXT),
        "kind": Key("status", one_of(SendStatus)),
        "tick": Key("tick", TIME),
        "at": Key("claimed_at", TIME),
        "trigger": Key("trigger", one_of(Trigger), Trigger.SCHEDULE),
        "owner": Key("owner", TEXT, None),
        "until": Key("free_at", TIME, 0, always_written=True, nullable=False),  # An index finds sends by it.
        "tries": Key("tries", NUMBER, 0),
        "refusals": Key("refusals", NUMBER, 0),
        "repeat": Key("repeat", REPEAT.kind, None),
        "overlap": Key("overlap", one_of(Overlap), Overlap.ALLOW),
        "cancelled": Key("cancelled", FLAG, False),
        "counted": Key("is_counted", FLAG, False),
        "count": Key("tick_count", NUMBER, 1),
        "first": Key("first_tick", TIME, None),
        "reason": Key("reason", TEXT, None),
        "by": Key("by", TEXT, None),
        "expires": Key("expires", TIME, None),
        "resend": Key("is_resend", FLAG, False),
    },
)
