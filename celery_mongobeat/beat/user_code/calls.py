"""Everything that the loop asks of the user's app, with a time limit on each call."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from celery import beat

from ...celery_compat.frames import overrides
from ...jobs.declared import Declared, is_guarded
from ...runtime import Runtime
from ...ticks.rows import ClaimedSend, Row
from ...timing import ABANDONED_MS, BATCH_MS, SECOND_MS, USER_CODE_HUNG_MS, USER_CODE_WAIT_MS
from .entries import Entry
from .executor import Executor, UserCall
from .is_due import ask
from .messages import MessageBuilder, TickMessages
from .questions import Answer, Question
from .signal_queue import SignalQueue

_BUILDING = "making its message"


class UserCode:
    def __init__(
        self, scheduler: Any, namespace: str, runtime: Runtime, *, may_fan_out: bool = False
    ) -> None:
        """With `may_fan_out`, the scheduler has its own way to send an entry, perhaps many times."""
        self._scheduler, self._runtime = scheduler, runtime
        self.namespace, self.app_name = namespace, str(scheduler.app.main)
        self.executor = Executor(runtime, scheduler.app.set_current)
        self.signals = SignalQueue(runtime, scheduler.app.set_current)
        self.guarded = is_guarded(scheduler.app)
        self.can_hold_back = overrides(scheduler, beat.Scheduler, "is_due") or overrides(
            scheduler.Entry, (Entry, beat.ScheduleEntry), "is_due"
        )
        self.message_builder = MessageBuilder(scheduler, namespace, may_fan_out=may_fan_out)
        self.may_fan_out, self.queues = may_fan_out, self.message_builder.queues
        self._unanswered: dict[str, tuple[Question, UserCall[Answer]]] = {}
        self._was_slow = False

    def ask(
        self, questions: Sequence[tuple[Row, Question]], declared: Mapping[str, Declared]
    ) -> list[tuple[Question, Answer | BaseException] | None]:
        """What `is_due` answers, or raises. None if it has not returned, or there was no time to call it.

        An answer that comes late is given at the next asking, with the question that it answers.
        """
        asked = []
        for row, question in questions:
            earlier, call = self._unanswered.pop(row.name, (question, None))
            if (
                call is None
                or earlier.last_run != question.last_run
                or question.now - earlier.now > ABANDONED_MS
            ):
                put = partial(ask, self._scheduler, row, declared, question, self._runtime)
                earlier, call = question, UserCall(row.name, "schedule: its is_due", put)
            asked.append((earlier, call))
        self.executor.run([call for _, call in asked if not call.has_begun], BATCH_MS / SECOND_MS)
        answers: list[tuple[Question, Answer | BaseException] | None] = []
        for question, call in asked:
            answers.append((question, call.error or call.value) if call.is_done else None)
            if call.has_begun and answers[-1] is None:
                self._unanswered[call.job] = question, call
        return answers

    def build_messages(
        self, sends: Sequence[ClaimedSend], declared: Mapping[str, Declared], time_left_ms: float
    ) -> dict[tuple[str, str], UserCall[TickMessages]]:
        """Have the app make what messages it can in that time. Returns the calls by job and send."""
        build_messages, began = self.message_builder.build_messages, self._runtime.uptime()
        calls = {
            (c.row.name, c.send.id): UserCall(c.row.name, _BUILDING, partial(build_messages, c, declared))
            for c in sends
        }
        # If the last batch was slow, begin only the calls that there is time to wait for.
        begin_within_ms = min(time_left_ms - self._was_slow * USER_CODE_WAIT_MS, USER_CODE_WAIT_MS)
        if begin_within_ms > 0:
            self.executor.run(list(calls.values()), begin_within_ms / SECOND_MS, time_left_ms / SECOND_MS)
        self._was_slow = (self._runtime.uptime() - began) * SECOND_MS > BATCH_MS
        return calls

    def is_hung(self, call: UserCall[Any]) -> bool:
        return (self._runtime.uptime() - call.began) * SECOND_MS > USER_CODE_HUNG_MS

    def hang_outside_a_send(self, job: str) -> str | None:
        """Where a job's code hangs, unless a send's own record says so."""
        call = self.executor.abandoned_calls.get(job)
        is_news = call is not None and call.purpose != _BUILDING and self.is_hung(call)
        return call.describe_hang() if call and is_news else None
