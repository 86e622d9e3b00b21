"""Stores what a source gives, in batches, and says what became of each item."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ..client.base import editor_of
from ..client.client import Client
from ..control.editor import batches
from ..control.imports import Arrival, StoredArrival
from ..control.stored_jobs import store_jobs
from ..errors import MongobeatError
from ..importers.entries import Item
from ..nodes.namespace_records import NamespaceRecords


class ImportResult(NamedTuple):
    kind: str  # created, updated, unchanged, left out or failed.
    item: Item
    message: str


def load(client: Client, items: Iterable[Item], *, dry_run: bool) -> Iterator[ImportResult]:
    """In the source's order. One bad item never costs the others."""
    is_noted = dry_run
    for batch in batches(items, _size):
        arrivals = [item.content for item in batch if isinstance(item.content, Arrival)]
        results = iter(
            store_jobs(editor_of(client), [(each.name, each.apply) for each in arrivals], dry_run=dry_run)
        )
        if arrivals and not is_noted:  # From now on, a node's first start looks at no other scheduler.
            NamespaceRecords(editor_of(client).db).update(lambda record: record._replace(is_used=True))
            is_noted = True
        for item in batch:
            result = next(results) if isinstance(item.content, Arrival) else item.content
            if isinstance(result, MongobeatError):
                yield ImportResult("failed", item, f"{item.place}: {result}" if item.place else str(result))
            else:
                yield ImportResult(
                    "updated" if result == "replaced" else result or "left out", item, item.remark
                )


def _size(item: Item) -> int:
    return len(item.content.job.arguments) if isinstance(item.content, StoredArrival) else 0
