"""The job options as types, for editors and type checkers. `options.py` has their table."""

from collections.abc import Mapping, Sequence
from datetime import date, timedelta, tzinfo
from typing import Any, TypedDict

#: Seconds, a timedelta, or text such as "1h30m".
Duration = float | timedelta | str
#: An aware datetime, a date, or ISO 8601 text.
Time = date | str


class JobOptions(TypedDict, total=False):
    """None stands for an option's default."""

    description: str | None
    timezone: str | tzinfo | None
    start_at: Time | None
    end_at: Time | None
    exclude: Sequence[str | date] | None
    if_excluded: str | None
    max_runs: int | None
    remove_after: Duration | None
    overlap: str | None
    lease_seconds: Duration | None
    max_hold: Duration | None
    catchup: str | None
    deadline: Duration | None
    jitter: Duration | None
    stall_after: Duration | None
    alert_after: int | None
    pause_after_failures: int | None


class JobChanges(JobOptions, total=False):
    task: str
    schedule: object
    args: Sequence[Any] | None
    kwargs: Mapping[str, Any] | None
    options: Mapping[str, Any] | None
