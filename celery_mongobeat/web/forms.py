"""A job as a person would type it, and the way back. In a form, a time is read in the form's zone."""

import json
import re
from collections.abc import Callable, Collection
from contextlib import suppress

from ..jobs.arguments import plain_call
from ..jobs.checks import checked
from ..jobs.option_kinds import TIME
from ..jobs.options import OPTIONS, Option
from ..jobs.revising import written_options
from ..schedules import from_ms, iso, parse_instant, parse_zone, zone
from ..ticks.rows import Row
from .inputs import Json

_TIMES = [option for option in OPTIONS if option.kind.metavar == TIME.metavar]
_LISTS = [option.name for option in OPTIONS if option.kind.is_list]
#: Within a schedule, as in "once at 2030-01-07 09:00".
_TIME = r"\d{4}-\d\d-\d\d[Tt ] ?\d\d?:\d\d(?::\d\d(?:\.\d+)?)?"
_IN_UTC, _WITHOUT_OFFSET = re.compile(rf"{_TIME}Z"), re.compile(rf"{_TIME}(?=\s*(?:$|\|))")
_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_SECONDS = re.compile(r"(0|[1-9]\d{0,6})(\.\d+)?")


def option_groups() -> list[Json]:
    """The fields of the job options, for the editor to draw."""
    titles = dict.fromkeys(option.group for option in OPTIONS if option.group)
    return [
        {"title": title, "fields": [_field(option) for option in OPTIONS if option.group == title]}
        for title in titles
    ]


def _field(option: Option) -> Json:
    field = {
        "name": option.name,
        "label": option.label,
        "example": option.example,
        "help": option.hint,
        "kind": option.kind.is_list and "lines",
        "choices": list(option.choices.items()),
    }
    return {key: value for key, value in field.items() if value}


def as_typed(row: Row, hidden_options: Collection[str] = ()) -> dict[str, str]:
    """`register`'s fields. A declared job has no arguments here."""
    job = row.definition
    assert job is not None
    fields = {"task": job.task, "timezone": job.timezone}
    fields |= {name: _as_text(value) for name, value in written_options(job).items()}
    for option in _TIMES:
        if option.name in fields:
            fields[option.name] = _shortest(getattr(job, option.field), job.timezone, option.kind.parse)
    fields["schedule"] = _IN_UTC.sub(
        lambda time: _shortest(parse_instant(time[0], "UTC"), job.timezone, parse_instant, may_be_date=False),
        job.schedule_text,
    )
    if row.arguments is None:
        return fields
    call = plain_call(row.arguments)
    call = call._replace(
        options={key: each for key, each in call.options.items() if key not in hidden_options}
    )
    return fields | {part: as_json(value) for part, value in call._asdict().items()}


def _as_text(value: object) -> str:
    if isinstance(value, dict):
        value = [f"{key}={each}" for key, each in value.items()]
    if isinstance(value, list):
        return "\n".join(value)
    return json.dumps(value) if isinstance(value, bool) else str(value)


def as_json(value: object) -> str:
    """Arguments go to the page as text, since JavaScript would round a large number."""
    text = json.dumps(value, ensure_ascii=False, indent=2 if len(json.dumps(value)) > 60 else None)
    return text.encode(errors="backslashreplace").decode() if value else ""


def _shortest(
    instant: int, zone_name: str, parse: Callable[[str, str], object], *, may_be_date: bool = True
) -> str:
    """It has an offset only in the hour that comes twice."""
    with suppress(OverflowError):
        full = from_ms(instant).astimezone(zone(zone_name)).isoformat(" ", "milliseconds")
        for text in (
            *[full[:10]] * may_be_date,
            full[:16],
            full[:19],
            full[:23],
            full[:16] + full[23:],
            full,
        ):
            with suppress(ValueError):
                if parse(text, zone_name) == instant:
                    return text
    return iso(instant)


def from_typed(name: str, typed: Json, stored: Row | None, default_zone: str) -> Json:
    """What the API would take for these fields of a form: all of a new job's, or the changed ones."""
    fields = dict(typed)
    if stored and stored.definition:
        shown = as_typed(stored)
        if "timezone" not in typed:
            default_zone = stored.definition.timezone
        else:  # The times that the form shows are now in another zone.
            in_zone = [option.name for option in _TIMES if option.name in shown]
            in_zone += ["schedule"] if _WITHOUT_OFFSET.search(shown["schedule"]) else []
            fields = {key: shown[key] for key in in_zone} | fields
    for key in _LISTS:
        if isinstance(lines := fields.get(key), str):
            fields[key] = [line.strip() for line in lines.splitlines() if line.strip()]
    for key, read in (("schedule", _schedule), ("until", _end)):
        if isinstance(text := fields.get(key), str):
            zone_name = checked(name, "timezone", parse_zone, fields.get("timezone") or default_zone)
            fields[key] = checked(name, key, read, text, zone_name)
    return fields


def _end(text: str, zone_name: str) -> str:
    """Of an override. The client would read a time in the zone that the job has now."""
    return iso(parse_instant(text, zone_name)) if _DATE.match(text) else text


def _schedule(text: str, zone_name: str) -> object:
    if _SECONDS.fullmatch(text):  # A bare number is seconds, as in Celery.
        return json.loads(text)
    return _WITHOUT_OFFSET.sub(lambda time: iso(parse_instant(time[0], zone_name)), text)
