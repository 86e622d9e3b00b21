"""What is wrong with the cluster as a whole, in sentences for status and health."""

from collections import defaultdict
from collections.abc import Sequence

from ..db.connection import Connection
from ..nodes.heartbeat import NodeHeartbeat
from ..nodes.registry import Nodes
from ..nodes.schedule_hashes import ScheduleHashes
from ..runs.workers import Workers
from ..schedules import format_duration
from ..timing import MINUTE_MS, NO_MAJORITY_MS
from .alerts.outbox import Outbox
from .clock_steps import ClockSteps
from .snapshot import ClusterSnapshot

_JOBS_NAMED = 5
_UNDELIVERED_MS = 2 * MINUTE_MS


class Cluster:
    def __init__(self, db: Connection) -> None:
        self._db = db

    def obstacles(self, snapshot: ClusterSnapshot, nodes: Sequence[NodeHeartbeat]) -> list[str]:
        """Why these live nodes cannot claim or send."""
        found = [node.problem_sentence for node in nodes if node.problem]
        if nodes and self._lacks_majority(snapshot):
            found.append(
                "MongoDB's primary cannot reach a majority of its replica set, so no node can claim a tick. "
                "Bring the missing members back."
            )
        return found

    def clock_step(self) -> list[str]:
        if not (step_ms := ClockSteps(self._db).stepped_back_ms()):
            return []
        return [
            f"MongoDB's clock has stepped back by {format_duration(round(step_ms, -3))}: ticks wait for it."
        ]

    def warnings(self, snapshot: ClusterSnapshot) -> list[str]:
        """Those that take more than the list of nodes to find."""
        found = [
            *self.obstacles(snapshot, snapshot.nodes),
            *self.clock_step(),
            *self._disagreements(snapshot.nodes),
        ]
        is_unguarded = snapshot.nodes and not any(node.guarded for node in snapshot.nodes)
        if is_unguarded and Workers(self._db).coverage().live:
            found.append("Workers call install(app), and no node does. Call it in beat's app too.")
        if Outbox(self._db).has_undelivered(snapshot.now - _UNDELIVERED_MS):
            found.append(
                "Alerts are not reaching a receiver. Try it with: celery -A proj mongobeat test-alert"
            )
        return found

    def _lacks_majority(self, snapshot: ClusterSnapshot) -> bool:
        """Such a primary still shows what the nodes announce. Only a majority read shows what counts."""
        seen = Nodes(self._db).durably_seen()
        lags = (node.seen - seen.get(node.id, node.started) for node in snapshot.nodes)
        return min(lags, default=0) > NO_MAJORITY_MS

    def _disagreements(self, nodes: Sequence[NodeHeartbeat]) -> list[str]:
        by_schedule_hash: dict[str, list[str]] = defaultdict(list)
        for node in nodes:
            by_schedule_hash[node.schedule_hash].append(
                node.id + (f" (deploy {node.deploy})" if node.deploy else "")
            )
        if len(by_schedule_hash) < 2:
            return []
        schedule_hashes = ScheduleHashes(self._db).read(by_schedule_hash)
        # Jobs on which the same nodes disagree in the same way share a warning.
        jobs_by_sides: dict[str, list[str]] = defaultdict(list)
        for name in sorted({name for jobs in schedule_hashes.values() for name in jobs}):
            sides: dict[str | None, list[str]] = defaultdict(list)
            for schedule_hash, ids in by_schedule_hash.items():
                if schedule_hash in schedule_hashes:
                    sides[schedule_hashes[schedule_hash].get(name)] += ids
            if len(sides) > 1:
                jobs_by_sides[_sides(sides)].append(name)
        step = (
            "The highest mongobeat_deploy wins, then the newest definition. "
            "After a deploy, stop the old nodes."
        )
        found = [
            f"Live nodes disagree on {_jobs(names)}: {text}. {step}" for text, names in jobs_by_sides.items()
        ]
        if len(schedule_hashes) < len(by_schedule_hash):
            groups = " against ".join(", ".join(ids) for ids in by_schedule_hash.values())
            found.append(f"Live nodes disagree on the jobs in beat_schedule: {groups}. {step}")
        return found


def _sides(sides: dict[str | None, list[str]]) -> str:
    text = " against ".join(", ".join(ids) for digest, ids in sides.items() if digest)
    if None not in sides:
        return text
    return f"{'declared by ' if len(sides) == 2 else ''}{text}, and not by {', '.join(sides[None])}"


def _jobs(names: Sequence[str]) -> str:
    more = f" and {len(names) - _JOBS_NAMED:,} more" if len(names) > _JOBS_NAMED else ""
    return f"job{'s' if len(names) > 1 else ''} {', '.join(map(repr, names[:_JOBS_NAMED]))}{more}"
