"""Stores what a source gives, in batches, and says what became of each item."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ..client.admin import Admin
from ..client.arrivals import Arrival, StoredArrival
from ..client.writer import BULK
from ..errors import MongobeatError

_BATCH_BYTES = 4 * 1024 * 1024  # Of arguments, so that a batch of large jobs is written within the timeout.


class Item(NamedTuple):
    """One entry of a source. It is to be stored, or refused, or with None left out on purpose."""

    content: Arrival | MongobeatError | None
    place: str = ""  # Where it is in the source, if its name may not be enough to find it.
    remark: str = ""  # What the operator should know about it.


class Outcome(NamedTuple):
    kind: str  # created, updated, unchanged, left out or failed.
    item: Item
    message: str


def load(admin: Admin, items: Iterable[Item], *, dry_run: bool) -> Iterator[Outcome]:
    """In the source's order. One bad item never costs the others."""
    for batch in _batches(items):
        arrivals = [item.content for item in batch if isinstance(item.content, Arrival)]
        results = iter(admin.take(arrivals, dry_run=dry_run))
        for item in batch:
            result = next(results) if isinstance(item.content, Arrival) else item.content
            if isinstance(result, MongobeatError):
                yield Outcome("failed", item, f"{item.place}: {result}" if item.place else str(result))
            else:
                yield Outcome("updated" if result == "replaced" else result or "left out", item, item.remark)


def _batches(items: Iterable[Item]) -> Iterator[list[Item]]:
    batch: list[Item] = []
    size = 0
    for item in items:
        batch.append(item)
        size += len(item.content.job.call) if isinstance(item.content, StoredArrival) else 0
        if len(batch) >= BULK or size >= _BATCH_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch
