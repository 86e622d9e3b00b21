"""Whether all is well, for `health` and `GET /health`. Every read here is from an index."""

from typing import NamedTuple

from ..monitoring.summaries import Summary
from ..monitoring.trouble import hint, is_unknown_task
from ..monitoring.trouble_queries import MAX_COUNTED
from ..states import JobState, Trouble
from ..store import Store
from .reading import Reader, moment
from .reporting import Scene


class HealthReport(NamedTuple):
    problems: list[str]
    otherwise: str  # What to say if there are none.


class Health:
    def __init__(self, store: Store, reader: Reader) -> None:
        self._store, self._reader = store, reader

    def of_cluster(self, *, failing: bool = False) -> HealthReport:
        """With `failing`, any failing job counts, and not only one whose task the worker does not know."""
        scene, cluster, troubles = self._reader.scene(), self._reader.cluster, self._store.troubles
        problems = [] if scene.nodes else ["no node is live"]
        problems += cluster.obstacles(scene, scene.nodes) + cluster.clock_step()
        tallies = troubles.grave(moment(scene))
        if failing:
            tallies[Trouble.FAILING] = troubles.failing(moment(scene))
        for kind in reversed(Trouble):
            jobs, names = tallies[kind]
            summaries = sorted(self._store.listing.some(names, moment(scene)), key=lambda each: each.row.name)
            problems += [_problem(summary, scene) for summary in summaries if summary.trouble]
            if jobs > len(names):
                problems.append(
                    f"{'at least ' if jobs >= MAX_COUNTED else ''}{jobs:,} jobs in all are {kind}"
                )
        nodes = f"{len(scene.nodes):,} live node{'' if len(scene.nodes) == 1 else 's'}"
        kinds = f"{'failing, ' if failing else ''}stalled, overdue or invalid"
        return HealthReport(problems, f"{nodes}, and no job is {kinds}")

    def of_host(self, host: str) -> HealthReport:
        """One node that works is enough, since a host may still list the process that it replaced."""
        scene = self._reader.scene()
        nodes = [node for node in scene.nodes if node.host == host]
        obstacles = [self._reader.cluster.obstacles(scene, [node]) for node in nodes]
        return HealthReport(
            min(obstacles, key=len, default=[f"no node on {host} is live"]), f"a node on {host} is live"
        )

    def of_job(self, name: str, *, failing: bool = False) -> list[str]:
        scene = self._reader.scene()
        summary = self._store.listing.one(name, moment(scene))
        if summary is None:
            return []
        if summary.state == JobState.ORPHANED:
            return [f"job {name!r} is orphaned"]
        counts = summary.trouble != Trouble.FAILING or failing or is_unknown_task(summary.results)
        return [_problem(summary, scene)] if summary.trouble and counts else []


def _problem(summary: Summary, scene: Scene) -> str:
    if summary.trouble == Trouble.INVALID:
        return f"invalid {summary.row.error}"
    text = f"job {summary.row.name!r} is {summary.trouble}"
    return (
        text
        if summary.trouble == Trouble.OVERDUE
        else f"{text}. {hint(summary, has_nodes=bool(scene.nodes))}"
    )
