"""Whether all is well, for `health` and `GET /health`. Every read here is from an index."""

from collections.abc import Sequence
from typing import NamedTuple

from ..db.connection import Connection
from ..monitoring.listing import Listing
from ..monitoring.pools import read_pools
from ..monitoring.snapshot import ClusterSnapshot
from ..monitoring.summaries import Summary
from ..monitoring.trouble import hint
from ..monitoring.trouble_queries import MAX_COUNTED, TroubleQueries
from ..states import JobState, Trouble
from .reader import Reader


class HealthReport(NamedTuple):
    problems: list[str]
    otherwise: str  # What to say if there are none.
    cluster_problems: Sequence[str] = ()  # Those of the problems that are not about single jobs.


class Health:
    def __init__(self, db: Connection) -> None:
        self._db, self._reader = db, Reader(db)

    def of_cluster(self, *, failing: bool = False) -> HealthReport:
        """With `failing`, any job in trouble counts, and not only one whose trouble is grave."""
        snapshot, cluster, troubles = self._reader.snapshot(), self._reader.cluster, TroubleQueries(self._db)
        problems = [] if snapshot.nodes else ["no node is live"]
        problems += cluster.obstacles(snapshot, snapshot.nodes) + cluster.clock_step()
        problems += dict.fromkeys(concern for node in snapshot.nodes for concern in node.concerns)
        stuck = (each for each in read_pools(self._db, snapshot) if each.stuck_because)
        problems += [f"pool {each.pool.name!r} is stalled. {each.stuck_because}" for each in stuck]
        of_cluster, tallies = tuple(problems), troubles.tallies(snapshot, only_grave=not failing)
        for kind in reversed(Trouble):
            jobs, names = tallies[kind]
            summaries = sorted(Listing(self._db).some(names, snapshot), key=lambda each: each.row.name)
            problems += [_problem(summary, snapshot) for summary in summaries if summary.trouble]
            if jobs > len(names):
                problems.append(
                    f"{'at least ' if jobs >= MAX_COUNTED else ''}{jobs:,} jobs in all {_are(kind)}"
                )
        nodes = f"{len(snapshot.nodes):,} live node{'' if len(snapshot.nodes) == 1 else 's'}"
        kinds = f"{'failing, ' if failing else ''}stalled, overdue or invalid"
        return HealthReport(problems, f"{nodes}, and no job is {kinds}", of_cluster)

    def of_host(self, host: str) -> HealthReport:
        """One node that works is enough, since a host may still list the process that it replaced."""
        snapshot = self._reader.snapshot()
        nodes = [node for node in snapshot.nodes if node.host == host]
        obstacles = [self._reader.cluster.obstacles(snapshot, [node]) for node in nodes]
        return HealthReport(
            min(obstacles, key=len, default=[f"no node on {host} is live"]), f"a node on {host} is live"
        )

    def of_job(self, name: str, *, failing: bool = False) -> list[str]:
        snapshot = self._reader.snapshot()
        summary = Listing(self._db).one(name, snapshot)
        if summary is None:
            return []
        if summary.state == JobState.ORPHANED:
            return [f"job {name!r} is orphaned"]
        counts = failing or summary.is_grave
        return [_problem(summary, snapshot)] if summary.trouble and counts else []


def _are(kind: Trouble) -> str:
    return "have missed a tick" if kind == Trouble.MISSED else f"are {kind}"


def _problem(summary: Summary, snapshot: ClusterSnapshot) -> str:
    if summary.trouble == Trouble.INVALID:
        return f"invalid {summary.row.error}"
    news = "has missed a tick" if summary.trouble == Trouble.MISSED else f"is {summary.trouble}"
    text = f"job {summary.row.name!r} {news}"
    return (
        text
        if summary.trouble == Trouble.OVERDUE
        else f"{text}. {hint(summary, has_nodes=bool(snapshot.nodes))}"
    )
