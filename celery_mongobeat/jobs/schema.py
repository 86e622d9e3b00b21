"""The stored form of a job's definition. A key may be added. None may be renamed, or change its default."""

from functools import lru_cache
from typing import Any

from ..db.codec import NUMBER, TEXT, TIME, Codec, Damaged, Key, one_of
from ..schedules import load_schedule
from ..states import Catchup, Overlap
from .definition import Definition

DEFINITION = Codec(
    Definition,
    {
        "task": Key("task", TEXT),
        "schedule": Key("schedule", TEXT),
        "timezone": Key("timezone", TEXT),
        "overlap": Key("overlap", one_of(Overlap), Overlap.ALLOW, nullable=False),
        "lease": Key("lease_ms", TIME, None),
        "maxHold": Key("max_hold_ms", TIME, None),
        "catchup": Key("catchup", one_of(Catchup), Catchup.LATEST, nullable=False),
        "deadline": Key("deadline_ms", TIME, None),
        "jitter": Key("jitter_ms", TIME, 0),
        "startAt": Key("start_at", TIME, None),
        "endAt": Key("end_at", TIME, None),
        "taskId": Key("task_id", TEXT, None),
        "description": Key("description", TEXT, None),
        "maxRuns": Key("max_runs", NUMBER, None),
        "removeAfter": Key("remove_after_ms", TIME, None),
        "stallAfter": Key("stall_after_ms", TIME, None),
        "alertAfter": Key("alert_after", NUMBER, 1),
        "pauseAfter": Key("pause_after_failures", NUMBER, None),
    },
)


def read_definition(doc: Any) -> Definition:
    try:
        return _shared_definition(tuple(doc.items()))
    except (AttributeError, TypeError):  # It is no document, or holds a list. The table names the damage.
        return DEFINITION.read(doc)


@lru_cache(maxsize=4096)
def _shared_definition(items: tuple[tuple[str, Any], ...]) -> Definition:
    definition = DEFINITION.read(dict(items))
    check_schedule(definition.schedule, definition.timezone)
    return definition


def check_schedule(schedule: str, timezone: str) -> None:
    """An unknown schedule or zone fails here, for this row alone, and not when a node plans."""
    for key, zone in (("schedule", "UTC"), ("timezone", timezone)):
        try:
            load_schedule(schedule, zone)
        except ValueError as error:
            raise Damaged(f"is invalid: {error}", key) from None
