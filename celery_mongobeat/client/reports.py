"""What `Client` returns. Times are aware datetimes in UTC."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any, Literal

from ..jobs.types import CatchupPolicy, ExclusionPolicy, FollowPolicy, OverlapPolicy

State = Literal["active", "paused", "overdue", "orphaned", "finished", "invalid"]
TroubleKind = Literal["failing", "stalled", "missed", "overdue", "invalid"]
TriggerKind = Literal["schedule", "manual", "backfill"]
LastStatus = Literal["sent", "unconfirmed", "running", "ok", "error", "aborted", "lost"]
ChangeKind = Literal[
    "registered",
    "changed",
    "overridden",
    "reverted",
    "paused",
    "resumed",
    "cancelled",
    "released",
    "reset",
    "unregistered",
]
EntryStatus = LastStatus | Literal["retrying", "skipped", "missed"] | ChangeKind


@dataclass(frozen=True, kw_only=True)
class LeaseInfo:
    """A lease that is held."""

    worker: str
    token: int
    acquired_at: datetime
    expires_at: datetime
    #: The holder has been told to abort.
    aborting: bool


@dataclass(frozen=True, kw_only=True)
class PendingSend:
    """A tick that is claimed or requested, and not yet known to have reached the broker."""

    tick: datetime
    trigger: TriggerKind
    #: The node that owns it, if one does.
    node: str | None
    #: How many ticks follow from `tick` on, for a backlog or a backfill.
    count: int
    #: Why its last publish failed.
    error: str | None


@dataclass(frozen=True, kw_only=True)
class PauseInfo:
    """One reason for which a job is paused."""

    reason: str | None
    by: str | None
    #: None for a job that was registered paused, or paused by a release that does not record this.
    at: datetime | None
    #: When it lifts itself.
    until: datetime | None
    #: It has no reason, and `pause_many` set it. So `resume_many` without a reason lifts it.
    bulk: bool = False


@dataclass(frozen=True, kw_only=True)
class OverrideInfo:
    """What an operator has put in place of a declared job's values."""

    #: By name, the schedule and the job options, as `override` takes them. None is an option's default.
    values: dict[str, Any]
    #: What the code declares for each of them.
    declared: dict[str, Any]
    #: Those that the code has changed since they were overridden. The override still wins.
    changed_in_code: tuple[str, ...]
    reason: str | None
    by: str | None
    at: datetime
    #: When it ends by itself.
    until: datetime | None


@dataclass(frozen=True, kw_only=True)
class JobInfo:
    name: str
    task: str | None
    #: "declared" or "stored"; "lease" for a name that only `lease()` has used.
    source: Literal["declared", "stored", "lease"]
    state: State
    #: True even if `state` is invalid.
    paused: bool
    #: Why it is invalid.
    error: str | None
    #: None, failing, stalled, overdue or invalid. A job that someone has paused has none, unless invalid.
    trouble: TroubleKind | None = None
    trouble_since: datetime | None = None
    #: The cause, and what to look at.
    trouble_hint: str | None = None
    schedule: str | None
    timezone: str | None
    #: These three are None for a declared job, whose arguments are never stored.
    args: list[Any] | None = field(repr=False)
    kwargs: dict[str, Any] | None = field(repr=False)
    options: dict[str, Any] | None = field(repr=False)
    overlap: OverlapPolicy
    catchup: CatchupPolicy
    lease_seconds: float
    max_hold: timedelta | None
    deadline: timedelta | None
    jitter: timedelta | None
    start_at: datetime | None
    end_at: datetime | None
    #: None if it follows `mongobeat_stall_after`.
    stall_after: timedelta | None = None
    alert_after: int = 1
    pause_after_failures: int | None = None
    #: The node that defines a declared job.
    definer: str | None
    next_run: datetime | None
    #: The tick of the last run; its start, if it was called by hand.
    last_run: datetime | None
    last_status: LastStatus | None
    last_sent_at: datetime | None
    #: These two stay while the next run is queued or running.
    last_duration_ms: int | None
    last_error: str | None
    last_success: datetime | None
    #: The last tick that was skipped or missed.
    last_skip: datetime | None
    last_skip_reason: str | None
    run_count: int
    fail_count: int
    skipped_count: int
    missed_count: int
    lease: LeaseInfo | None
    pending: tuple[PendingSend, ...]
    description: str | None = None
    #: The schedule in English.
    words: str | None = None
    #: What the schedule's author most likely meant otherwise.
    warnings: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    if_excluded: ExclusionPolicy = "skip"
    #: Opaque. It changes only with the definition or the arguments.
    version: str | None = None
    max_runs: int | None = None
    #: How many of `max_runs` are still to come.
    runs_left: int | None = None
    remove_after: timedelta | None = None
    follow: FollowPolicy = "steps"
    pool: str | None = None
    #: Since when a tick or a requested run has been waiting for a slot of that pool.
    waiting_since: datetime | None = None
    run_at_once: bool = False
    #: The name of the job that this one runs after.
    runs_after: str | None = None
    #: Oldest first.
    pauses: tuple[PauseInfo, ...] = ()
    labels: dict[str, str] = field(default_factory=dict)
    #: The other fields have its values, where it has one.
    override: OverrideInfo | None = None


@dataclass(frozen=True, kw_only=True)
class NodeInfo:
    """A live beat process."""

    id: str
    host: str
    started_at: datetime
    seen_at: datetime
    #: How far its host's clock is ahead of MongoDB's.
    clock_skew_ms: int
    version: str
    app: str
    broker: str
    #: Whether its app calls `install`.
    installed: bool
    #: What a tick gets without `install`: "exactly-one" message, "exactly-one-on-fifo" or "never-two".
    delivery: str | None = None
    warnings: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class PoolInfo:
    name: str
    size: int
    #: The slots in use: by runs that have started, and by runs that are sent and have not.
    running: int
    queued: int
    #: The jobs that wait for a slot.
    waiting: int
    #: None, or why the pool makes no progress and what to look at.
    trouble: str | None


@dataclass(frozen=True, kw_only=True)
class HistoryEntry:
    """A run, a span of ticks that were not sent, or a change to the job."""

    job: str
    #: When it was claimed, or when the change was made.
    at: datetime
    status: EntryStatus
    #: For a span, its last tick. It has `count` ticks from `first_tick` on.
    tick: datetime | None
    first_tick: datetime | None
    count: int
    trigger: TriggerKind | None
    task_id: str | None
    node: str | None
    worker: str | None
    started_at: datetime | None
    ended_at: datetime | None
    duration_ms: int | None
    retries: int
    error: str | None
    reason: str | None
    #: Of a failure, cut and masked like `error`.
    traceback: str | None = None
    #: When beat claimed a run that reached the broker.
    sent_at: datetime | None = None
    #: Who made the change, or requested the run.
    by: str | None = None
    #: A workflow's steps by status, such as {"ok": 7, "running": 4, "pending": 1}. Empty for a single task.
    steps: Mapping[str, int] = field(default_factory=dict, hash=False)
    #: How many tasks the run has sent that it does not follow.
    unfollowed: int = 0
    #: Pass it as `before` to get the entries that follow this one.
    cursor: str | None = field(default=None, repr=False)


@dataclass(frozen=True, kw_only=True)
class UpcomingRun:
    job: str
    task: str
    tick: datetime
    #: The tick plus the job's jitter.
    send_at: datetime


@dataclass(frozen=True, kw_only=True)
class ResetResult:
    #: A sentence for each thing that was wrong, and what became of it. Empty if nothing was.
    changes: tuple[str, ...]
    #: The ticks up to this time may have been sent already, and are sent again.
    may_repeat_until: datetime | None


@dataclass(frozen=True, kw_only=True)
class RunNowResult:
    #: Whether the run was requested. If not, `reason` is "locked".
    acquired: bool
    reason: Literal["locked"] | None
    task_id: str | None


class ResumeCount(int):
    """The number of jobs that lost a pause."""

    #: Those of them that have no pause left.
    running_again: int = 0
    #: The selected jobs that are paused afterwards, whether or not they lost one.
    still_paused: int = 0


class BackfillCount(int):
    """The number of requested runs."""

    #: The ticks that need no run, since they have one that is ok, sent or under way.
    passed_over: int = 0


@dataclass(frozen=True, kw_only=True)
class RegisterResult:
    created: int
    replaced: int
    unchanged: int
    #: The error for each name that was refused. An entry without a usable name goes by "#" and its position.
    failures: Mapping[str, Exception]
    #: Only `sync` removes jobs.
    removed: int = 0
