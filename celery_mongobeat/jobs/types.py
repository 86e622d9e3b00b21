"""Jobs as types, for editors and type checkers. `options.py` has the table of job options."""

from collections.abc import Mapping, Sequence
from datetime import date, datetime, timedelta, tzinfo
from typing import Any, Literal, Protocol, Required, TypedDict

#: Seconds, a timedelta, or text such as "1h30m".
Duration = float | timedelta | str
#: An aware datetime, a date, or ISO 8601 text.
Time = date | str
OverlapPolicy = Literal["allow", "skip", "wait", "replace"]
CatchupPolicy = Literal["latest", "all"]
FollowPolicy = Literal["task", "steps", "children"]
ExclusionPolicy = Literal["skip", "earlier", "later"]


class CelerySchedule(Protocol):
    """Such as a `crontab`. Celery has no annotations, so its own class would let any object pass."""

    def is_due(self, last_run_at: datetime, /) -> Any: ...


_OneSchedule = Duration | datetime | CelerySchedule
ScheduleLike = _OneSchedule | Sequence[_OneSchedule]


class JobOptions(TypedDict, total=False):
    """None stands for an option's default."""

    description: str | None
    timezone: str | tzinfo | None
    start_at: Time | None
    end_at: Time | None
    exclude: Sequence[str | date] | None
    if_excluded: ExclusionPolicy | None
    max_runs: int | None
    remove_after: Duration | None
    overlap: OverlapPolicy | None
    lease_seconds: Duration | None
    max_hold: Duration | None
    catchup: CatchupPolicy | None
    deadline: Duration | None
    jitter: Duration | None
    stall_after: Duration | None
    alert_after: int | None
    pause_after_failures: int | None
    labels: Mapping[str, str] | None
    pool: str | None
    follow: FollowPolicy | None
    run_at_once: bool | None


class JobChanges(JobOptions, total=False):
    task: object
    schedule: ScheduleLike
    args: Sequence[Any] | None
    kwargs: Mapping[str, Any] | None
    options: Mapping[str, Any] | None


class _Job(JobOptions, total=False):
    task: Required[str]
    schedule: Required[ScheduleLike]
    args: Sequence[Any] | None
    kwargs: Mapping[str, Any] | None
    options: Mapping[str, Any] | None
    last_run_at: datetime | None


class JobSpec(_Job, total=False):
    """One job for `register_many` or `sync`: the arguments of `register`."""

    name: Required[str]
    replace: bool
    paused: bool


class BeatEntry(_Job, total=False):
    """One entry of `beat_schedule`."""

    relative: bool
