"""The stored form of a job's definition. A key may be added. None may be renamed, or change its default."""

from enum import StrEnum
from functools import lru_cache
from typing import Any

from ..db.codec import TEXT, Codec, Damaged, Key
from ..schedules import load_schedule
from .definition import Definition
from .options import FIELD_OPTIONS

_OWN_KEYS = {
    "task": Key("task", TEXT),
    "schedule": Key("schedule", TEXT),
    "timezone": Key("timezone", TEXT),
    "taskId": Key("task_id", TEXT, None),
}
_OPTION_KEYS = {
    # A policy that is null could stop a job without a word, so that is damage.
    each.key: Key(each.field, each.kind.stored, each.default, nullable=not isinstance(each.default, StrEnum))
    for each in FIELD_OPTIONS.values()
}
DEFINITION = Codec(
    Definition,
    dict(
        sorted((_OWN_KEYS | _OPTION_KEYS).items(), key=lambda item: Definition._fields.index(item[1].field))
    ),
)


def read_definition(doc: Any) -> Definition:
    try:
        return _shared_definition(tuple(doc.items()))
    except (AttributeError, TypeError):  # It is no document, or holds a list, as labels are.
        return _checked_definition(doc)


@lru_cache(maxsize=4096)
def _shared_definition(items: tuple[tuple[str, Any], ...]) -> Definition:
    return _checked_definition(dict(items))


def _checked_definition(doc: Any) -> Definition:
    definition = DEFINITION.read(doc)
    check_schedule(definition.schedule, definition.timezone)
    return definition


def check_schedule(schedule: str, timezone: str) -> None:
    """An unknown schedule or zone fails here, for this row alone, and not when a node plans."""
    for key, zone in (("schedule", "UTC"), ("timezone", timezone)):
        try:
            load_schedule(schedule, zone)
        except ValueError as error:
            raise Damaged(f"is invalid: {error}", key) from None
