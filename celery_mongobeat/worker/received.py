"""A message that has reached a worker, as the guard and `lease()` need to know it."""

import uuid
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from celery.exceptions import SoftTimeLimitExceeded

from ..jobs.secrets import SecretArguments
from ..log import fields, logger
from ..runs.records import Attempt
from ..runtime import Runtime
from ..states import Trigger
from ..text import describe, printable
from ..ticks.headers import TickHeaders
from ..timing import VISIBILITY_TIMEOUT_MS, start_mark_ms

_LONGEST_PUT_OFF_SECONDS = 30
_ATTEMPTS_KEPT = 100
_BROKER_PAUSE_SECONDS = 1.0


@dataclass(frozen=True)
class ReceivedMessage:
    headers: TickHeaders | None  # None if mongobeat did not send the message.
    task_id: str
    worker_name: str
    #: Publishes the message again: given the next message's `earlier`, and a countdown in seconds.
    publish_again: Callable[[Sequence[str], float], None]
    retries: int = 0
    acks_late: bool = False
    #: The attempts of this message that gave up and put it off.
    earlier: Sequence[str] = ()
    time_limits_seconds: Sequence[float] = ()
    visibility_timeout_ms: int = VISIBILITY_TIMEOUT_MS
    #: Starts the id of each attempt of the guard, so that the worker's main process can tell them.
    id: str = ""
    #: For a broadcast: this one of its recipients, each of which has a run of its own.
    recipient: str | None = None
    is_eager: bool = False
    task_name: str = ""
    secrets: SecretArguments = field(default_factory=SecretArguments)

    def attempt(self, runtime: Runtime, job_name: str, run_id: str) -> Attempt:
        return Attempt(
            id=self.id + runtime.random_id(),
            job_name=job_name,
            run_id=run_id,
            tick=self.headers.tick if self.headers else None,
            trigger=self.headers.trigger if self.headers else Trigger.MANUAL,
            task_id=self.task_id,
            retries=self.retries,
            worker=self.worker_name,
            acks_late=self.acks_late,
            mark_kept_ms=start_mark_ms(self.visibility_timeout_ms, acks_late=self.acks_late),
            pool=self.headers.pool if self.headers and self.headers.job_name == job_name else None,
            request=self.headers.request if self.headers else "",
        )

    def put_off(
        self, runtime: Runtime, job_name: str, earlier: Sequence[str], at_least_seconds: float = 0
    ) -> bool:
        """Publish the message again for later, without using up a retry. If that fails, pause and say so.

        It names the attempts that gave up, so that it may take over a mark or a lease that one of them wrote
        without hearing back. A copy of the message cannot: the first to start writes an id of its own.
        """
        kept = earlier if len(earlier) <= _ATTEMPTS_KEPT else [*earlier[:10], *earlier[10 - _ATTEMPTS_KEPT :]]
        countdown = max(put_off_seconds(len(kept)), min(at_least_seconds, _LONGEST_PUT_OFF_SECONDS))
        try:
            self.publish_again(kept, countdown)
        except Exception as error:  # The message may be acknowledged, so the caller must not let go of it.
            cause = printable(describe(error, self.secrets.hide))
            logger.warning("Cannot put off a run of %r: %s", job_name, cause, extra=fields(job_name))
            with suppress(SoftTimeLimitExceeded):
                runtime.sleep(_BROKER_PAUSE_SECONDS)
            return False
        return True


def put_off_seconds(attempts: int) -> float:
    return min(1.5 ** (min(attempts, _ATTEMPTS_KEPT) - 1), _LONGEST_PUT_OFF_SECONDS)


def derived_run_id(*parts: str) -> str:
    """The same for the same parts, and so through a task's retries and redeliveries."""
    return str(uuid.uuid5(uuid.NAMESPACE_OID, ":".join(parts)))
