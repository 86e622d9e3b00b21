"""The maintenance task that lifts pauses whose `until` has come."""

from collections.abc import Sequence

from ..log import fields, logger
from ..store import Store
from ..ticks.claims import Swap
from .pauses import lift_ended

_ROWS_PER_STEP = 500
_MAX_FOUND = 10_000  # More than a step takes, since damaged rows stay at the head of the index.


def has_ended_pauses(store: Store, now: int) -> bool:
    return bool(store.controls.with_ended_pauses(now, 1))


def lift_ended_pauses(store: Store, node: str, now: int) -> bool:
    """Returns whether there are more. A row that changes meanwhile is found again."""
    names = store.controls.with_ended_pauses(now, _MAX_FOUND)
    for start in range(0, len(names), _ROWS_PER_STEP):
        if _lift(store, names[start : start + _ROWS_PER_STEP], node, now):
            return start + _ROWS_PER_STEP < len(names)
    return False


def _lift(store: Store, names: Sequence[str], node: str, now: int) -> bool:
    rows = store.controls.named(names)
    pairs = [(row, lifted) for row in rows if (lifted := lift_ended(row, now)) != row]
    events = []
    for (old, new), outcome in zip(pairs, store.claims.swap(pairs, now), strict=True):
        if outcome is Swap.WON:
            logger.info("A pause of job %r has ended.", old.name, extra=fields(old.name, node=node))
            reasons = [each.reason for each in old.pauses if each.reason and each not in new.pauses]
            events.append((old.name, "resumed", ", ".join([*reasons, "the pause reached its end"])))
    if events:
        store.history.record_changes(events, now)
    return bool(events)
