"""What the dashboard and the metrics read."""

from functools import partial
from typing import Any

from ..client.base import connection_of
from ..client.client import Client
from ..client.health import Health
from ..client.reader import Reader
from ..nodes.namespace_records import default_timezone
from .census import census
from .paced import Paced
from .probe import Probe
from .queries import latest_failures
from .timeline import RANGES, timeline

_QUERY_SECONDS = 10
_MAX_AGE_SECONDS = 30
_MAX_NEWS_AGE_SECONDS = 2  # Of what tells of new trouble.


class Board:
    def __init__(self, app: Any, url: str | None, namespace: str | None) -> None:
        self.client = Client(app, url=url, namespace=namespace, timeout=_QUERY_SECONDS)
        self.db = db = connection_of(self.client)
        self.settings, self.reader, self.health = db.settings, Reader(db), Health(db)
        self.probe = Probe(self.reader.now).check
        self.counts = Paced(self.reader.counts, _MAX_AGE_SECONDS)
        self.census = Paced(partial(census, self.reader, self.health, self.counts), _MAX_NEWS_AGE_SECONDS)
        self.latest_failures = Paced(partial(latest_failures, db), _MAX_NEWS_AGE_SECONDS)
        self.timelines = {
            key: Paced(partial(self._timeline, key), _MAX_AGE_SECONDS) for key in (None, *RANGES)
        }

    def default_timezone(self) -> str:
        """For a new job that names none."""
        return default_timezone(self.db)

    def forget(self) -> None:
        """After a change, so that whoever made it sees it."""
        self.latest_failures.forget()
        self.counts.forget()
        for paced in (self.census, *self.timelines.values()):
            paced.forget()

    def _timeline(self, wanted: str | None) -> dict[str, Any]:
        troubled = [job["name"] for job in self.census.get()["troubled"]]
        return timeline(self.client, wanted, troubled, [each.entry for each in self.latest_failures.get()])
