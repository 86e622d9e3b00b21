"""Which rows this node may serve, and what it brings to them before the planner decides."""

from collections.abc import Sequence
from contextlib import suppress
from enum import Enum, auto
from typing import NamedTuple

from ..control import definitions, overrides
from ..control.followed_jobs import no_longer_followed, unmark_if_unfollowed
from ..db.connection import Connection
from ..errors import InvalidJob, StoreUnavailable
from ..jobs.celery_options import check_stored_options
from ..jobs.checks import invalid
from ..jobs.declared import Declared
from ..jobs.definition import NEEDS_INSTALL, Definition, unknown_pool
from ..log import fields, logger
from ..monitoring.failure_pause import ACTOR, paused_after_failures
from ..runs.history import History
from ..states import FAILURE_PAUSE, Source
from ..text import describe, printable
from ..ticks.plan import Decision, decide
from ..ticks.rows import MAX_PENDING, Row
from ..ticks.sends import Send
from ..ticks.takeover import PlanContext, wind_up
from ..timing import EDIT_PRIORITY_MS, OUTAGE_RETRY_MS, SECOND_MS
from .deploys.definer import Definer
from .membership import Membership
from .user_code import questions
from .user_code.calls import UserCode
from .user_code.questions import Answer, Question

_RETRY_BAD_JOB_MS = 5 * SECOND_MS
_RETRY_UNGUARDED_MS = 30 * SECOND_MS


class Role(Enum):
    """What this node does for a row."""

    SEND = auto()
    HOLD_TICKS = auto()  # As SEND, but the scheduler's own `is_due` has not said yes to a scheduled tick.
    WIND_UP = auto()  # It only finishes the sends that need no publish.
    NONE = auto()


class Prepared(NamedTuple):
    row: Row
    role: Role
    look_again_at: int | None = None


class Eligibility:
    def __init__(self, db: Connection, membership: Membership, user_code: UserCode) -> None:
        self._db, self._membership, self._user_code = db, membership, user_code
        self._definer = Definer(db, membership)
        self._failures_on_record: set[str] = set()  # Jobs whose code fails, and whose history says so.
        self._changes: list[tuple[str, str, str | None]] = []
        self._pauses: list[tuple[str, str, str | None]] = []
        self._unfollowed: set[str] = set()

    def prepare(self, rows: Sequence[Row]) -> list[Prepared]:
        """Define the rows that this node declares, and put the app's own `is_due` its questions."""
        withheld = self._definer.review(rows)
        now, prepared = self._membership.clock.now(), []
        for row in rows:
            if row.name in withheld:
                prepared.append(Prepared(row, Role.NONE, withheld[row.name]))
                continue
            try:
                prepared.append(self._prepare(row, now))
            except Exception as error:  # One bad job never stops the others.
                prepared.append(Prepared(row, Role.NONE, self._cannot_plan(row, error, now).look_again_at))
        return self._with_answers(prepared, now)

    def decide(self, prepared: Prepared, context: PlanContext, max_sends: int) -> Decision:
        row, role, look_again_at = prepared
        try:
            if role in (Role.WIND_UP, Role.NONE):
                return Decision(wind_up(row, context) if role is Role.WIND_UP else row, look_again_at)
            decision = decide(row, context, max_sends=max_sends, holds_ticks=role is Role.HOLD_TICKS)
        except Exception as error:
            return self._cannot_plan(row, error, context.now)
        if look_again_at is None:
            return decision
        return Decision(decision.row, min(look_again_at, decision.look_again_at or look_again_at))

    def set_aside(self, row: Row, problem: str, now: int) -> Decision:
        """The index brings a stored job back by itself. A declared one needs a timer."""
        self._membership.warn(row.name, problem)
        return Decision(row, now + _RETRY_BAD_JOB_MS if row.name in self._membership.declared else None)

    def note_written(self, old: Row, new: Row) -> None:
        if (new.definition, new.override, _call_of(new)) != (old.definition, old.override, _call_of(old)):
            self._membership.definitions_written += 1
        if old.override and not new.override:
            self._changes.append((new.name, "reverted", "the override reached its end"))
        elif old.definition and new.definition and new.definition != old.definition:
            self._changes.append(
                (new.name, "changed", definitions.difference(old.definition, new.definition))
            )
        if old.upstream:
            self._unfollowed |= no_longer_followed([(old, new)])
        if new.is_paused_by_failures and not old.paused:
            self._pauses.append((new.name, "paused", FAILURE_PAUSE))
        if new.pending and any(send.is_app_failure for send in new.pending):
            self._failures_on_record.add(new.name)

    def record_changes(self, now: int) -> None:
        changes, self._changes, pauses, self._pauses = self._changes, [], self._pauses, []
        if self._unfollowed:
            unmark_if_unfollowed(self._db, self._unfollowed, now)
            self._unfollowed = set()
        if pauses:
            with suppress(StoreUnavailable):
                History(self._db).record_changes(pauses, now, ACTOR)
        for name, _, detail in changes:
            logger.info(
                "Job %r changed: %s",
                name,
                printable(detail or ""),
                extra=fields(name, node=self._membership.id),
            )
        if changes:
            with suppress(StoreUnavailable):  # The sends of this claim matter more than the record.
                History(self._db).record_changes(changes, now)

    def _prepare(self, row: Row, now: int) -> Prepared:
        membership, own = self._membership, self._definer.entry_for(row)
        if row.unreadable:
            membership.warn(row.name, row.error or "")
            membership.damaged_jobs.add(row.name)
            return Prepared(row, Role.NONE)
        # A time further off than that was written before the clock stepped back.
        if now < row.edit_priority_until <= now + 2 * EDIT_PRIORITY_MS:
            return Prepared(row, Role.NONE, now + OUTAGE_RETRY_MS)
        if row.must_pause and (row.due_at is not None or row.backlog):
            row = paused_after_failures(row, now).row
        if row.source != Source.STORED:
            prepared = Prepared(row, Role.WIND_UP) if own is None else self._declared(row, own, now)
        else:
            prepared = self._stored(row, now)
            if own is not None:
                advice = "rename the entry, or unregister the stored job"
                membership.warn(
                    row.name,
                    f"job {row.name!r} is stored, so its entry in beat_schedule is refused: {advice}",
                )
        if prepared.role is Role.SEND and membership.awaits_code_of(row.name):
            row = prepared.row
            if (hang := self._user_code.hang_outside_a_send(row.name)) is not None:
                row = self._with_failure(row, hang, now)
            return Prepared(row, Role.WIND_UP, now + SECOND_MS // 2)
        return prepared

    def _stored(self, row: Row, now: int) -> Prepared:
        try:
            check_stored_options(row.name, row.arguments or "")
        except InvalidJob as refusal:
            return Prepared(self._invalid(row, str(refusal), now), Role.WIND_UP)
        if row.definition and (
            problem := unknown_pool(row.name, row.definition, self._membership.pool_sizes)
        ):
            return Prepared(self._invalid(row, str(problem), now), Role.WIND_UP)
        field = row.definition and row.definition.field_that_needs_guard
        if self._user_code.guarded or not field:
            is_mended = row.error and not (row.upstream and row.upstream.has_problem)
            return Prepared(row._replace(error=None) if is_mended else row, Role.SEND)
        if not any(node.guarded for node in self._membership.live):
            row = self._invalid(row, str(invalid(row.name, field, NEEDS_INSTALL)), now)
        return Prepared(row, Role.WIND_UP)

    def _invalid(self, row: Row, error: str, now: int) -> Row:
        if row.error != error:
            logger.error("%s", printable(error), extra=fields(row.name, node=self._membership.id))
        return row._replace(error=error, pool_wait=None, wake_at=now + _RETRY_UNGUARDED_MS)

    def _declared(self, row: Row, own: Declared, now: int) -> Prepared:
        row, may_send, look_again_at = self._definer.follow(overrides.lift_ended(row, now), own, now)
        can_send = own.definition and row.definition and self._can_follow(row.definition, own.definition)
        if not may_send or (row.override and row.override.misfit):
            can_send = False
        return Prepared(
            row,
            Role.SEND if can_send else Role.WIND_UP,
            look_again_at or (row.override and row.override.until),
        )

    def _with_answers(self, prepared: list[Prepared], now: int) -> list[Prepared]:
        asked: dict[int, Question] = {}
        for index, each in enumerate(prepared):
            if each.role is Role.SEND:
                prepared[index], question = self._before_asking(each, now)
                if question is not None:
                    asked[index] = question
        if asked:
            rows_and_questions = [(prepared[index].row, question) for index, question in asked.items()]
            answers = self._user_code.ask(rows_and_questions, self._membership.declared)
            for index, answer in zip(asked, answers, strict=True):
                if answer is None:  # It has not returned yet, or was not reached.
                    prepared[index] = Prepared(prepared[index].row, Role.WIND_UP, now)
                else:
                    prepared[index] = self._answered(prepared[index], *answer, now)
        return prepared

    def _before_asking(self, prepared: Prepared, now: int) -> tuple[Prepared, Question | None]:
        row = prepared.row
        if row.definition is not None and row.definition.parsed_schedule.is_custom:
            distrusts_wait = row.name not in self._membership.asked_since_change
            question = questions.question_for(row, now, can_hold_back=False, distrusts_wait=distrusts_wait)
            return prepared._replace(row=questions.closed(row, now)), question
        if self._user_code.can_hold_back:
            return prepared._replace(role=Role.HOLD_TICKS), questions.question_for(
                row, now, can_hold_back=True
            )
        self._user_code_worked(row.name)
        # The wait may be that of another app's `is_due`.
        return prepared._replace(row=row._replace(ask_again_at=0)) if row.ask_again_at else prepared, None

    def _answered(
        self, prepared: Prepared, question: Question, answer: Answer | BaseException, now: int
    ) -> Prepared:
        row = prepared.row
        if isinstance(answer, BaseException):
            # The row's other work goes on: requests, and what other nodes left.
            row = self._with_failure(row, f"schedule: its is_due raised {describe(answer)}", now)
            answer = Answer(is_due=False, ask_again_in_ms=_RETRY_BAD_JOB_MS)
        else:
            self._user_code_worked(row.name)
        if row.name in self._membership.declared:
            self._membership.asked_since_change.add(row.name)
        role = Role.SEND if answer.is_due else prepared.role
        return Prepared(questions.answered(row, question, answer), role, prepared.look_again_at)

    def _with_failure(self, row: Row, reason: str, now: int) -> Row:
        """Users' code has failed with no tick at hand. History says so once, and status while it lasts."""
        self._membership.warn(row.name, f"job {row.name!r}: {reason}")
        if row.name in self._failures_on_record or len(row.pending) >= MAX_PENDING:
            return row
        return row._replace(pending=(*row.pending, Send.of_app_failure(reason, now)))

    def _user_code_worked(self, name: str) -> None:
        if name in self._failures_on_record:
            self._failures_on_record.remove(name)
            self._membership.unwarn(name)

    def _cannot_plan(self, row: Row, error: Exception, now: int) -> Decision:
        return self.set_aside(row, f"job {row.name!r} cannot be planned: {describe(error)}", now)

    def _can_follow(self, definition: Definition, own: Definition) -> bool:
        """A node cannot ask an `is_due` that it lacks, nor keep an overlap policy without the guard."""
        if definition.parsed_schedule.is_custom and definition.schedule != own.schedule:
            return False
        return self._user_code.guarded or not definition.field_that_needs_guard


def _call_of(row: Row) -> str | None:
    return row.declaration.call if row.declaration else None
