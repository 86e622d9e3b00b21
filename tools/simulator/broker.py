"""A broker that keeps what it accepts, and that may refuse, repeat or delay a message.

It keeps sessions as Redis does, unless the round leaves them to MongoDB.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial
from typing import Any, TypeVar

from celery_mongobeat.beat.publish import PublishResult, PublishStatus
from celery_mongobeat.beat.publish.connected import (
    ACCEPTED,
    CALL_SECONDS,
    NOT_TRIED,
    SESSION_CLOSED,
    UNANSWERED,
    ConnectedPublisher,
    PendingPublish,
    mark,
)
from celery_mongobeat.celery_compat.publishing import Message
from celery_mongobeat.ticks.receipts import Receipts
from simulator import workflows
from simulator.evidence import Evidence, Publish
from simulator.jobs import CROWD_QUEUE
from simulator.network import Link, Network
from simulator.trace import moment

T = TypeVar("T")

_SECONDS_PER_MESSAGE = 0.0002
_NO_WORKER_SECONDS = 0.5
_READ_ONLY = "READONLY You can't write against a read only replica."


def tick_of(message: Message) -> int:
    return round(datetime.fromisoformat(message.headers["mongobeat_tick"]).timestamp() * 1000)


def job_of(message: Message) -> str:
    return message.headers["mongobeat_job"]


@dataclass
class Session:
    is_open: bool = True
    receipts: list[str] = field(default_factory=list)


class Queues:
    """The broker's own side."""

    def __init__(self, network: Network) -> None:
        self._network, self._scheduler = network, network.scheduler
        #: Each takes a message. They are the workers that are alive.
        self.consumers: list[Callable[[Message], None]] = []
        self.refused_queues: set[str] = set()
        self.queues_without_workers: set[str] = set()
        #: Each is called once, with the next message for a worker, and sends it on in its own way.
        self.detours: list[Callable[[Message], None]] = []
        #: Sends on each message of a workflow that takes no detour.
        self.way_of_steps: Callable[[Message], None] = self.hand_out
        self.waiting: list[Message] = []
        self.sessions: dict[str, Session] = {}

    def is_open(self, session: str) -> bool:
        return session in self.sessions and self.sessions[session].is_open

    def close_session(self, name: str) -> Receipts:
        if (session := self.sessions.get(name)) is None:
            return Receipts()
        session.is_open = False
        return Receipts(session.receipts, is_complete=True)

    def accept(self, message: Message) -> PublishResult:
        if message.session is not None and not self.is_open(message.session):
            return SESSION_CLOSED
        if message.routing_key in self.refused_queues:
            return PublishResult(PublishStatus.REFUSED, "the queue is refused")
        if message.session is not None:
            self.sessions[message.session].receipts.append(message.entry)
        if message.routing_key != CROWD_QUEUE:
            usual = self.way_of_steps if message.routing_key == workflows.QUEUE else self.hand_out
            (self.detours.pop(0) if self.detours else usual)(message)
        return ACCEPTED

    def hand_out(self, message: Message, after_seconds: float = 0) -> None:
        if eta := message.headers.get("eta"):
            after_seconds += max(0, datetime.fromisoformat(eta).timestamp() - self._scheduler.now_ms / 1000)
        self.waiting.append(message)
        self._scheduler.after(after_seconds + self._scheduler.wake_up_delay(), partial(self._offer, message))

    def _offer(self, message: Message) -> None:
        scheduler = self._scheduler
        has_worker = self.consumers and message.routing_key not in self.queues_without_workers
        if not has_worker or scheduler.seconds < self._network.broker.back_at:
            scheduler.after(_NO_WORKER_SECONDS, partial(self._offer, message))
        else:
            self.waiting.remove(message)
            scheduler.random.choice(self.consumers)(message)


class SimulatedPublisher(ConnectedPublisher):
    """A node's side. When to probe, connect and give up is the product's own code."""

    def __init__(self, app: Any, link: Link, queues: Queues, evidence: Evidence) -> None:
        self._keeps_sessions = evidence.broker_keeps_receipts
        super().__init__(app, link.process)
        self._link, self._queues, self._evidence = link, queues, evidence
        self._scheduler = link.network.scheduler
        #: Until then, this node reaches a server that answers and refuses every write.
        self.read_only_until = 0.0

    def _open(self, connection: Any) -> None:
        self._link.exchange("connect", lambda share: None, CALL_SECONDS)

    def _use(self, opened: None) -> None:
        """Every exchange goes through the link."""

    def _probe(self) -> None:
        session = self.session
        if not self._write("probe", lambda: session is None or self._queues.is_open(session)):
            self._lose_session(session)

    def _abandon(self, connection: Any) -> None:
        """It was never opened."""

    def _open_session(self, session: str) -> bool:
        self._write("open session", partial(self._queues.sessions.__setitem__, session, Session()))
        return True

    def _end_session(self, session: str, *, keep_receipts: bool) -> None:
        if not keep_receipts:
            self._write("end session", partial(self._queues.sessions.pop, session, None))

    def _close_session(self, session: str) -> Receipts:
        return self._write("close session", partial(self._queues.close_session, session))

    def _write(self, call: str, apply: Callable[[], T]) -> T:
        def unless_read_only(share: float) -> T:
            if self._is_read_only():
                raise OSError(_READ_ONLY)
            return apply()

        return self._link.exchange(call, unless_read_only, CALL_SECONDS)

    def _exchange(self, batch: list[PendingPublish], until: float) -> None:
        messages = [pending.message for pending in batch]
        self._link.process.sleep(len(messages) * _SECONDS_PER_MESSAGE)
        publishes = [self._note(message) for message in messages]
        jobs = {publish.job for publish in publishes}
        mark(batch, UNANSWERED)
        results = self._link.exchange("publish", partial(self._take, messages, publishes), CALL_SECONDS, jobs)
        if results is None:
            mark(batch, NOT_TRIED)
            raise OSError(_READ_ONLY)
        for pending, publish, result in zip(batch, publishes, results, strict=True):
            publish.is_acknowledged, pending.result = result is ACCEPTED, result
            if result is SESSION_CLOSED:
                self._lose_session(pending.message.session)

    def _note(self, message: Message) -> Publish:
        headers, node = message.headers, self._link.process.name
        trigger, run = headers["mongobeat_trigger"], headers["mongobeat_run"]
        publish = Publish(node, job_of(message), tick_of(message), trigger, run, self._scheduler.now_ms)
        if publish.job not in workflows.STEPS:
            self._evidence.publishes.append(publish)
        return publish

    def _take(
        self, messages: Sequence[Message], publishes: Sequence[Publish], share: float
    ) -> list[PublishResult] | None:
        if self._is_read_only():
            return None
        results = [self._queues.accept(message) for message in messages[: round(share * len(messages))]]
        for publish, result in zip(publishes, results, strict=False):
            publish.arrived = self._scheduler.now_ms if result is ACCEPTED else None
            tick = f"{publish.job}, {publish.trigger} {moment(publish.tick)}, from {publish.node}"
            text = f"accepts {tick}" if result is ACCEPTED else f"refuses {tick}: {result.reason}"
            self._link.network.trace.add("the broker", text, (publish.job,))
        return results

    def _is_read_only(self) -> bool:
        return self._scheduler.seconds < self.read_only_until
