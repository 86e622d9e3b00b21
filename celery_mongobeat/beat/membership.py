"""This node's heartbeat, and what it knows of the others."""

from collections.abc import Mapping

from ..db.connection import Connection
from ..jobs.declared import Declared, schedule_hash_of
from ..log import fields, logger
from ..nodes.heartbeat import NodeHeartbeat, PoolSize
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
from .guarded_workers import GuardedWorkers
from .user_code.calls import UserCode

_ABOUT_UNNAMED_JOBS = " "  # In place of a job's name, which is never blank.
_ABOUT_WORKERS = "  "
_MAX_WARNINGS = 20
_MAX_WARNINGS_KEPT = 10_000
_WARNING_LASTS_MS = 10 * MINUTE_MS


class Membership:
    """Only the loop's thread changes it, but for `damaged_jobs`. Others read `id`, `clock` and `declared`."""

    def __init__(self, db: Connection, user_code: UserCode, broker: str) -> None:
        self._db, self._runtime, self._user_code = db, db.runtime, user_code
        host, process = db.runtime.process()
        self.id = user_code.message_builder.node = f"{host}:{process}:{db.runtime.random_id()[:4]}"
        self.clock = ServerClock(db.runtime)
        self.declared: Mapping[str, Declared] = {}
        self.schedule_hash = ""
        self.definitions_written = 0
        self.problem: str | None = None  # Why this node can claim or send nothing.
        self.delivery: str | None = None  # What a tick gets on its broker without the guard.
        self.live: list[NodeHeartbeat] = []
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
            broker=broker,
            schedule_hash="",
            definitions_written=0,
            guarded=user_code.guarded,
            lease_ms=db.settings.lease_ms,
            warnings=(),
            deploy=db.settings.deploy,
            pools=tuple(PoolSize(*each) for each in db.settings.pools.items()),
        )
        self._announced: float | None = None
        self._in_touch_since: float | None = None
        self._hung_elsewhere: frozenset[str] = frozenset()
        self._warnings: dict[str, tuple[float, str]] = {}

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
        self.declared, self.schedule_hash, self._announced = jobs, schedule_hash_of(jobs), None
        self._me = self._me._replace(unnamed=unnamed.digests(jobs))
        self.asked_since_change.clear()

    def keep_up(self) -> None:
        """Every few seconds: read the server's clock, say that this node is live, and see who else is."""
        hung = self._hung_jobs()
        has_news = (hung, self.problem) != (self._me.hung_jobs, self._me.problem)
        if self._announced is not None and self._uptime_ms() - self._announced < ANNOUNCE_MS and not has_news:
            return
        if step_ms := self.clock.sync(self._db.now):
            self.warn(None, f"MongoDB's clock stepped back by {format_duration(step_ms)}: ticks wait for it")
        now, uptime_ms = self.clock.now(), self._uptime_ms()
        self._warnings = {k: w for k, w in self._warnings.items() if uptime_ms - w[0] < _WARNING_LASTS_MS}
        problem = [self._me._replace(problem=self.problem).problem_sentence] if self.problem else []
        self._me = self._me._replace(
            started=self._me.started or now - int(uptime_ms - self._born),
            seen=now,
            skew_ms=self.clock.skew_ms(),
            schedule_hash=self.schedule_hash,
            definitions_written=self.definitions_written,
            warnings=(*problem, *(text for _, text in self._warnings.values()))[:_MAX_WARNINGS],
            problem=self.problem,
            delivery=self.delivery,
            hung_jobs=hung,
        )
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
        self._in_touch_since = self._in_touch_since or self._announced

    def refresh(self) -> None:
        before, self.live = self.live, Nodes(self._db).live(self.clock.now())
        self.pool_sizes = sizes_in_force(self.live)
        self._hung_elsewhere = frozenset(
            job for node in self.live if node.id != self.id for job in node.hung_jobs
        )
        if [node.id for node in before] != [node.id for node in self.live]:
            self.asked_since_change.clear()

    def outranks(self, schedule_hash: str | None) -> bool:
        """Whether this node may define a job that nodes with another schedule hash have defined."""
        order = self._schedule_hashes_by_rank()
        if self.schedule_hash not in order:
            return False
        if schedule_hash in order:
            return order.index(self.schedule_hash) < order.index(schedule_hash)
        # The definer is silent. Wait until that shows it to be gone, unless this node was just deployed.
        return self.trusts_silence or (
            order[0] == self.schedule_hash and self._uptime_ms() - self._born < SILENCE_MS
        )

    def signature(self) -> object:
        """Changes whenever a definition may have changed, or may have to."""
        others = [node for node in self.live if node.id != self.id]
        return self._schedule_hashes_by_rank(), {
            n.id: n.definitions_written for n in others if n.definitions_written
        }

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

    def _schedule_hashes_by_rank(self) -> list[str]:
        """The highest deploy first, and within it the node that started last."""
        ranked = sorted(self.live, key=lambda node: (node.deploy, node.started, node.id), reverse=True)
        return list(dict.fromkeys(node.schedule_hash for node in ranked))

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
