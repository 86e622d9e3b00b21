"""Knows whether this node can claim and send, and tells the log and status when that changes."""

from ..db.errors import KnownRefusals, StoreRefuses
from ..errors import StoreUnavailable
from ..log import fields, logger
from ..runtime import Runtime
from ..text import printable
from ..timing import SECOND_MS
from .membership import Membership
from .pacing import Every
from .publish import Publisher
from .user_code.executor import MAX_ABANDONED_CALLS, Executor

#: Often enough to stand in for the heartbeats that RabbitMQ expects.
_IDLE_PROBE_MS = 8 * SECOND_MS
#: A turn that works proves little, since it may not have made the request that MongoDB refuses.
_REFUSAL_OVER_SECONDS = 10.0


class _Outage:
    """Logs an outage once, and its end once."""

    def __init__(self, server: str, node: str, runtime: Runtime) -> None:
        self._server, self._extra, self._runtime = server, fields(node=node), runtime
        self._since = 0.0
        self.cause: str | None = None

    def begin(self, cause: str, until: str = "it is back") -> None:
        if self.cause is None:
            self._since, self.cause = self._runtime.uptime(), cause
            logger.error(
                "%s. No tick is sent until %s.",
                printable(cause).removesuffix("."),
                until,
                extra=self._extra,
            )

    def end(self) -> None:
        if self.cause is not None:
            seconds, self.cause = self._runtime.uptime() - self._since, None
            logger.warning("%s is back after %.1f s.", self._server, seconds, extra=self._extra)


class _Refusal:
    """Logs each thing that MongoDB refuses once, and the end once it has refused nothing for a while."""

    def __init__(self, node: str, runtime: Runtime) -> None:
        self._extra, self._runtime = fields(node=node), runtime
        self._known, self._last_met = KnownRefusals(runtime), 0.0
        self.cause: str | None = None

    def note(self, error: StoreRefuses) -> None:
        self.cause, self._last_met = self.cause or str(error), self._runtime.uptime()
        if self._known.is_news(error):
            self.cause = str(error)
            cause = printable(self.cause).removesuffix(".")
            logger.error("%s. No tick is sent until that is mended.", cause, extra=self._extra)

    def end_if_over(self) -> None:
        if self.cause is not None and self._runtime.uptime() - self._last_met > _REFUSAL_OVER_SECONDS:
            self.cause, self._known = None, KnownRefusals(self._runtime)
            logger.warning("MongoDB no longer refuses this node's requests.", extra=self._extra)


class Outages:
    def __init__(
        self, publisher: Publisher, membership: Membership, executor: Executor, runtime: Runtime
    ) -> None:
        self._publisher, self._membership, self._executor = publisher, membership, executor
        self._of_app = _Outage("The app's code", membership.id, runtime)
        self._of_mongo = _Outage("MongoDB", membership.id, runtime)
        self._of_broker = _Outage("The broker", membership.id, runtime)
        self._refusal = _Refusal(membership.id, runtime)
        self._probe = Every(runtime, _IDLE_PROBE_MS)
        membership.delivery = publisher.delivery
        if publisher.caveat:
            logger.warning("%s", publisher.caveat, extra=fields(node=membership.id))

    @property
    def is_mongo_away(self) -> bool:
        return self._of_mongo.cause is not None

    def can_send(self, *, has_work: bool) -> bool:
        """Asking the broker before a claim keeps most failures away from a publish."""
        publisher = self._publisher
        is_ready = publisher.ready() if has_work or publisher.problem or self._probe.is_due() else True
        if is_ready:
            self._of_broker.end()
        elif publisher.problem:
            self._of_broker.begin(publisher.problem)
        if self._executor.is_full:
            self._of_app.begin(f"The app's code hangs in {MAX_ABANDONED_CALLS} jobs", "some of it returns")
        else:
            self._of_app.end()
        log = self._membership.outage_log
        log.note("the broker", self._of_broker.cause and "was unavailable")
        log.note("the app's code", self._of_app.cause and "hung")
        self._show()
        return is_ready and self._of_app.cause is None

    def mongo_failed(self, error: StoreUnavailable) -> None:
        if isinstance(error, StoreRefuses):
            self._of_mongo.end()  # It has answered.
            self._refusal.note(error)
        else:
            self._of_mongo.begin(str(error))
        failure = "was unavailable" if self.is_mongo_away else "refused the node's requests"
        self._membership.outage_log.note("MongoDB", failure)
        self._membership.lost_touch()
        self._show()

    def mongo_worked(self) -> None:
        self._of_mongo.end()
        self._refusal.end_if_over()
        self._membership.outage_log.note("MongoDB", None)
        self._show()

    def _show(self) -> None:
        causes = (self._of_broker, self._of_app, self._of_mongo, self._refusal)
        self._membership.delivery = self._publisher.delivery
        self._membership.problem = next((each.cause for each in causes if each.cause), None)
