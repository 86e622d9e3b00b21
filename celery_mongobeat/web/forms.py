"""A stored job as a person would type it, to fill a form with."""

import json
from typing import NamedTuple

from ..client.reader import Reader
from ..control.definitions import version_of
from ..errors import InvalidJob
from ..jobs.arguments import plain_call
from ..jobs.options import OPTIONS, Option
from ..jobs.revising import written_options


class Typed(NamedTuple):
    #: `register`'s fields. The arguments are JSON text, since JavaScript would round a large number.
    fields: dict[str, str]
    version: str | None
    #: The schedule itself, as the text of some, such as a `crontab`, cannot be read back.
    schedule: object


def option_groups() -> list[dict[str, object]]:
    """The fields of the job options, for the editor to draw."""
    titles = dict.fromkeys(option.group for option in OPTIONS if option.group)
    return [
        {"title": title, "fields": [_field(option) for option in OPTIONS if option.group == title]}
        for title in titles
    ]


def _field(option: Option) -> dict[str, object]:
    field = {
        "name": option.name,
        "label": option.label,
        "example": option.example,
        "help": option.hint,
        "kind": option.kind.is_list and "lines",
        "choices": list(option.choices.items()),
    }
    return {key: value for key, value in field.items() if value}


def as_typed(reader: Reader, name: str) -> Typed:
    """From one read, so that the fields and the version belong together."""
    row = reader.row(name)
    if row.definition is None or row.arguments is None:
        raise InvalidJob(f"job {name!r} is declared in beat_schedule: change it there")
    job, schedule = row.definition, row.definition.base_schedule
    fields = {"task": job.task, "schedule": schedule.text, "timezone": job.timezone}
    for option, value in written_options(job).items():
        fields[option] = "\n".join(value) if isinstance(value, list) else str(value)
    for part, value in plain_call(row.arguments)._asdict().items():
        text = json.dumps(value, ensure_ascii=False, indent=2 if len(json.dumps(value)) > 60 else None)
        fields[part] = text.encode(errors="backslashreplace").decode() if value else ""
    return Typed(fields, version_of(row), schedule)
