"""Makes a tick's messages through Celery's own path, so that routes, signals and subclasses all take part."""

import logging
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from datetime import datetime
from typing import Any, NamedTuple

from celery import Task, beat, signals

from ...celery_compat.frames import overrides
from ...celery_compat.publishing import CapturingProducer, Message, call_before_real_publishes
from ...jobs.arguments import TaskArguments
from ...jobs.declared import Declared
from ...jobs.secrets import SecretArguments
from ...jobs.workflows import WORKFLOWS
from ...log import fields
from ...schedules import from_ms, to_ms
from ...states import Overlap
from ...text import describe, printable
from ...ticks.headers import write_tick_headers
from ...ticks.rows import ClaimedSend
from ...ticks.sends import Send, run_id
from ...timing import SECOND_MS
from .entries import copy_of, entry_for
from .queues import JobQueues
from .workflows import launch

#: How celery-once and celery-singleton decline a task, when they are set to raise.
_DECLINING_ERRORS = ("AlreadyQueued", "DuplicateTaskError")
_DECLINED = "the app declined to publish it, as a task does whose own lock is held"


class TickMessages(NamedTuple):
    """What the app made of one tick."""

    messages: tuple[Message, ...] = ()
    error: str | None = None
    is_declined: bool = False
    may_hold_a_lock: bool = False  # The task's class has its own `apply_async`.

    @classmethod
    def of_error(cls, error: BaseException) -> "TickMessages":
        return cls(error=describe(error))

    def outcome(self, send: Send) -> Send:
        """Once the broker has all of its messages."""
        if self.error is not None:
            return send.failed(self.error)
        if self.is_declined:
            return send.declined(_DECLINED)
        eta = self.messages[0].headers.get("eta") if self.messages else None
        return send.published()._replace(eta=_whole_second(eta)) if eta else send.published()


def _whole_second(eta: str) -> int | None:
    """Whole, so that the sends of a burst stay equal, and share one confirmation."""
    try:
        return to_ms(datetime.fromisoformat(eta).astimezone().replace(microsecond=0)) + SECOND_MS
    except (TypeError, ValueError, OverflowError):  # Celery passes any text on, and the worker refuses it.
        return None


class _Draft:
    """The messages that the current thread is making."""

    def __init__(
        self, message_builder: "MessageBuilder", claimed: ClaimedSend, producer: CapturingProducer
    ) -> None:
        self.message_builder, self.claimed, self.producer = message_builder, claimed, producer
        self.error: BaseException | None = None
        self.parts = 0
        self.was_published = self.may_hold_a_lock = False


_draft: ContextVar[_Draft | None] = ContextVar("mongobeat_draft", default=None)


class MessageBuilder(logging.Filter):
    """It is also a filter on beat's logger, to put our fields on Celery's "Sending due task" line."""

    node: str | None = None

    def __init__(self, scheduler: Any, namespace: str, *, may_fan_out: bool) -> None:
        super().__init__()
        self._scheduler, self._app, self._namespace = scheduler, scheduler.app, namespace
        self._producers: list[CapturingProducer] = []
        self.queues = JobQueues(scheduler.app, may_fan_out=may_fan_out)
        self._watches_publishes = False
        #: Called before users' code publishes for a tick through a producer of its own. It may raise.
        self.before_own_publish: Callable[[ClaimedSend], None] = lambda claimed: None
        call_before_real_publishes(_announce_own_publish)
        if may_fan_out:
            self._watch_publishes()

    def filter(self, record: logging.LogRecord) -> bool:
        if (draft := _draft.get()) is not None:
            vars(record).update(fields(draft.claimed.row.name, draft.claimed.send.tick, self.node))
            if isinstance(record.args, tuple):
                record.args = tuple(printable(arg) if isinstance(arg, str) else arg for arg in record.args)
        return True

    def build_messages(self, claimed: ClaimedSend, declared: Mapping[str, Declared]) -> TickMessages:
        # A producer is taken from the list while it is in use, since a call that hangs never gives it back.
        producer = self._producers.pop() if self._producers else CapturingProducer(self._app)
        draft = _Draft(self, claimed, producer)
        token, entry = _draft.set(draft), None
        try:
            entry = entry_for(self._scheduler, claimed.row, declared)
            entry.last_run_at, entry.options = (
                from_ms(claimed.send.tick),
                self._stamped(entry.options, claimed, 0),
            )
            self._scheduler.apply_entry(entry, producer=producer)
        except Exception as raised:  # A fan-out that fails halfway still has its first messages.
            draft.error = raised
        finally:
            _draft.reset(token)
            messages = producer.take()
            self._producers.append(producer)
        error = None if draft.error is None else describe(draft.error, self._secrets_of(entry).hide)
        if claimed.row.definition is not None:
            self.queues.note(claimed.row.definition.task, messages)
        if len(messages) > 1:
            self._set_copies_apart(messages, claimed)
        is_declined = not (
            messages or draft.was_published or (draft.parts and self._app.conf.task_always_eager)
        )
        return TickMessages(tuple(messages), error, is_declined, draft.may_hold_a_lock)

    def apply(self, draft: _Draft, entry: Any, publish: Callable[[Any, CapturingProducer], Any]) -> Any:
        """One message of a tick. Errors are kept, since `apply_entry` would log them and tell nobody."""
        if part := draft.parts:
            entry = copy_of(entry, {"options": self._stamped(entry.options, draft.claimed, part)})
        draft.parts += 1
        if entry.task in WORKFLOWS:
            call = TaskArguments(entry.args, entry.kwargs, entry.options)
            entry = copy_of(entry, launch(self._app, entry.task, call))
        task, result = self._app.tasks.get(entry.task), None
        takes_a_lock = task is not None and overrides(task, Task, "apply_async")
        if takes_a_lock:
            draft.may_hold_a_lock, was_published, draft.was_published = True, draft.was_published, False
            self._watch_publishes()
        try:
            result = publish(entry, draft.producer)
        except Exception as raised:
            error = (raised.__context__ or raised) if isinstance(raised, beat.SchedulingError) else raised
            if type(error).__name__ not in _DECLINING_ERRORS:
                draft.error = error
        if takes_a_lock:
            is_declined = not (draft.was_published or draft.error or self._app.conf.task_always_eager)
            if is_declined and _holds_the_lock_itself(draft.claimed.send, entry, result):
                result = _publish_past_the_lock(task, entry, draft.producer)
            draft.was_published |= was_published
        return result

    def _secrets_of(self, entry: Any) -> SecretArguments:
        if entry is None:
            return SecretArguments()
        return SecretArguments.of_task(self._app.tasks.get(entry.task), entry.args, entry.kwargs)

    def _stamped(self, options: Mapping[str, Any], claimed: ClaimedSend, part: int) -> dict[str, Any]:
        """Celery and Sentry write into the headers, so each message gets its own."""
        row, _, send = claimed
        run = self._run_of(claimed, part)
        if part and send.overlap != Overlap.ALLOW:  # Its siblings are not what it should skip or replace.
            send = send._replace(overlap=Overlap.WAIT)
        headers = {**(options.get("headers") or {}), **write_tick_headers(self._namespace, row, send, run)}
        task_id = options.get("task_id")
        if not task_id or (part and task_id == self._run_of(claimed, 0)):
            task_id = run
        return {**options, "headers": headers, "task_id": task_id, "retry": False}

    def _run_of(self, claimed: ClaimedSend, part: int) -> str:
        """Each message of a tick is a run of its own, with the same id on every node."""
        return run_id(
            self._namespace, claimed.row.name, f"{claimed.send.id}#{part}" if part else claimed.send.id
        )

    def _set_copies_apart(self, messages: list[Message], claimed: ClaimedSend) -> None:
        """A subclass may publish an entry several times by itself. The guard would start only one."""
        seen = set()
        for index, message in enumerate(messages):
            if (run := message.is_task and message.headers.get("mongobeat_run")) and run in seen:
                message.headers["mongobeat_run"] = self._run_of(claimed, -index)
                if claimed.send.overlap != Overlap.ALLOW:
                    message.headers["mongobeat_overlap"] = str(Overlap.WAIT)
            seen.add(run)

    def _watch_publishes(self) -> None:
        """Users' code may publish through a producer of its own. The receiver slows every send a little."""
        if not self._watches_publishes:
            self._watches_publishes = True
            signals.after_task_publish.connect(_note_publish)


def apply_within_tick(entry: Any, producer: Any, publish: Callable[[Any, Any], Any]) -> Any:
    """For `Scheduler.apply_async`, which users' code may also call outside any tick."""
    if (draft := _draft.get()) is None:
        return publish(entry, producer)
    try:
        return draft.message_builder.apply(draft, entry, publish)
    except Exception as error:  # `apply_entry` would only log it, and the tick would count as declined.
        draft.error = error
        return None


def _announce_own_publish() -> None:
    if (draft := _draft.get()) is not None:
        draft.message_builder.before_own_publish(draft.claimed)


def _note_publish(**_: object) -> None:
    if (draft := _draft.get()) is not None:
        draft.was_published = True


def _holds_the_lock_itself(send: Send, entry: Any, result: object) -> bool:
    """Whether an earlier try of this send took the task's lock, which only its own run would ever free.

    A send has a reason once a message was made for it and failed. celery-singleton also names the holder.
    """
    return send.reason is not None or (
        send.tries > 0 and getattr(result, "id", None) == entry.options["task_id"]
    )


def _publish_past_the_lock(task: Any, entry: Any, producer: CapturingProducer) -> Any:
    def value(given: object) -> object:
        return given() if isinstance(given, beat.BeatLazyFunc) else given

    args, kwargs = (
        map(value, entry.args or ()),
        {key: value(each) for key, each in (entry.kwargs or {}).items()},
    )
    return Task.apply_async(task, list(args), kwargs, producer=producer, **entry.options)
