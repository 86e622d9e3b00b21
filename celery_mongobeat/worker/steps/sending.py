"""The tasks that one attempt sends: which of them are steps of its run, and whether they went out."""

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from ...celery_compat.canvas import Cause, Outgoing
from ...errors import StoreUnavailable
from ...runs.workflows.state import Step
from ...runs.workflows.steps import Steps
from ...states import Follow
from ...ticks.headers import (
    PREFIX,
    PUT_OFF_HEADERS,
    STEP_HEADERS,
    StepHeaders,
    TickHeaders,
    write_step_headers,
)
from ..received import derived_run_id
from ..worker import Worker

_PER_WRITE = 500
_UNSENT = "its message could not be published"


class SentTasks:
    """A step is written down after its publish, in bulk. Its sender is open until then, and so is the run."""

    def __init__(self, worker: Worker, task: Any, headers: TickHeaders, sender_id: str) -> None:
        """`headers` are the run's. `sender_id` is the same for a redelivery, so its steps are copies."""
        self._worker, self._task, self._headers, self._sender_id = worker, task, headers, sender_id
        self.followed = self.unfollowed = 0
        self.is_detached = False  # A chain or a chord goes on through a task that is not followed.
        self.has_continued = False
        self.goes_on_as_step = False  # The run's first task has sent itself again, as a step.
        self.unsent_chord_body: str | None = None  # Celery only logs an error that comes before the publish.
        #: Called before a continuation goes out unfollowed, while the run has no other step.
        self.before_letting_go: Callable[[], None] = lambda: None
        self._unwritten: list[Step] = []
        self._unconfirmed: dict[str, tuple[Step, Cause]] = {}
        self._times_sent: Counter[str] = Counter()

    def before_publish(
        self, message: Outgoing, cause: Cause, queues: Sequence[str] | None, headers: dict[str, Any]
    ) -> None:
        """Changes `headers`. `queues` is None for a message of which several workers get a copy."""
        if cause is Cause.RESEND:
            # As a step, a retry shares the lease with the steps that are out. Or it would wait for them.
            if self.followed and self._headers.step is None:
                kept = {key: headers[key] for key in PUT_OFF_HEADERS if key in headers}
                self._follow(message, cause, queues or (), headers)
                headers.update(kept)
            self._try_to_write()  # The retry may end before this attempt does.
            return
        for key in STEP_HEADERS:  # A task may pass all of its headers on, as for tracing.
            headers.pop(key, None)
        if cause is Cause.ERRBACK:
            return
        self.has_continued |= cause is Cause.CONTINUATION
        follow = self._headers.follow
        is_wanted = follow == Follow.CHILDREN or (follow == Follow.STEPS and cause is Cause.CONTINUATION)
        if (
            is_wanted
            and queues is not None
            and self._worker.directory.reports(self._task, message.task, queues)
        ):
            self._follow(message, cause, queues, headers)
            return
        self.unfollowed += 1
        self.is_detached |= is_wanted and message.leads_on
        if cause is Cause.CONTINUATION and not (self.followed or message.has_siblings):
            self.before_letting_go()

    def after_publish(self, step_id: str | None) -> None:
        if step_id is not None and (sent := self._unconfirmed.pop(step_id, None)):
            self.goes_on_as_step |= sent[1] is Cause.RESEND
            if len(self._unwritten) % _PER_WRITE == 0:
                self._try_to_write()

    def write(self) -> None:
        """When the attempt has ended. A repeat goes on where this one failed."""
        self._write_owed()
        if self.unsent_chord_body is not None and self._headers.follow != Follow.TASK:
            step_id = derived_run_id(self._sender_id, "chord", self.unsent_chord_body)
            Steps(self._worker.db).fail_chord(self._headers.run_id, step_id, self.unsent_chord_body)
        for step, cause in list(self._unconfirmed.values()):
            # The task's own code has seen the error of a child's publish. Celery may only log any other.
            Steps(self._worker.db).end_unsent(step, _UNSENT if cause is Cause.CONTINUATION else None)
            del self._unconfirmed[step.id]

    def _follow(
        self, message: Outgoing, cause: Cause, queues: Sequence[str], headers: dict[str, Any]
    ) -> None:
        self._times_sent[message.id] += 1
        step_id = derived_run_id(self._sender_id, message.id, str(self._times_sent[message.id]))
        delay = 0 if message.eta is None else max(0, message.eta - self._worker.runtime.wall_clock())
        step = Step(step_id, message.task, ", ".join(queues), round(delay * 1000))
        for key in [key for key in headers if key.startswith(PREFIX)]:
            del headers[key]
        headers.update(write_step_headers(self._headers, StepHeaders(step.id, step.queue), message.id))
        self.followed += 1
        self._unwritten.append(step)
        self._unconfirmed[step.id] = step, cause

    def _try_to_write(self) -> None:
        if not self._worker.outage.is_on:
            with suppress(StoreUnavailable):
                self._write_owed()

    def _write_owed(self) -> None:
        while steps := self._unwritten[:_PER_WRITE]:
            Steps(self._worker.db).add(self._headers.run_id, steps)
            del self._unwritten[: len(steps)]
