"""What a worker does with a scheduled message, given what MongoDB has answered so far."""

from enum import Enum, auto
from typing import NamedTuple

from ..states import Overlap, RunStatus
from .records import Attempt, LeaseAnswer, Mark

CANCEL_REASON = "its request was cancelled"
_UNDER_WAY = (RunStatus.QUEUED, RunStatus.RUNNING, RunStatus.RETRYING)


class Action(Enum):
    START = auto()
    DROP = auto()  # The message is a copy.
    SKIP = auto()
    ABORT = auto()  # Like SKIP, for a run that has begun: some of its work may be done.
    PUT_OFF = auto()  # The message goes back to the broker.
    # These two ask MongoDB one more thing, and then the worker decides again.
    TAKE_LEASE = auto()
    TAKE_LAPSED_MARK = auto()


class Admission(NamedTuple):
    action: Action
    reason: str = ""
    run_is_over: bool = False  # For DROP: no attempt is under way, and none is to come.


def decide(attempt: Attempt, overlap: str, mark: Mark, answer: LeaseAnswer | None = None) -> Admission:
    """`mark` is the answer to the attempt's start mark, and `answer` to its request for the lease, if any."""
    if mark.record.attempt != attempt.id:
        return _for_a_copy(attempt, mark)
    if overlap == Overlap.ALLOW:
        return Admission(Action.START)
    if answer is None:
        return Admission(Action.TAKE_LEASE)
    if answer.is_held_by(attempt):
        return Admission(Action.START)
    begun = has_begun(attempt, mark)
    if overlap == Overlap.REPLACE and answer.replaced_before > (attempt.tick or 0):
        return Admission(Action.ABORT if begun else Action.SKIP, "a later tick replaced it")
    # A retry may arrive before its own run's last attempt has let go, and the first message of a tick
    # after its second. Neither is an overlap.
    is_own_tick = answer.is_held_by_run_of(attempt) or answer.is_held_by_sibling_of(attempt)
    if overlap == Overlap.SKIP and not begun and not is_own_tick:
        return Admission(Action.SKIP, answer.refusal(attempt))
    return Admission(Action.PUT_OFF, answer.refusal(attempt))


def has_begun(attempt: Attempt, mark: Mark) -> bool:
    """Whether an earlier attempt may have done some of the run's work."""
    return mark.has_begun or attempt.retries > 0


def _for_a_copy(attempt: Attempt, mark: Mark) -> Admission:
    record = mark.record
    is_unfinished = record.retries == attempt.retries and record.status == RunStatus.RUNNING
    if not (attempt.acks_late and is_unfinished) or record.is_handed_over:
        return Admission(Action.DROP, run_is_over=record.status not in _UNDER_WAY)
    # With `acks_late` this may be the broker's redelivery after a crash, and so the run's only message.
    if (record.alive_until or 0) < mark.now:
        return Admission(Action.TAKE_LAPSED_MARK)
    return Admission(Action.PUT_OFF, "it may still be running elsewhere")
