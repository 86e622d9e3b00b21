"""When a node asks the app's own `is_due`, and what the answer does to the row. No I/O.

A custom schedule has no ticks but those that its `is_due` gives. Any other schedule has its own, and the
`is_due` of a scheduler's subclass can only hold them back.
"""

from typing import NamedTuple

from ...states import Trigger
from ...ticks.owed_ticks import Owed
from ...ticks.rows import Row
from ...ticks.spans import Span
from ...timing import MINUTE_MS

LONGEST_HOLD_MS = 5 * MINUTE_MS  # Stock beat's longest sleep.


class Question(NamedTuple):
    last_run: int
    now: int  # Less the job's jitter.


class Answer(NamedTuple):
    is_due: bool
    ask_again_in_ms: int


def question_for(row: Row, now: int, *, can_hold_back: bool, distrusts_wait: bool = False) -> Question | None:
    """With `distrusts_wait`, ask before `ask_again_at`, since other code may have set that."""
    definition = row.definition
    if definition is None or row.paused or not (can_hold_back or definition.parsed_schedule.is_custom):
        return None
    horizon, owed = now - definition.jitter_delay_ms(row.name), Owed(row, definition)
    if horizon < row.ask_again_at and not distrusts_wait:
        return None
    if definition.parsed_schedule.is_custom:
        is_open = not owed.aside and owed.present.after < horizon <= owed.present.until
        return Question(row.watermark, horizon) if is_open else None
    if (tick := owed.first()) is None or tick > horizon:
        return None
    previous = definition.parsed_schedule.latest(tick - 1, row.anchor)
    return Question(row.anchor if previous is None else previous, horizon)


def answered(row: Row, question: Question, answer: Answer) -> Row:
    assert row.definition is not None
    if not row.definition.parsed_schedule.is_custom:
        wait_ms = min(answer.ask_again_in_ms, LONGEST_HOLD_MS)
        return row._replace(ask_again_at=0 if answer.is_due else question.now + wait_ms)
    if not answer.is_due:
        return row._replace(ask_again_at=question.now + answer.ask_again_in_ms)
    next_run = question.last_run + answer.ask_again_in_ms
    if question.now < min(row.ask_again_at, next_run):
        # Asked early. A schedule that always says yes, and only sets the pace, must not gain a run by that.
        return row._replace(ask_again_at=min(row.ask_again_at, next_run))
    return row._replace(
        ask_again_at=question.now + answer.ask_again_in_ms,
        watermark=question.now,
        ever_claimed=True,
        backlog=(Span(Trigger.SCHEDULE, question.now - 1, question.now), *row.backlog),
    )


def closed(row: Row, now: int) -> Row:
    """A custom schedule that is past its `end_at` is never asked again."""
    definition = row.definition
    if definition is None or definition.end_at is None or not definition.parsed_schedule.is_custom:
        return row
    has_ended = now - definition.jitter_delay_ms(row.name) > definition.end_at
    return row._replace(ask_again_at=definition.end_at + 1) if has_ended and not row.paused else row
