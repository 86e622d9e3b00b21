"""All that the dashboard's headline rests on, from one reading."""

from ..client.health import Health
from ..client.reader import Reader
from ..client.reporting import node_info
from ..client.status import cluster_warnings, to_json
from .documents import job_json
from .inputs import Json
from .paced import Paced

MAX_TROUBLED = 10


def census(reader: Reader, health: Health, counts: Paced[dict[str, int]]) -> Json:
    snapshot, cluster, report = reader.snapshot(), reader.cluster, health.of_cluster(failing=True)
    nodes = snapshot.nodes
    troubled = reader.newest_troubled(MAX_TROUBLED + 1)
    return {
        "isHealthy": not report.problems,
        "liveNodes": len(nodes),
        "canSend": any(not cluster.obstacles(snapshot, [node]) for node in nodes),
        # That no node is live, the page says in its own words.
        "problems": report.cluster_problems if nodes else [],
        "warnings": cluster.warnings(snapshot)
        + (cluster_warnings(list(map(node_info, nodes))) if nodes else []),
        "counts": counts.get(),
        "pools": list(map(to_json, reader.pools())),
        "troubleCounts": reader.trouble_counts(),
        "troubled": list(map(job_json, troubled[:MAX_TROUBLED])),
        "hasMore": len(troubled) > MAX_TROUBLED,
    }
