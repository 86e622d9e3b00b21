"""All that the dashboard's headline rests on, from one reading."""

from ..client.health import Health
from ..client.reader import Reader
from ..client.reporting import node_info
from ..client.status import cluster_warnings, to_json
from .documents import job_json
from .inputs import Json

MAX_TROUBLED = 10
#: Counting by state looks at every job, so the dashboard does without when there are more.
MAX_COUNTED_BY_STATE = 5000
_MAX_COMPARED = 200


def census(reader: Reader, health: Health) -> Json:
    snapshot, cluster = reader.snapshot(), reader.cluster
    nodes = snapshot.nodes
    obstacles = cluster.obstacles(snapshot, nodes)
    troubled = list(reader.jobs(limit=_MAX_COMPARED, troubled=True))
    troubled.sort(key=lambda job: -job.trouble_since.timestamp() if job.trouble_since else 0)
    warnings = cluster_warnings(list(map(node_info, nodes))) if nodes else []
    return {
        "isHealthy": not health.of_cluster(failing=True).problems,
        "liveNodes": len(nodes),
        "canSend": not obstacles or any(not cluster.obstacles(snapshot, [node]) for node in nodes),
        "problems": obstacles + cluster.clock_step(),
        "warnings": cluster.warnings(snapshot) + warnings,
        "counts": None if reader.has_more_rows_than(MAX_COUNTED_BY_STATE) else reader.counts(),
        "mostCounted": MAX_COUNTED_BY_STATE,
        "pools": list(map(to_json, reader.pools())),
        "troubleCounts": reader.trouble_counts(),
        "troubled": list(map(job_json, troubled[:MAX_TROUBLED])),
        "hasMore": len(troubled) > MAX_TROUBLED,
    }
