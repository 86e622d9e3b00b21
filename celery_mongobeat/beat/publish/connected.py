"""What all real brokers share: connecting, failing over, and cutting a batch to fit the link.

Celery's own producer blocks for minutes on a dead or frozen broker, and retries by itself. These give up
within seconds, repeat nothing that the broker may have, and call a message accepted only on its answer.
"""

import threading
from abc import abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, TypeVar

from ... import timing
from ...celery_compat import transports
from ...celery_compat.publishing import Message
from ...runtime import Future, Runtime
from ...text import address, describe, printable
from ...ticks.receipts import Receipts
from .base import Publisher, PublishResult, PublishStatus
from .delivery import Delivery
from .sessions import Sessions

CALL_SECONDS = timing.BROKER_CALL_MS / 1000
#: An attempt to connect is left behind after this long.
OPEN_SECONDS = 5 * CALL_SECONDS

ACCEPTED = PublishResult(PublishStatus.ACCEPTED)
UNANSWERED = PublishResult(PublishStatus.UNANSWERED)
NOT_TRIED = PublishResult(PublishStatus.NOT_TRIED)
SESSION_CLOSED = PublishResult(PublishStatus.NOT_TRIED, "its claim's session with the broker had ended")

_MIN_EXCHANGE_BYTES = 64 * 1024
_FIRST_EXCHANGE_BYTES = 2 * 1024 * 1024
_MAX_EXCHANGE_BYTES = 8 * 1024 * 1024
#: About what a task's headers and properties take.
_ENVELOPE_BYTES = 1024
_TURN_POLL_SECONDS = 0.002
_LEAVE_SECONDS = 0.5
_FRESH_PROBE_SECONDS = 0.1

T = TypeVar("T")


class Unavailable(Exception):
    """Nothing can be sent, for a reason that needs no error's name in front of it."""


@dataclass(slots=True, eq=False)
class PendingPublish:
    """A message, and what would be true of it if the connection broke at this moment."""

    message: Message
    result: PublishResult = NOT_TRIED


class _Opening(NamedTuple):
    """An attempt to connect."""

    connection: Any
    future: Future[Any]
    until: float

    def abandon(self) -> None:
        self.future.done.wait()
        with suppress(Exception):
            transports.abandon(self.connection)


def mark(publishes: Iterable[PendingPublish], result: PublishResult) -> None:
    for pending in publishes:
        pending.result = result


class ConnectedPublisher(Publisher):
    #: Whether this kind of broker can keep sessions. The subclass then has the three methods for them.
    _keeps_sessions = False

    def __init__(self, app: Any, runtime: Runtime) -> None:
        self._app, self._runtime = app, runtime
        self.identity = address(app.connection_for_write().as_uri())
        self._connection: Any = None
        self._opening: _Opening | None = None
        self._password: object = None
        #: The hashes of the queues and exchanges that this connection has declared.
        self._declared: set[int] = set()
        self._failures = 0
        self._paused_until = self._probed_at = 0.0
        self._exchange_bytes = _FIRST_EXCHANGE_BYTES
        self._in_use = threading.Lock()
        self._sessions = Sessions()
        if self._keeps_sessions:
            self.delivery = Delivery.EXACTLY_ONE

    @property
    def session(self) -> str | None:
        return self._sessions.current

    def _transport_options(self) -> dict[str, Any]:
        """What to use in place of the app's own `broker_transport_options`."""
        return {}

    @abstractmethod
    def _open(self, connection: Any) -> Any:
        """Open the connection, and return what `_use` needs. It runs on another thread: change nothing."""

    @abstractmethod
    def _use(self, opened: Any) -> None:
        """Start to use a connection that has just opened."""

    @abstractmethod
    def _probe(self) -> None:
        """Raise unless the broker takes writes."""

    @abstractmethod
    def _exchange(self, publishes: list[PendingPublish], until: float) -> None:
        """Publish, and keep each publish's result true at every step. Raise if nothing can be sent."""

    def _put_marker(self, name: str, life_ms: int) -> bool:
        """Raise only if the broker is down."""
        return False

    def _has_marker(self, name: str) -> bool | None:
        """Raise only if the broker is down."""
        return None

    def _depth(self, queue: str) -> int | None:
        """Raise only if the broker is down."""
        return None

    def _open_session(self, session: str) -> bool:
        """False if the broker does not allow it. Raise only if the broker is down."""
        return False

    def _end_session(self, session: str, *, keep_receipts: bool) -> None:
        """End one of this node's own. Raise only if the broker is down."""

    def _close_session(self, session: str) -> Receipts | None:
        """Raise only if the broker is down."""
        return Receipts()

    def ready(self) -> bool:
        with self._turn():
            return self._ready()

    def deliver(self, messages: Sequence[Message], seconds: float) -> list[PublishResult]:
        until = self._runtime.uptime() + seconds
        with self._turn():
            return self._deliver([PendingPublish(message) for message in messages], until)

    def put_marker(self, name: str, life_ms: int) -> bool:
        return bool(self._ask(partial(self._put_marker, name, life_ms)))

    def has_marker(self, name: str) -> bool | None:
        return self._ask(partial(self._has_marker, name))

    def depth(self, queue: str) -> int | None:
        return self._ask(partial(self._depth, queue))

    def close_session(self, session: str) -> Receipts | None:
        def close() -> Receipts | None:
            self._lose_session(session)
            receipts = self._close_session(session)
            self._renew_sessions()
            return receipts

        return self._ask(close)

    def end_sessions(self) -> None:
        def end() -> None:
            with self._turn(), suppress(Exception):
                for session, is_needed in self._sessions.take_all().items():
                    self._end_session(session, keep_receipts=is_needed)

        if self._keeps_sessions and self._connection is not None and self.problem is None:
            self._runtime.submit("broker", end).done.wait(_LEAVE_SECONDS)

    def _lose_session(self, session: str | None) -> None:
        if session == self.session:
            self._sessions.lose()

    def _renew_sessions(self) -> None:
        sessions, now = self._sessions, self._runtime.uptime()
        if self._keeps_sessions and sessions.wants_another(now):
            name = self._runtime.random_id()
            sessions.replace(name if self._open_session(name) else None, now)
            self.delivery = Delivery.EXACTLY_ONE if sessions.current else Delivery.NEVER_TWO
            for session, is_needed in sessions.take_spent(now).items():
                self._end_session(session, keep_receipts=is_needed)

    @contextmanager
    def _turn(self) -> Iterator[None]:
        # It waits through the runtime, so that the simulator can run the thread that holds the lock.
        while not self._in_use.acquire(blocking=False):
            self._runtime.sleep(_TURN_POLL_SECONDS)
        try:
            yield
        finally:
            self._in_use.release()

    def _ask(self, request: Callable[[], T]) -> T | None:
        """Make a request that carries no message. None if the broker is down."""
        with self._turn():
            try:
                is_fresh = self._runtime.uptime() - self._probed_at < _FRESH_PROBE_SECONDS
                is_ready = (is_fresh and self._connection is not None and not self.problem) or self._ready()
                return request() if is_ready else None
            except Exception as error:
                self._fail(error)
                return None

    def _ready(self) -> bool:
        began = self._runtime.uptime()
        if began < self._paused_until:
            return False
        try:
            if self._connection is not None:
                try:
                    return self._timed_probe()
                except Exception as error:
                    # A quick failure may only mean that the broker has dropped an idle connection.
                    if self._keeps_connection(error) or self._runtime.uptime() - began > CALL_SECONDS / 2:
                        raise
                    self.close()
            self._connect()
            return self._timed_probe()
        except Exception as error:
            self._fail(error)
            return False

    def _deliver(self, publishes: list[PendingPublish], until: float) -> list[PublishResult]:
        waiting = deque(publishes)
        while waiting and self._runtime.uptime() < until:
            if self._connection is None or self.problem is not None:
                if self._ready():
                    continue
                break
            began = self._runtime.uptime()
            load, size_bytes = self._next_load(waiting)
            try:
                self._exchange(load, until)
            except Exception as error:
                self._fail(error)
            self._fit_link(size_bytes, self._runtime.uptime() - began)
            if self.problem is not None:
                break
        return [each.result if each.result is ACCEPTED else self._explained(each) for each in publishes]

    def _explained(self, pending: PendingPublish) -> PublishResult:
        """A result that has no reason of its own is that of a connection that broke."""
        if pending.result == UNANSWERED and (session := pending.message.session):
            self._sessions.keep(session)
            return pending.result._replace(reason=self.problem, receipts_will_tell=True)
        return pending.result._replace(reason=pending.result.reason or self.problem)

    def close(self) -> None:
        connection, self._connection = self._connection, None
        opening, self._opening = self._opening, None
        self._declared.clear()
        if opening is not None:
            self._runtime.spawn("broker", opening.abandon)
        if connection is not None:
            with suppress(Exception):
                self._abandon(connection)

    def _abandon(self, connection: Any) -> None:
        transports.abandon(connection)

    def _keeps_connection(self, error: Exception) -> bool:
        """Whether the connection is still of use after this failure."""
        return False

    def _new_connection(self, **options: Any) -> Any:
        return transports.failover_connection(self._app, self._failures, **options)

    def _connect(self) -> None:
        if self._opening is None:
            options = {**self._transport_options(), "max_retries": 0}
            connection = self._new_connection(connect_timeout=CALL_SECONDS, transport_options=options)
            self._password = connection.password
            future = self._runtime.submit("broker", partial(self._open, connection))
            self._opening = _Opening(connection, future, self._runtime.uptime() + OPEN_SECONDS)
        # Connecting takes many round trips. It goes on between calls, so that none of them waits for all.
        opening = self._opening
        if not opening.future.done.wait(CALL_SECONDS):
            if self._runtime.uptime() > opening.until:
                self.close()
            raise TimeoutError("no answer while connecting")
        self._opening, self._connection = None, opening.connection
        self._use(opening.future.result())

    def _timed_probe(self) -> bool:
        began = self._runtime.uptime()
        self._probe()
        took_ms = (self._runtime.uptime() - began) * 1000
        self.round_trip_ms = (self.round_trip_ms + took_ms) / 2 if self.round_trip_ms else took_ms
        self._renew_sessions()
        self.problem, self._probed_at = None, self._runtime.uptime()
        return True

    def _fail(self, error: Exception) -> None:
        self.problem = f"The broker is unavailable: {self._reason(error)}"
        self._paused_until = self._runtime.uptime() + timing.OUTAGE_RETRY_MS / 1000
        if self._opening is None and not self._keeps_connection(error):
            self._failures += 1  # The next connection goes to the next failover URL.
            self.close()

    def _reason(self, error: BaseException) -> str:
        reason = str(error) if isinstance(error, Unavailable) else describe(error)
        # Hiding a password of a few letters would garble the text, and so give the password away.
        if isinstance(self._password, str) and len(self._password) > 5:
            reason = reason.replace(self._password, "**")
        return printable(reason)

    def _undeclared(self, message: Message) -> list[Any]:
        return [entity for entity in message.declare if hash(entity) not in self._declared]

    def _next_load(self, waiting: deque[PendingPublish]) -> tuple[list[PendingPublish], int]:
        """Take as many publishes as fit one exchange, and at least one."""
        load: list[PendingPublish] = []
        size_bytes = 0
        while waiting:
            more_bytes = len(waiting[0].message.body) + _ENVELOPE_BYTES
            if load and size_bytes + more_bytes > self._exchange_bytes:
                break
            load.append(waiting.popleft())
            size_bytes += more_bytes
        return load, size_bytes

    def _fit_link(self, size_bytes: int, seconds: float) -> None:
        """Size the next exchange so that its bytes take well under the time limit."""
        seconds -= 2 * self.round_trip_ms / 1000
        if seconds > CALL_SECONDS / 3 and size_bytes > _MIN_EXCHANGE_BYTES:
            self._exchange_bytes = max(size_bytes // 4, _MIN_EXCHANGE_BYTES)
        elif seconds < CALL_SECONDS / 8 and self.problem is None:
            self._exchange_bytes = min(max(self._exchange_bytes, 2 * size_bytes), _MAX_EXCHANGE_BYTES)
