"""A job's document in `cron_lock`, as the protocol sees it. Times are MongoDB's, in milliseconds."""

import hashlib
from typing import NamedTuple

from ..jobs.definition import Definition
from ..nodes.declarations import Declaration, Move
from ..states import FAILURE_PAUSE, Catchup, Source, Trigger
from .sends import Send
from .spans import Span

#: These keep a row small however long an outage lasts.
MAX_PENDING = 32
MAX_BACKLOG = 32
MAX_REQUESTS = MAX_BACKLOG // 2
MAX_PAUSES = 16
MAX_OTHER_NAMES = 4
#: A backfill has a span for each stretch between good runs. History keeps too few runs to make more.
MAX_REQUEST_SPANS = 2000
#: The most runs that one request asks for.
MAX_BACKFILL = 100_000
#: How the reason begins for a tick that is missed through its pool. The pool alerts for it, and not the job.
POOL_DEADLINE = "its deadline passed while it waited for a slot of the pool"


class Lease(NamedTuple):
    holder: str  # Random for each acquisition, since a redelivered message has the same task id.
    run_id: str
    until: int
    since: int
    worker: str = ""
    tick: int | None = None
    takes_turns: bool = False  # Its run would have waited for the lease, as the later messages of a tick do.
    is_backfill: bool = False


class Reservation(NamedTuple):
    """Held by a run that is queued, or waiting for its retry, so that it counts as overlapping."""

    run_id: str
    until: int


class Pause(NamedTuple):
    """One reason for which a job is paused. `control/pauses.py` has the rules."""

    reason: str | None = None
    by: str | None = None
    at: int | None = None
    until: int | None = None
    is_stacked: bool = False  # The job was paused already.
    is_bulk: bool = False  # It has no reason, and was set by a prefix or by labels.
    paused_since: int | None = None  # Of a stacked pause: since when the job had been paused, if known.


class QueuedRun(NamedTuple):
    """A requested run that is claimed, and not yet known to have started. `queued.py` has the rules."""

    run_id: str
    at: int
    in_window: bool = False  # It keeps a backfill's further runs waiting.
    is_counted: bool = False  # Towards `max_runs`.


class Delayed(NamedTuple):
    """Scheduled ticks that have waited for a backfill's run. None of them is missed."""

    until: int = 0  # The last of them.
    tick_count: int = 0


class Miss(NamedTuple):
    """The job's newest tick was missed. `misses.py` has the rules."""

    tick: int
    at: int
    in_a_row: int
    reason: str


class Override(NamedTuple):
    """What an operator has put in place of a declared job's values. `control/overrides.py` has the rules."""

    values: str  # As JSON: the schedule's stored form, and job options as an export writes them.
    declared: Definition  # What the code says. The row's own definition has the values applied.
    originals: str  # Like `values`: what the code said when each was set.
    at: int
    reason: str | None = None
    by: str | None = None
    until: int | None = None
    misfit: str | None = None  # Why the values cannot be applied to what the code now says.


class PoolWait(NamedTuple):
    """A job's place in the line for a slot of its pool."""

    pool: str
    since: int


class UpstreamRun(NamedTuple):
    """A run that ended well, for which a job with `@after` owes a run of its own."""

    run_id: str
    tick: int
    ended: int


class Upstream(NamedTuple):
    """What a job with `@after` keeps about the job that it runs after. `downstream/` brings it the runs."""

    name: str
    look_at: int  # When a node should check on that job, and fetch the runs that wait for this one.
    runs: tuple[UpstreamRun, ...] = ()  # Oldest first.
    fetched: tuple[str, ...] = ()  # The ids of the last runs fetched, so that a repeated fetch adds none.
    has_more: bool = False  # More runs wait than the row has room for.
    has_problem: bool = False  # The row's `error` says that the other job is missing, or closes a circle.
    catchup: Catchup | None = None  # As the last resume asked, for the runs that ended before it.
    inbox: str | None = None  # Of a job that has moved: the `inbox_name` that its notices still go to.


def inbox_name(job_name: str) -> str:
    """A digest, since it outlives a move, and 0.1.0 has put some jobs' arguments into their names."""
    return hashlib.sha256(job_name.encode()).hexdigest()[:24]


class Damage(NamedTuple):
    """What `reset` has found wrong with a row's document. The row then holds what could be kept."""

    notes: tuple[str, ...]  # What was wrong, and what became of it.
    found_rev: object  # As the document has it, which may be no number.
    dropped_keys: tuple[str, ...]


class Row(NamedTuple):
    """Any write that changes one of these fields changes `rev`, except a lease's renewal and `must_pause`."""

    name: str
    rev: int | None = None  # None for a row that does not exist.
    source: Source | None = None
    definition: Definition | None = None
    override: Override | None = None
    arguments: str | None = None  # A stored job's, as JSON.
    schedule_hash: str | None = None  # The fingerprint of the nodes that define a declared job.
    error: str | None = None  # Why the job is invalid.
    unreadable: bool = False  # The row is damaged, or of a newer format. Nodes leave it alone.
    damage: Damage | None = None  # Never stored. A write replaces such a row's whole document.
    is_purged: bool = False  # Of a tombstone: history must not get the job's name again.
    paused: bool = False
    pauses: tuple[Pause, ...] = ()  # The details of `paused`, where they are known.
    resumed_at: int = 0  # Only failures after this count towards `pause_after_failures`.
    must_pause: bool = False  # It has failed as often as `pause_after_failures` allows.
    edit_priority_until: int = 0  # An operator is trying to edit the row, so nodes wait.

    # A declared job across deploys. `beat/deploys/` has the rules.
    declaration: Declaration | None = None
    orphaned_at: int = 0  # When a node was found to be live without the job.
    moving_to: Move | None = None
    moved_from: Move | None = None
    other_names: tuple[str, ...] = ()  # Those that other releases have given it. `@after` knows it by them.

    # Which ticks are dealt with.
    anchor: int = 0  # Where the grid of a Celery interval starts.
    watermark: int = 0  # Every tick up to here is claimed, or is owed through `backlog`.
    ever_claimed: bool = False
    counted_runs: int = 0  # The scheduled runs that count towards `max_runs`.
    backlog: tuple[Span, ...] = ()  # Ticks that are still owed, and runs that operators have requested.
    pending: tuple[Send, ...] = ()
    miss: Miss | None = None
    queued_runs: tuple[QueuedRun, ...] = ()
    cancels: int = 0  # How often `cancel` was called. A requested run's messages carry it.
    delayed: Delayed = Delayed()

    # Waiting for other jobs, and for its own last run.
    pool_wait: PoolWait | None = None
    upstream: Upstream | None = None
    downstream_seen_at: int | None = None  # When a node last found a job that runs after this one.
    last_ended_at: int = 0  # Read from the results, for `@delay` alone. No claim writes it.

    # When to look at the row.
    due_at: int | None = None  # The next scheduled send, jitter included. Status reads it.
    wake_at: int | None = None  # When the index brings the row to the nodes.
    pace_ms: int = 0  # The job's period. Frequent and rare jobs queue apart.
    ask_again_at: int = 0  # The app's own `is_due` is not asked before this.
    remove_at: int | None = None  # When a finished job has waited out its `remove_after`.

    # Overlap.
    lease: Lease | None = None
    reservation: Reservation | None = None
    waits_for_lease: bool = False  # Whoever frees the lease or the reservation must set `wake_at`.
    revoked_holder: str | None = None  # The holder that has been told to abort.
    replaced_before: int = 0  # Runs of earlier ticks must not start.
    backfill_run_id: str | None = None  # The last run of a backfill that took the reservation.

    @property
    def is_job(self) -> bool:
        return self.source in (Source.DECLARED, Source.STORED)

    @property
    def is_moving(self) -> bool:
        """It has left for another name. A node of 0.1.0 may have revived or removed the row since."""
        return self.moving_to is not None and self.source == Source.REMOVED and self.schedule_hash is not None

    @property
    def followed_name(self) -> str | None:
        """The job whose runs this one needs to hear of. An orphan catches up when it is declared again."""
        return self.upstream.name if self.upstream and self.is_job and not self.orphaned_at else None

    @property
    def format(self) -> int:
        """The oldest stored format that holds this row, so that older releases serve all that they can."""
        if self.override is not None:  # An older node would put the code's definition back.
            return 3
        if self.downstream_seen_at is not None:  # An older node would not mark its runs for the other jobs.
            return 3
        own = 1 if self.definition is None else self.definition.format
        # Owed ticks may be of an earlier schedule.
        return max(own, *(span.format for span in self.backlog)) if self.backlog else own

    @property
    def declared_definition(self) -> Definition | None:
        """The definition before any override."""
        return self.definition if self.override is None else self.override.declared

    @property
    def runs_left(self) -> int | None:
        limit = None if self.definition is None else self.definition.max_runs
        return None if limit is None else max(0, limit - self.counted_runs)

    @property
    def requests(self) -> tuple[Span, ...]:
        return tuple(span for span in self.backlog if span.trigger != Trigger.SCHEDULE)

    @property
    def is_paused_by_failures(self) -> bool:
        return any(pause.reason == FAILURE_PAUSE for pause in self.pauses)

    def is_leased(self, now: int) -> bool:
        return self.lease is not None and self.lease.until > now

    def busy_until(self) -> int:
        """Until when a run is known to be running or queued."""
        return max(self.lease.until if self.lease else 0, self.reservation.until if self.reservation else 0)


class ClaimedSend(NamedTuple):
    """A send that a node has won, on its way through the publish to the confirmation."""

    row: Row
    claim: str
    send: Send

    def becomes(self, send: Send) -> "ClaimedSend":
        return ClaimedSend(self.row, self.claim, send)


Batch = tuple[ClaimedSend, ...]


def too_late_reason(row: Row) -> str:
    """Why a tick of this row has missed its deadline."""
    if row.pool_wait is not None:
        return f"{POOL_DEADLINE} {row.pool_wait.pool!r}"
    return "it was not sent within its deadline"
