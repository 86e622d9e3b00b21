"""Publishes claimed ticks through Celery's own path, and says what became of each."""

import logging
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from amqp.exceptions import AMQPError, FrameSyntaxError
from celery.beat import ScheduleEntry, SchedulingError
from kombu.exceptions import OperationalError

from ..log import fields, logger
from ..model.calls import Call, decode_call
from ..model.declared import Declared
from ..model.jobs import Definition
from ..model.message import write_stamp
from ..model.plan import OWNERSHIP
from ..model.rows import Item, Row, run_id
from ..schedules import from_ms
from ..text import describe, printable
from .broker import Broker
from .clock import ServerClock
from .custom import celery_schedule

_MAX_SUSPECTS = 1000
_SENDS_PER_YIELD = 3
_GIVING_BACK = 1000  # The time allowed for the write that gives an item back.


class Job(NamedTuple):
    """A claimed item, with its row."""

    row: Row
    item: Item


class Send(ScheduleEntry):  # type: ignore[misc]
    """The entry for one publish. It carries the error that `apply_entry` would swallow."""

    error: BaseException | None = None

    def __init__(self, app: Any, name: str, task: str, schedule: object, call: Call, tick: int) -> None:
        self.app, self.name, self.task, self.schedule = app, name, task, schedule
        self.args, self.kwargs, self.options = call
        self.last_run_at = from_ms(tick)


class _Interrupted(Exception):
    """The connection is no good for the rest of the batch."""


class Sender(logging.Filter):
    """It is also a filter on beat's logger, to put our fields on Celery's "Sending due task" line."""

    def __init__(
        self,
        app: Any,
        apply_entry: Callable[..., None],
        broker: Broker,
        clock: ServerClock,
        *,
        node: str,
        namespace: str,
        guarded: bool,
    ) -> None:
        super().__init__()
        self._app, self._apply_entry, self._broker, self._clock = app, apply_entry, broker, clock
        self._node, self._namespace, self._guarded = node, namespace, guarded
        self._current: Job | None = None
        # Jobs that the broker has refused. They go alone, and hurt no other.
        self._suspects: set[str] = set()
        self._slowest = self._slowest_before = 0  # Of the sends of this batch, and of the last one.

    def filter(self, record: logging.LogRecord) -> bool:
        if (job := self._current) is not None:
            vars(record).update(fields(job.row.name, job.item.tick, self._node))
            if isinstance(record.args, tuple):
                record.args = tuple(printable(arg) if isinstance(arg, str) else arg for arg in record.args)
        return True

    def send(self, jobs: Sequence[Job], declared: Mapping[str, Declared]) -> list[Job]:
        """Each comes back as sent, as an error, or still as a send, to be given back."""
        alone = {job.row.name for job in jobs if job.item.tries or job.row.name in self._suspects}
        groups = [[job for job in jobs if job.row.name not in alone]]
        groups += [[job] for job in jobs if job.row.name in alone]
        done: list[Job] = []
        self._slowest, self._slowest_before = 0, self._slowest
        for group in filter(None, groups):
            done += self._send_batch(group, declared) if self._is_connected(group[0].item) else group
        now = self._clock.now()
        return [
            Job(row, item._replace(until=now + min(item.tries**2 * 250, 10_000)))
            if item.kind == "send"
            else Job(row, item)
            for row, item in done
        ]

    def _is_connected(self, item: Item) -> bool:
        if self._broker.producer is not None:
            return True
        # An attempt may take seconds and fail. By then the item must still be ours to give back.
        left = item.until - self._clock.now()
        return not 0 < left < OWNERSHIP - _GIVING_BACK and self._broker.ready()

    def _send_batch(self, jobs: list[Job], declared: Mapping[str, Declared]) -> list[Job]:
        results, buffers = list(jobs), self._broker.buffers
        published: list[int] = []
        try:
            with self._broker.batch():
                for index, job in enumerate(jobs):
                    if not self._may_send(job.item):
                        continue
                    if index % _SENDS_PER_YIELD == _SENDS_PER_YIELD - 1:
                        # Let the claims thread have the interpreter. It would wait 5 ms after each read from
                        # its socket, and that wait starts again at each system call of a send.
                        time.sleep(1e-6)
                    error = self._publish(
                        job, declared.get(job.row.name) if job.row.source == "declared" else None
                    )
                    if error is not None and not _is_the_brokers(error):
                        results[index] = Job(job.row, job.item._replace(kind="error", reason=describe(error)))
                        continue
                    published.append(index)
                    if error is not None:
                        raise _Interrupted from error
                    results[index] = Job(job.row, job.item._replace(kind="sent", reason=None))
        except Exception as error:
            self._broker.give_up_batch()
            cause = (error.__cause__ if isinstance(error, _Interrupted) else None) or error
            doubtful = (
                published if buffers else [index for index in published if results[index].item.kind == "send"]
            )
            for index in doubtful:
                results[index] = self._failed(jobs[index], cause, alone=len(jobs) == 1)
            logger.warning(
                "A publish failed, for %d of the claimed ticks: %s",
                len(doubtful),
                printable(describe(cause)),
                extra=fields(node=self._node),
            )
        else:
            self._suspects.difference_update(job.row.name for job in results if job.item.kind == "sent")
        return results

    def _may_send(self, item: Item) -> bool:
        left = item.until - self._clock.now()
        if left <= 0:
            # Another node may have taken it. With the guard that node sends it; without, only this one can.
            return not self._guarded
        if left < _GIVING_BACK and not self._guarded:
            return True
        # When sends are slow, give the rest back while it is still ours to give.
        if self._slowest:
            return left - self._slowest > OWNERSHIP // 2
        # The first of a fresh claim always goes, or a send that is slow enough never would.
        return left > OWNERSHIP - _GIVING_BACK or left - self._slowest_before > _GIVING_BACK

    def _failed(self, job: Job, error: BaseException, *, alone: bool) -> Job:
        item = job.item._replace(tries=job.item.tries + 1, reason=describe(error))
        if alone and len(self._suspects) < _MAX_SUSPECTS:
            self._suspects.add(job.row.name)
        # Codes 403 to 406 refuse this message, as for a queue declared differently. No repeat cures that.
        if alone and isinstance(error, AMQPError) and 403 <= error.code <= 406:
            item = item._replace(kind="error")
        return Job(job.row, item)

    def _publish(self, job: Job, own: Declared | None) -> BaseException | None:
        self._current, began = job, self._clock.now()
        try:
            entry = self._entry(job, own)
            self._apply_entry(entry, producer=self._broker.producer)
            error = entry.error
        except Exception as raised:
            error = raised
        finally:
            self._current, self._slowest = None, max(self._slowest, self._clock.now() - began, 1)
        return error.__context__ or error if isinstance(error, SchedulingError) else error

    def _entry(self, job: Job, own: Declared | None) -> Send:
        row, item = job
        definition: Definition | None = row.definition
        assert definition is not None
        task, schedule = definition.task, None
        if own is None:
            args, kwargs, options = decode_call(row.call or "")
        else:  # The definer's schedule, but this node's own task and arguments.
            (args, kwargs, options), task = own.call, own.entry["task"]
            if own.definition and own.definition.schedule == definition.schedule:
                schedule = own.entry["schedule"]
                if definition.ticks.is_custom:
                    schedule = celery_schedule(own, self._app)
        if not hasattr(schedule, "is_due"):
            schedule = definition.ticks.celery(self._app)
        run = run_id(self._namespace, row.name, item.id)
        # Celery and Sentry write into the headers, so each send gets its own.
        headers = {**(options.get("headers") or {}), **write_stamp(row.name, item, run, definition)}
        options = {**options, "headers": headers, "task_id": options.get("task_id") or run, "retry": False}
        return Send(self._app, row.name, task, schedule, Call(args, kwargs, options), item.tick)


def _is_the_brokers(error: BaseException) -> bool:
    """Whether the broker or the connection failed, and not the making of the message."""
    # The AMQP client raises a syntax error, before it writes a byte, for a header that it cannot encode.
    return isinstance(error, OperationalError | AMQPError) and not isinstance(error, FrameSyntaxError)
