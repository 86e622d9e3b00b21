"""Turns the way in which a task ended into an outcome."""

import traceback
from collections.abc import Callable
from typing import Any

from celery.exceptions import Ignore, Reject, Retry
from celery.utils.time import maybe_make_aware

from ..errors import LeaseHeld, LeaseLost
from ..runs.records import Outcome
from ..states import RunStatus
from ..text import bounded, describe

MAX_TRACEBACK = 4000


class PutOff(LeaseHeld):
    """The message has been published again, to start later."""


def outcome_of(
    error: BaseException | None,
    lost: LeaseLost | None,
    *,
    reserve_for_ms: int | None,
    acks_late: bool,
    now: float,
    hide: Callable[[str], str],
) -> Outcome:
    """`lost` is set if the run's abort flag was. `now` is the wall clock, by which Celery times a retry.

    `hide` takes the run's secret arguments out of a text.
    """
    if error is not None and not isinstance(error, Exception):
        # This is how Celery ends a task at a cold shutdown or a hard time limit. The run is unfinished,
        # so its redelivery must start.
        cause = f"it was ended from outside, by {describe(error, hide)}"
        return Outcome(RunStatus.LOST, error=cause, traceback=traceback_of(error, hide))
    if isinstance(error, Retry):
        if reserve_for_ms is not None:
            reserve_for_ms += round(_seconds_until(error.when, now) * 1000)
        retrying = Outcome(RunStatus.RETRYING, reserve_for_ms=reserve_for_ms)
        if isinstance(error.exc, BaseException):
            return retrying._replace(error=describe(error.exc, hide), traceback=traceback_of(error.exc, hide))
        return retrying
    if isinstance(error, PutOff) or (isinstance(error, Reject) and error.requeue and acks_late):
        return Outcome(RunStatus.QUEUED, reason="it is queued again", reserve_for_ms=reserve_for_ms)
    if isinstance(error, LeaseHeld):
        return Outcome(RunStatus.SKIPPED, reason=bounded(hide(str(error))))
    if isinstance(error, LeaseLost):
        return Outcome(
            RunStatus.ABORTED, error=describe(lost or error, hide), traceback=traceback_of(error, hide)
        )
    if error is None or isinstance(error, Ignore):  # `replace()` ends in Ignore, and is no skip.
        return Outcome(RunStatus.ABORTED, error=describe(lost)) if lost else Outcome(RunStatus.OK)
    return Outcome(RunStatus.ERROR, error=describe(error, hide), traceback=traceback_of(error, hide))


def traceback_of(error: BaseException, hide: Callable[[str], str] = str) -> str | None:
    """Each frame and message is masked and cut like an error. Of a long traceback, the end is kept."""
    if error.__traceback__ is None:
        return None
    text = ""
    for part in reversed(traceback.format_exception(error)):
        part = bounded(hide(part)).rstrip("\n") + "\n"
        if len(part) + len(text) > MAX_TRACEBACK - 2:
            return "…\n" + text
        text = part + text
    return text


def _seconds_until(when: Any, now: float) -> float:
    if hasattr(when, "timestamp"):
        return max(0.0, float(maybe_make_aware(when).timestamp()) - now)
    return max(0.0, float(when)) if isinstance(when, int | float) else 0.0
