"""A row of `cron_lock` as the planner sees it. Times are the server's, in milliseconds."""

import hashlib
from typing import NamedTuple

from ..schedules import load_schedule
from .jobs import Definition

FOREVER = 253_370_764_800_000  # The year 9999.
MAX_PENDING = 32
MAX_BACKLOG = 32

_RUN_ID_SEED = bytes.fromhex("6d6f6e676f6265617400000000000001")


class Span(NamedTuple):
    """Ticks that are owed, as a cursor: those of a schedule in `(after, until]`.

    Without a schedule it is the one tick at `until`.
    """

    trigger: str
    after: int
    until: int
    schedule: str = ""
    timezone: str = "UTC"
    anchor: int = 0
    request: str = ""  # Sets the runs of a request apart from the scheduled run of the same tick.

    def first(self) -> int | None:
        if self.after >= self.until:
            return None
        if not self.schedule:
            return self.until
        tick = load_schedule(self.schedule, self.timezone).after(self.after, self.anchor)
        return tick if tick is not None and tick <= self.until else None

    def last(self, limit: int) -> int | None:
        """The last tick at or before `limit`."""
        tick: int | None = self.until
        if self.schedule:
            tick = load_schedule(self.schedule, self.timezone).latest(min(limit, self.until), self.anchor)
        return tick if tick is not None and self.after < tick <= limit else None

    def count(self, limit: int) -> int:
        """The number of ticks at or before `limit`."""
        end = min(limit, self.until)
        if end <= self.after:
            return 0
        if not self.schedule:
            return int(end == self.until)
        return load_schedule(self.schedule, self.timezone).count(self.after, end, self.anchor)


class Item(NamedTuple):
    """A claimed tick, or span of ticks, that is not yet in history and the counters."""

    id: str  # Unique within its row.
    kind: str  # "send" while there is work to do; then sent, skipped, missed, unconfirmed or error.
    tick: int
    at: int  # When it was first claimed.
    trigger: str = "schedule"
    owner: str | None = None  # The id of the claim that holds it.
    until: int = 0  # Nobody else takes it before this.
    tries: int = 0  # Earlier publishes that may have reached the broker.
    overlap: str = "allow"  # What the worker does if it finds the lease held.
    cancelled: bool = False  # The job was paused or removed: finish the send, but never repeat it.
    count_: int = 1
    first: int | None = None
    reason: str | None = None


class Lease(NamedTuple):
    holder: str  # Random per acquisition: a redelivered message has the same task id.
    run: str
    until: int
    since: int
    worker: str = ""
    tick: int | None = None


class Place(NamedTuple):
    """Held by a run that is queued, or waiting for its retry, so that it counts as overlapping."""

    run: str
    until: int


class Row(NamedTuple):
    """Any write that changes one of these fields changes `rev`, except the renewal of a lease."""

    name: str
    rev: int | None = None  # None for a row that does not exist.
    source: str | None = None  # declared, stored or removed. None for a row that is only a lease.
    definition: Definition | None = None
    call: str | None = None
    roster: str | None = None  # Of the nodes that define a declared job.
    error: str | None = None
    paused: bool = False
    anchor: int = 0  # Where the grid of a Celery interval starts.
    mark: int = 0  # The watermark: every tick up to here is claimed, or owed through `backlog`.
    claimed: bool = False  # Whether any tick ever was.
    hold: int = 0  # A custom schedule is not asked again before this.
    due: int | None = None  # When the next scheduled send is, jitter included.
    wake: int | None = None  # When the index brings this row to the nodes.
    pace: int = 0  # Among rows that wake together, the frequent ones go first.
    waiting: bool = False  # Work waits for the lease, so its release must set `wake`.
    pending: tuple[Item, ...] = ()
    backlog: tuple[Span, ...] = ()
    lease: Lease | None = None
    place: Place | None = None
    revoked: str | None = None  # The holder that has been told to abort.
    cutoff: int = 0  # Runs of earlier ticks have been replaced.
    unreadable: bool = False  # From a newer format, or damaged: leave it alone, and report `error`.

    @property
    def is_job(self) -> bool:
        return self.source in ("declared", "stored")

    def held(self, now: int) -> bool:
        return self.lease is not None and self.lease.until > now

    def busy_until(self) -> int:
        """Until when a run is known to be running or queued."""
        return max(self.lease.until if self.lease else 0, self.place.until if self.place else 0)


def run_id(namespace: str, name: str, item_id: str) -> str:
    """A version 5 UUID, spelled out because `uuid.uuid5` costs four times as much in a burst."""
    h = hashlib.sha1(
        _RUN_ID_SEED + f"{namespace}:{name}:{item_id}".encode(), usedforsecurity=False
    ).hexdigest()
    return f"{h[:8]}-{h[8:12]}-5{h[13:16]}-{'89ab'[int(h[16], 16) & 3]}{h[17:20]}-{h[20:32]}"


def item_id(tick: int, request: str = "") -> str:
    return f"{tick}/{request}" if request else str(tick)
