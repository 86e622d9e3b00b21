"""The life of a claimed tick. Only the methods of `Send` change its state.

A send is on its job's row from the claim until it is in history and the counters. While it is there, some
node will come back to it.

    status    owner  free_at  The send is
    PENDING   set    ahead    being published by its owner
    PENDING   set    past     in doubt: its owner fell silent, and may have published it
    PENDING   None   any      given back: any node may publish it from `free_at` on
    another   any    any      finished, and waiting for a node to write it to history
"""

import hashlib
from typing import NamedTuple, Self

from ..db.codec import FLAG, NUMBER, TEXT, TIME, Codec, Key, one_of
from ..states import Overlap, SendStatus, Trigger
from ..timing import REPUBLISH_MAX_MS

MAX_TRIES = 10
#: Starts the id of the request that `resume(catchup=...)` makes.
CATCHUP = "catchup-"

_APP_FAILURE = "app-failure"
_RUN_ID_SEED = bytes.fromhex("6d6f6e676f6265617400000000000001")


class TickRange(NamedTuple):
    first: int
    last: int
    tick_count: int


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
    refusals: int = 0  # How many of those tries the broker answered with a no.
    overlap: Overlap = Overlap.ALLOW  # What the worker does if it finds the lease held.
    cancelled: bool = False  # The job was paused or removed, so nobody repeats the publish.
    is_counted: bool = False  # Towards `max_runs`. If it ends skipped or missed, the job gets the run back.
    tick_count: int = 1  # Skipped or missed ticks share one record, from `first_tick` to `tick`.
    first_tick: int | None = None
    reason: str | None = None
    by: str | None = None  # Who requested the run.
    eta: int | None = None  # No worker starts its message before this. Only history stores it.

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
        return self.owner is not None or self.tries > self.refusals

    # Changes of owner.

    def owned_by(self, claim: str, until: int) -> Self:
        return self._replace(owner=claim, free_at=until)

    def taken_over(self, claim: str, until: int) -> Self:
        """To publish it. An owner that fell silent may have done so already, which counts as a try."""
        return self._replace(owner=claim, free_at=until, tries=self.tries + (self.owner is not None))

    def given_back(self, now: int) -> Self:
        """Its owner is not publishing it. The more often it has failed, the longer the next try waits."""
        return self._replace(owner=None, free_at=now + min(self.tries**2 * 250, REPUBLISH_MAX_MS))

    def disowned(self) -> Self:
        """Its claim got no answer, so its owner never knew of it and published nothing."""
        return self._replace(owner=None)

    def cancel(self) -> Self:
        return self._replace(cancelled=True)

    # What its owner learns from a publish.

    def published(self) -> Self:
        return self._replace(status=SendStatus.SENT, reason=None)

    def unanswered(self, reason: str, now: int) -> Self:
        return self._replace(tries=self.tries + 1, reason=reason).given_back(now)

    def refused(self, reason: str, now: int) -> Self:
        return self._replace(refusals=self.refusals + 1).unanswered(reason, now)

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

    def given_up(self, reason: str) -> Self:
        """Nobody will publish it again. The status never says more than is known."""
        if self.may_have_been_published:
            status = SendStatus.UNCONFIRMED
        elif self.cancelled:
            status = SendStatus.SKIPPED
        elif self.refusals:
            status, reason = SendStatus.ERROR, self.reason or reason
        else:
            status = SendStatus.MISSED
        return self._replace(status=status, reason=reason)

    def voided(self, reason: str) -> Self:
        """Its claim landed on a row that had been deleted, so it won nothing and nobody publishes it."""
        return self._replace(status=SendStatus.MISSED, owner=None, free_at=0, reason=reason)


def is_live_run(trigger: str | None, request: str) -> bool:
    """Whether a run says how its job is doing. A backfill does not, unless it catches up after a pause."""
    return trigger != Trigger.BACKFILL or request.startswith(CATCHUP)


def send_id(tick: int, request: str = "") -> str:
    return f"{tick}/{request}" if request else str(tick)


def run_id(namespace: str, job_name: str, send: str) -> str:
    """The same on every node, so that a repeated publish is a copy of the first and not a second run.

    It is a version 5 UUID, spelled out because `uuid.uuid5` costs four times as much in a burst.
    """
    name = f"{namespace}:{job_name}:{send}".encode()
    h = hashlib.sha1(_RUN_ID_SEED + name, usedforsecurity=False).hexdigest()
    return f"{h[:8]}-{h[8:12]}-5{h[13:16]}-{'89ab'[int(h[16], 16) & 3]}{h[17:20]}-{h[20:32]}"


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
        "overlap": Key("overlap", one_of(Overlap), Overlap.ALLOW),
        "cancelled": Key("cancelled", FLAG, False),
        "counted": Key("is_counted", FLAG, False),
        "count": Key("tick_count", NUMBER, 1),
        "first": Key("first_tick", TIME, None),
        "reason": Key("reason", TEXT, None),
        "by": Key("by", TEXT, None),
    },
)
