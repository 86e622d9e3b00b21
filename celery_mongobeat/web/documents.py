"""The client's results as JSON. `viewers.py` takes out what only an admin may see."""

import re
from dataclasses import replace

from ..client.reports import JobInfo, NodeInfo
from ..client.status import to_json
from .inputs import Json

_ARGUMENTS = ("args", "kwargs", "options")
_JOB_FIELDS = [name for name in JobInfo.__dataclass_fields__ if name not in _ARGUMENTS]


def job_json(job: JobInfo) -> Json:
    """All but the arguments, which may hold secrets."""
    return to_json(job, _JOB_FIELDS)


def node_json(node: NodeInfo) -> Json:
    # Kombu writes a masked password whether or not there is one.
    return to_json(replace(node, broker=re.sub(r"://[^/@]*:\*\*@", "://", node.broker)))
