"""Any other transport of kombu's: one publish after another, as under stock beat."""

from collections.abc import Callable
from functools import partial
from typing import Any

from kombu.exceptions import EncodeError, OperationalError

from ...celery_compat import transports
from ...runtime import Future, Runtime
from .base import PublishResult, PublishStatus
from .connected import ACCEPTED, CALL_SECONDS, UNANSWERED, ConnectedPublisher, PendingPublish

_MAX_LEFT_BEHIND = 8


class GenericPublisher(ConnectedPublisher):
    # They go one by one, and a write to MongoDB before each would halve the pace.
    messages_at_once = 25

    def __init__(self, app: Any, runtime: Runtime) -> None:
        super().__init__(app, runtime)
        name = app.connection_for_write().transport.driver_type
        self.caveat = (
            f"mongobeat is not tested with this {name} transport. `sent` means that kombu's publish "
            "returned, which may be before the broker has the message. A message that is lost after that "
            "still shows as sent, and an outage shows only when a publish fails."
        )
        self._left_behind: list[Future[Any]] = []

    def _open(self, connection: Any) -> Any:
        return connection.default_channel

    def _use(self, opened: Any) -> None:
        self._channel = opened

    def _probe(self) -> None:
        """Kombu has no call that proves a write on every transport, so an open channel has to do."""

    def _exchange(self, publishes: list[PendingPublish], until: float) -> None:
        outages = (OSError, OperationalError, *self._connection.connection_errors)
        for pending in publishes:
            if self._runtime.uptime() >= until:
                break
            try:
                for entity in self._undeclared(pending.message):
                    self._in_time(partial(transports.declare, entity, self._channel))
                    if transports.stays_declared(entity):
                        self._declared.add(hash(entity))
                pending.result = UNANSWERED
                self._in_time(partial(transports.publish, pending.message, self._channel))
                pending.result = ACCEPTED
            except outages:
                raise
            except (TypeError, ValueError, EncodeError) as error:  # A header that cannot be written.
                pending.result = PublishResult(PublishStatus.REJECTED, self._reason(error))
            except Exception as error:
                status = PublishStatus.UNANSWERED if pending.result is UNANSWERED else PublishStatus.REFUSED
                pending.result = PublishResult(status, self._reason(error))

    def _abandon(self, connection: Any) -> None:
        # Closing flushes what a client library has buffered, so it gets the time of a call.
        self._in_time(partial(transports.abandon, connection))

    def _in_time(self, call: Callable[[], Any]) -> Any:
        """These transports share no time limit, so the call gets a thread that can be left behind."""
        self._left_behind = [each for each in self._left_behind if not each.done.is_set()]
        if len(self._left_behind) >= _MAX_LEFT_BEHIND:
            raise TimeoutError("earlier calls have still not returned")
        future = self._runtime.submit("broker", call)
        if not future.done.wait(CALL_SECONDS):
            self._left_behind.append(future)
            raise TimeoutError(f"no answer in {CALL_SECONDS:g} s")
        return future.result()
