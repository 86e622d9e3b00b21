"""The values of an override: how they are written down, and what they make of a declared definition."""

from collections.abc import Iterable, Mapping
from typing import Any

from ..schedules import load_schedule
from .definition import Definition
from .revising import revise, written_options


def values_of(definition: Definition, keys: Iterable[str]) -> dict[str, Any]:
    """As JSON values that mean the same later, as "now" would not. None is an option's default."""
    written = {"schedule": definition.base_schedule.spec, "timezone": definition.timezone}
    every = written | written_options(definition)
    return {key: every.get(key) for key in sorted(keys)}


def applied(
    name: str, declared: Definition, values: Mapping[str, Any], changes: Mapping[str, Any] | None = None
) -> Definition:
    """`values` are from `values_of`. `changes`, which win over them, are as a user gave them."""
    if "schedule" in values:  # Only its stored form is used, so the zone does not matter.
        values = {**values, "schedule": load_schedule(values["schedule"], "UTC")}
    return revise(name, declared, {**values, **(changes or {})}, declared.timezone)[0]


def shown(definition: Definition, keys: Iterable[str]) -> dict[str, Any]:
    """Like `values_of`, with the schedule as status shows it."""
    values = values_of(definition, keys)
    return values | {"schedule": definition.schedule_text} if "schedule" in values else values
