"""This node's heartbeat, and what it knows of the others."""

from collections.abc import Mapping, Sequence

from ..db.connection import Connection
from ..jobs.declared import Declared
from ..log import fields, logger
from ..nodes.heartbeat import BrokerMatch, NodeHeartbeat
from ..nodes.namespace import NamespaceRecord
from ..nodes.registry import Nodes
from ..pools.sizes import sizes_in_force
from ..schedules import format_duration
from ..states import Source
from ..text import bounded, printable
from ..ticks.rows import Row
from ..timing import (
    ABANDONED_MS,
    ANNOUNCE_MS,
    HUNG_JOB_AVOIDED_MS,
    MINUTE_MS,
    SECOND_MS,
    SETTLING_MS,
    SILENCE_MS,
)
from ..version import __version__
from . import unnamed
from .clock import ServerClock
from .deploys.brokers import nodes_ahead
from .deploys.namespace_keeper import FirstStart, NamespaceKeeper
from .deploys.naming import name_jobs
from .deploys.own_jobs import OwnJobs, spell_calls
from .deploys.releases import Releases
from .guarded_workers import GuardedWorkers
from .outage_log import OutageLog
from .publish import Publisher
from .user_code.calls import UserCode

_ABOUT_UNNAMED_JOBS = " "  # In place of a job's name, which is never blank.
_ABOUT_WORKERS = "  "
_MAX_WARNINGS = 20
_MAX_WARNINGS_KEPT = 10_000
_WARNING_LASTS_MS = 10 * MINUTE_MS


class Membership:
    """Only the loop's thread changes it, but for `damaged_jobs`. Others read `id`, `clock` and `declared`."""

    def __init__(
        self, db: Connection, user_code: UserCode, publisher: Publisher, first_start: FirstStart | None = None
    ) -> None:
        self._db, self._runtime, self._user_code = db, db.runtime, user_code
        host, process = db.runtime.process()
        self.id = user_code.message_builder.node = f"{host}:{process}:{db.runtime.random_id()[:4]}"
        self.clock = ServerClock(db.runtime)
        self.own = OwnJobs({}, {}, NamespaceRecord(""), 0)
        self.releases = Releases([], 0)
        self.stands_by = False  # Nodes on the namespace's broker do all the work, and this one has another.
        self.back_at = 0  # Since when this node has been there for its jobs without a break.
        self.unfinished_moves: set[str] = set()  # Housekeeping takes them from here.
        self.definitions_written = 0
        self.problem: str | None = None  # Why this node can claim or send nothing.
        self.outage_log = OutageLog(db.runtime)
        self.delivery: str | None = None  # What a tick gets on its broker without the guard.
        self.live: list[NodeHeartbeat] = []  # Without the other nodes that stand by.
        self.workers = GuardedWorkers(db, user_code)
        self.pool_sizes = db.settings.pools
        self.damaged_jobs: set[str] = set()  # The monitor takes them from here.
        #: The custom schedules that were asked since a node last came or went. Its code may have differed.
        self.asked_since_change: set[str] = set()
        self._born = self._uptime_ms()
        self._me = NodeHeartbeat(
            id=self.id,
            host=host,
            started=0,
            seen=0,
            skew_ms=0,
            version=__version__,
            app=user_code.app_name,
            broker=publisher.identity,
            schedule_hash="",
            definitions_written=0,
            guarded=user_code.guarded,
            lease_ms=db.settings.lease_ms,
            warnings=(),
            deploy=db.settings.deploy,
        )
        self._namespace = NamespaceKeeper(db, publisher, user_code.app_name, first_start)
        self._entries: Mapping[str, Declared] = {}
        self._calls: list[str] = []
        self._has_new_entries = False
        self._on_record: Sequence[NodeHeartbeat] = ()
        self._announced: float | None = None
        self._in_touch_since: float | None = None
        self._hung_elsewhere: frozenset[str] = frozenset()
        self._warnings: dict[str, tuple[float, str]] = {}

    @property
    def declared(self) -> Mapping[str, Declared]:
        """This node's entries, by the names of the rows on which it serves them, or has."""
        return self.own.served

    @property
    def schedule_hash(self) -> str:
        return self.own.schedule_hash

    @property
    def presumes_gone(self) -> bool:
        """Whether a silent definer counts as gone. A node that was just deployed need not wait for that."""
        highest = self.releases.highest
        is_highest = highest is not None and highest.schedule_hash == self.schedule_hash
        return self.trusts_silence or (is_highest and self._uptime_ms() - self._born < SILENCE_MS)

    @property
    def may_have_0_1_0(self) -> bool:
        """Whether a node of that release is live, or may be on its way back from an outage."""
        is_on_record = any(node.is_of_0_1_0 for node in self._on_record)
        return self.releases.has_0_1_0 or (is_on_record and not self.trusts_silence)

    @property
    def has_unchecked_jobs(self) -> bool:
        return self._namespace.record.unchecked_after is not None

    @property
    def is_on_recorded_broker(self) -> bool:
        return self._namespace.match is not BrokerMatch.NONE

    @property
    def trusts_silence(self) -> bool:
        """False just after an outage. The other nodes were cut off as well, and would look dead."""
        return self._is_in_touch_for(SETTLING_MS)

    def has_sender(self, row: Row) -> bool:
        """Whether some node can send this job, or may be on its way back from an outage."""
        if not self._is_in_touch_for(ABANDONED_MS):
            return True
        if row.source == Source.STORED:
            return self.awaits_code_of(row.name) or any(node.guarded for node in self.live)
        return not row.error and any(node.schedule_hash == row.schedule_hash for node in self.live)

    def awaits_code_of(self, job: str) -> bool:
        """Whether the job's code has not returned, here or on another node."""
        return job in self._hung_elsewhere or self._user_code.executor.has_abandoned_call(job)

    def lost_touch(self) -> None:
        self._announced = self._in_touch_since = None

    def declare(self, jobs: Mapping[str, Declared]) -> None:
        """The next heartbeat names them, since that takes MongoDB."""
        self._entries, self._calls = jobs, spell_calls(jobs)
        self._has_new_entries, self._announced = True, None
        self.asked_since_change.clear()

    def join(self) -> bool:
        """Whether this node is one of the namespace. Raises `ConfigError` if it must not become one."""
        return self._namespace.has_joined or self._namespace.join()

    def keep_up(self) -> None:
        """Every few seconds: read the server's clock, say that this node is live, and see who else is."""
        hung = self._hung_jobs()
        me = self._me
        has_news = (hung, self.problem, self.stands_by) != (me.hung_jobs, me.problem, me.stands_by)
        if self._announced is not None and self._uptime_ms() - self._announced < ANNOUNCE_MS and not has_news:
            return
        if step_ms := self.clock.sync(self._db.now):
            self.warn(None, f"MongoDB's clock stepped back by {format_duration(step_ms)}: ticks wait for it")
        self._keep_namespace()
        now, uptime_ms = self.clock.now(), self._uptime_ms()
        self._warnings = {k: w for k, w in self._warnings.items() if uptime_ms - w[0] < _WARNING_LASTS_MS}
        me = self._me._replace(
            started=self._me.started or now - int(uptime_ms - self._born),
            seen=now,
            skew_ms=self.clock.skew_ms(),
            schedule_hash=self.schedule_hash,
            definitions_written=self.definitions_written,
            problem=self.problem,
            delivery=self.delivery,
            problem_since=(me.problem_since or now) if self.problem else 0,
            hung_jobs=hung,
            release=self.own.release,
            broker_match=int(self._namespace.match),
            stands_by=self.stands_by,
            missing_indexes=self._db.indexes.missing,
        )
        problem = [me.problem_sentence] if self.problem else []
        warnings = (*problem, *me.concerns, *(text for _, text in self._warnings.values()))
        self._me = me._replace(warnings=warnings[:_MAX_WARNINGS])
        Nodes(self._db).announce(self._me)
        self.refresh()
        if warning := unnamed.disagreement(self._me.unnamed, self.live):
            self.warn(_ABOUT_UNNAMED_JOBS, warning)
        else:
            self.unwarn(_ABOUT_UNNAMED_JOBS)
        self.workers.refresh()
        if warning := self.workers.disagreement():
            self.warn(_ABOUT_WORKERS, warning)
        else:
            self.unwarn(_ABOUT_WORKERS)
        if self._has_been_silent():
            self._in_touch_since = None
        self._announced = self._uptime_ms()
        if self._in_touch_since is None:
            self._in_touch_since, self.back_at = self._announced, now
        self._review_standby()

    def refresh(self) -> None:
        self._on_record, now = Nodes(self._db).on_record(), self.clock.now()
        live = [node for node in self._on_record if node.is_live(now)]
        before, self.live = self.live, [node for node in live if node.id == self.id or not node.stands_by]
        self.releases = Releases(live, now)
        self.pool_sizes = sizes_in_force(self.live)
        self._hung_elsewhere = frozenset(
            job for node in self.live if node.id != self.id for job in node.hung_jobs
        )
        if [node.id for node in before] != [node.id for node in self.live]:
            self.asked_since_change.clear()

    def signature(self) -> object:
        """Changes whenever a definition may have changed, or may have to."""
        others = [node for node in self.live if node.id != self.id]
        return (
            self.releases.signature(),
            self.stands_by,
            self.back_at,
            {n.id: n.definitions_written for n in others if n.definitions_written},
        )

    def warn(self, job: str | None, text: str) -> None:
        """Log a problem once, and show it in status while it lasts."""
        if (job or "") not in self._warnings:
            if len(self._warnings) >= _MAX_WARNINGS_KEPT:
                return
            logger.error("%s", printable(text), extra=fields(job, node=self.id))
        self._warnings[job or ""] = self._uptime_ms(), bounded(text)

    def warn_of_refusals(self, refusals: Mapping[str, str]) -> None:
        for job, reason in refusals.items():
            self.warn(job, f"job {job!r}: MongoDB refused the record of a tick: {reason}")

    def unwarn(self, job: str) -> None:
        self._warnings.pop(job, None)

    def _keep_namespace(self) -> None:
        namespace, highest, now = self._namespace, self.releases.highest, self.clock.now()
        live = [node for node in self._on_record if node.is_live(now)]
        namespace.keep_up(live, is_highest=highest is not None and highest.id == self.id)
        if self._has_new_entries or self.own.key != namespace.record.key:
            self.own = name_jobs(self._db, self._entries, self._calls, namespace.record, now)
            pools = namespace.record.dated(self._db.settings.pools, now)
            self._me = self._me._replace(unnamed=unnamed.digests(self.own.jobs), pools=pools)
            self._has_new_entries, self.back_at = False, now

    def _review_standby(self) -> None:
        namespace, is_settled, now = self._namespace, self.trusts_silence, self.clock.now()
        others = [node for node in self._on_record if node.id != self.id]
        ahead = nodes_ahead(namespace.match, namespace.record, others, now, is_settled=is_settled)
        if ahead and not self.stands_by:
            brokers = self._me.broker, ahead[-1].id, ahead[-1].broker
            logger.warning(
                "This node stands by. Its broker, %s, is not known to be that of node %s, %s.",
                *map(printable, brokers),
                extra=fields(node=self.id),
            )
        elif self.stands_by and not ahead:
            self.back_at = now
            logger.warning("This node no longer stands by.", extra=fields(node=self.id))
        self.stands_by = bool(ahead)
        namespace.note_role(is_working=is_settled and not ahead and self.problem is None)

    def _hung_jobs(self) -> tuple[str, ...]:
        since = (self._uptime_ms() - HUNG_JOB_AVOIDED_MS) / SECOND_MS
        abandoned_calls = self._user_code.executor.abandoned_calls
        return tuple(job for job, call in abandoned_calls.items() if call.began > since)

    def _has_been_silent(self) -> bool:
        """Whether this process was frozen, or MongoDB was, since the last announcement."""
        usual_ms = 2 * ANNOUNCE_MS + 10 * self.clock.round_trip_ms
        return self._announced is not None and self._uptime_ms() - self._announced > usual_ms

    def _is_in_touch_for(self, duration_ms: int) -> bool:
        since = self._in_touch_since
        return since is not None and self._uptime_ms() - since > duration_ms and not self._has_been_silent()

    def _uptime_ms(self) -> float:
        return self._runtime.uptime() * SECOND_MS
