"""Overrides of declared jobs, as functions from row to row. No I/O.

The row's definition is always the one in force, so nothing that plans or runs a job knows of overrides.
What the code declares is kept beside it, and each deploy applies the operator's values to that anew.
"""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from ..errors import InvalidJob
from ..jobs.checks import invalid
from ..jobs.definition import Definition
from ..jobs.overriding import applied, shown, values_of
from ..states import Source
from ..ticks.rows import Override, Row
from ..ticks.spans import FOREVER, span_of
from .definitions import check_storable, redefine
from .requests import ticks_of

_OF_THE_CODE = ("task", "args", "kwargs", "options")


def override(
    row: Row,
    changes: Mapping[str, Any],
    now: int,
    *,
    reason: str | None = None,
    by: str | None = None,
    until: int | None = None,
) -> Row:
    """Add to the job's override. What is not given stays as it is, its reason and its end included."""
    if row.source != Source.DECLARED:
        raise InvalidJob(f"job {row.name!r} is stored, so it needs no override: change it with update")
    for key in (key for key in _OF_THE_CODE if key in changes):
        raise invalid(
            row.name, key, "an override holds the schedule and job options: change this in the code"
        )
    row = lift_ended(row, now)
    declared, old = row.declared_definition, row.override
    if declared is None or _entry_error(row):
        raise InvalidJob(f"{row.error or f'job {row.name!r} has no definition'}; mend its entry first")
    if old is None and not changes:
        raise InvalidJob("name what to override, such as the schedule", field="schedule")
    old = old or Override("{}", declared, "{}", now)
    values = json.loads(old.values)
    definition = applied(row.name, declared, values, changes)
    if "schedule" in changes:
        check_storable(row.name, definition)
    new = Override(
        values=json.dumps(values_of(definition, {*values, *changes})),
        declared=declared,
        originals=json.dumps(json.loads(old.originals) | values_of(declared, changes), sort_keys=True),
        at=now,
        reason=reason or old.reason,
        by=by,
        until=until or old.until,
    )
    if new._replace(at=old.at, by=old.by) == old:
        return row
    return redefine(row._replace(override=new), definition, now)._replace(wake_at=now)


def revert(row: Row, now: int) -> Row:
    """The code's schedule starts from now, as after a deploy."""
    if row.override is None:
        return row
    reverted = redefine(row._replace(override=None), row.override.declared, now)
    # The nodes' own timers are set for the other schedule, so the index must bring them the row.
    return reverted._replace(error=_entry_error(row), wake_at=now)


def lift_ended(row: Row, now: int) -> Row:
    """However late that happens, the ticks from `until` on are those of the code's schedule."""
    if row.override is None or row.override.until is None or row.override.until > now:
        return row
    return revert(row, max(row.override.until - 1, row.watermark))


def coming_ticks(row: Row, after: int) -> Iterator[tuple[int, Definition]]:
    """Each tick after that time, with its definition. From an override's end on, that is the code's."""
    parts = [(row, after, FOREVER)]
    if row.override and (until := row.override.until):
        parts = [(row, after, until - 1), (lift_ended(row, until), max(after, until - 1), FOREVER)]
    for part, start, end in parts:
        if part.definition is not None:
            span = span_of(part.definition, part.anchor, start, end)
            yield from ((tick, part.definition) for tick in ticks_of([span]))


def changed_in_code(override: Override) -> tuple[str, ...]:
    """The overridden values for which the code now says something else than when they were set."""
    originals = json.loads(override.originals)
    return tuple(
        key for key, value in values_of(override.declared, originals).items() if value != originals[key]
    )


def describe(row: Row) -> str:
    """For history: each value beside that of the code."""
    assert row.override is not None
    assert row.definition is not None
    keys = json.loads(row.override.values)
    return beside(shown(row.definition, keys), shown(row.override.declared, keys))


def beside(values: Mapping[str, Any], declared: Mapping[str, Any]) -> str:
    return ", ".join(
        f"{key} {_text(value)} (the code has {_text(declared[key])})" for key, value in values.items()
    )


def _text(value: object) -> str:
    if isinstance(value, dict):
        value = [f"{key}={each}" for key, each in value.items()]
    return "the default" if value is None else " ".join(value) if isinstance(value, list) else str(value)


def _entry_error(row: Row) -> str | None:
    """What is wrong with the job's entry in the code, and not with its override."""
    return None if row.override and row.error == row.override.misfit else row.error
