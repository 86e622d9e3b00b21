"""The format of an export: JSON Lines, one stored job to a line.

Each line carries the number of the oldest format that holds its job, so that a file can be cut, filtered and
joined with ordinary tools, and an older release refuses only the lines that it would get wrong.
"""

import io
import json
from collections import Counter
from collections.abc import Iterator
from typing import Any

from kombu.utils.json import object_hook

from ..client.inputs import label
from ..control.imports import StoredArrival
from ..control.registration import read_registration
from ..db.layout import ROW_FORMATS
from ..errors import InvalidJob
from ..importers.entries import Item
from ..jobs.arguments import MAX_NESTING
from ..jobs.checks import check_name, checked, instant, invalid, suggestion, whole_number
from ..jobs.options import JOB_OPTIONS, MAX_RUNS, OPTIONS
from ..jobs.revising import written_options
from ..schedules import AsBefore, iso, load_schedule
from ..schedules.combined import Several
from ..schedules.stored import stored_exclude
from ..text import describe
from ..ticks.rows import MAX_PAUSES, Pause, Row
from .records import MAX_RECORD, read_records

FORMATS = tuple(map(str, ROW_FORMATS))

_STORED_KINDS = ("crontab", "grid", "interval", "once", "custom", "triggered")
_REGISTERED = frozenset({"name", "task", "schedule", "args", "kwargs", "options", "paused", *JOB_OPTIONS})
_ELSEWHERE = ': take it out, or move it into "options" if it is one of Celery\'s'
_KEYS = _REGISTERED | {"format", "anchor", "last_tick", "counted_runs", "pauses"}
_PAUSE_KEYS = ("reason", "by", "at", "until", "bulk")


def write_line(job: Row) -> str:
    """All ASCII, so that no editor's code page can change it."""
    definition = job.definition
    assert definition is not None
    assert job.arguments is not None
    # Not through kombu: typed arguments keep their stored form, even those that only the app can decode.
    args, kwargs, options = json.loads(job.arguments)
    base, job_options = definition.base_schedule, written_options(definition)
    has_details = any(pause.reason or pause.until or pause.is_bulk for pause in job.pauses)
    # An older import refuses a key that it does not know. Only the format tells its user to upgrade.
    formats = [option.export_format for option in OPTIONS if option.name in job_options]
    formats += [3 for pause in job.pauses if pause.is_bulk]
    return json.dumps(
        {
            "format": max(definition.format, 2 if has_details else 1, *formats),
            "name": job.name,
            "task": definition.task,
            "schedule": [part.spec for part in base.parts] if isinstance(base, Several) else base.spec,
            "timezone": definition.timezone,
            "args": args,
            "kwargs": kwargs,
            "options": options,
            **job_options,
            **stored_exclude(definition.parsed_schedule),
            **({"counted_runs": job.counted_runs} if job.counted_runs else {}),
            "paused": job.paused,
            **({"pauses": list(map(_written_pause, job.pauses))} if has_details else {}),
            "anchor": iso(job.anchor),
            "last_tick": iso(job.watermark),
        }
    )


def _written_pause(pause: Pause) -> dict[str, object]:
    times = (None if time is None else iso(time) for time in (pause.at, pause.until))
    values = zip(_PAUSE_KEYS, (pause.reason, pause.by, *times, pause.is_bulk or None), strict=True)
    return {key: value for key, value in values if value is not None}


def read_jobs(file: io.BufferedReader, default_zone: str, *, replace: bool) -> Iterator[Item]:
    seen: dict[str, tuple[str, int]] = {}
    try:
        for place, text in read_records(file):
            try:
                arrival = _read_job(_parse(text), default_zone, replace)
                own_content = hash(arrival._replace(job=arrival.job._replace(in_zone=None)))
                first, content = seen.setdefault(arrival.name, (place, own_content))
                if content != own_content:
                    raise invalid(arrival.name, "name", f"{first} has it too, and differs: keep one of them")
                warnings = " ".join(arrival.job.definition.parsed_schedule.warnings)
                yield Item(arrival, place, warnings and f"{place}: Warning: job {arrival.name!r}: {warnings}")
            except InvalidJob as error:
                yield Item(error, place)
    except InvalidJob as error:
        yield Item(error)


def _read_pauses(given: object, zone: str) -> tuple[Pause, ...]:
    if not isinstance(given, list) or len(given) > MAX_PAUSES:
        raise ValueError(f"use a list of up to {MAX_PAUSES}")
    pauses: list[Pause] = []
    for each in given:
        if not isinstance(each, dict) or each.keys() - _PAUSE_KEYS:
            raise ValueError(f"each is an object that may have {', '.join(_PAUSE_KEYS)}")
        at, until = (None if each.get(key) is None else instant(each[key], zone) for key in ("at", "until"))
        reason = label(each.get("reason"))
        is_bulk = each.get("bulk") is True and reason is None
        pauses.append(Pause(reason, label(each.get("by")), at, until, bool(pauses), is_bulk))
    if len({((pause.reason or "").casefold(), pause.is_bulk) for pause in pauses}) < len(pauses):
        raise ValueError("two have the same reason: keep one of them")
    return tuple(pauses)


def _parse(text: str) -> dict[str, Any]:
    if len(text) > MAX_RECORD:
        raise InvalidJob(
            f"it is over {MAX_RECORD} characters, which no job is: "
            "put one job on a line, and pass ids in place of large arguments"
        )
    if "\ufffd" in text:
        raise InvalidJob("it has bytes that are not UTF-8: save the file as UTF-8")
    if not text.startswith("{"):
        raise InvalidJob(f"it starts with {text[:12]!r}: write each job as one JSON object, in {{ }}")
    try:
        fields = json.loads(text, object_pairs_hook=_read_object)
    except json.JSONDecodeError as error:
        where = f"its line {error.lineno}, " * (error.lineno > 1) + f"column {error.colno}"
        raise InvalidJob(f"it is not one JSON object: {error.msg} ({where}): {_mending(error)}") from None
    except RecursionError:
        raise InvalidJob(f"it is nested too deeply: arguments may be {MAX_NESTING} deep") from None
    except ValueError as error:  # Such as a number of thousands of digits.
        raise InvalidJob(f"it cannot be read: {error}") from None
    if not isinstance(fields, dict):
        raise InvalidJob("it is a typed value, and not a job: give a name, a task and a schedule")
    return fields


def _mending(error: json.JSONDecodeError) -> str:
    before, rest = error.doc[: error.pos].rstrip(), error.doc[error.pos :].strip()
    if error.msg == "Extra data":
        return "put one job on each line, with no comma after it, or all of them in an array, in [ ]"
    if not rest or error.msg.startswith("Unterminated"):
        return "it ends too soon, so complete it, or keep the job on one line"
    if (before.endswith(",") and rest[0] in "}]") or "trailing comma" in error.msg:
        return "take out the comma before the closing bracket"
    return "JSON takes straight double quotes, commas between values, true, false and null, and no comments"


def _read_object(pairs: list[tuple[str, Any]]) -> Any:
    fields = dict(pairs)
    if len(fields) < len(pairs):
        twice = Counter(key for key, _ in pairs).most_common(1)[0][0]
        raise InvalidJob(f"it has the key {twice[:100]!r} twice: keep one of them")
    try:
        return object_hook(fields)
    except Exception as error:  # Each type's decoder has errors of its own.
        raise InvalidJob(
            f"a value of type {str(fields['__type__'])[:100]!r} cannot be decoded ({describe(error)[:100]}): "
            "correct it, or pass -A if your app registers the type"
        ) from None


def _read_job(fields: dict[str, Any], default_zone: str, replace: bool) -> StoredArrival:
    _check_format(fields.get("format"))
    if fields.get("name") is None:
        raise InvalidJob('it lacks a "name": give the job one')
    name = check_name(fields["name"])
    for key in sorted(fields.keys() - _KEYS):
        raise invalid(name, key[:100], f"unknown key{suggestion(key[:100], _KEYS) or _ELSEWHERE}")
    given = {key: value for key, value in fields.items() if key in _REGISTERED}
    schedule = checked(name, "schedule", _read_schedule, given.get("schedule"))
    if schedule != given.get("schedule"):  # The stored form has one meaning, in every release.
        schedule = AsBefore(schedule, is_exported=True)
    job = read_registration(
        {**given, "schedule": schedule, "replace": replace}, default_zone, keeps_zone=True
    )
    last_tick, anchor = (
        None if fields.get(key) is None else checked(name, key, instant, fields[key], job.definition.timezone)
        for key in ("last_tick", "anchor")
    )
    counted_runs = checked(name, "counted_runs", whole_number, fields.get("counted_runs") or 0, 0, MAX_RUNS)
    pauses = checked(name, "pauses", _read_pauses, fields.get("pauses") or [], job.definition.timezone)
    if pauses and not job.paused:
        raise invalid(name, "pauses", 'the job is not paused: set "paused" to true, or take "pauses" out')
    return StoredArrival(job, last_tick, anchor, counted_runs=counted_runs, pauses=pauses)


def _check_format(value: object) -> None:
    if value is None:
        raise InvalidJob('it lacks "format": 1, which each job of an export has: add it')
    version = str(value).strip().removesuffix(".0")  # Spreadsheets and data frames turn 1 into 1.0.
    if version in FORMATS:
        return
    if version.isdecimal() and version.strip("0"):
        raise InvalidJob(
            f"it has format {version[:9]}, and this release reads up to {FORMATS[-1]}: upgrade mongobeat"
        )
    raise InvalidJob(f'its "format" is {version[:20]!r}: write 1')


def _read_schedule(value: object) -> object:
    """The stored form, `kind:details`, or whatever `register` takes."""
    if isinstance(value, list):
        return [_read_schedule(part) if isinstance(part, str) else part for part in value]
    if not isinstance(value, str):
        return value
    kind, _, details = value.partition(":")
    kind = kind.strip().lower()
    if kind in ("cron", "rrule", "ruleset"):
        return details
    # The job's zone is applied later: only the schedule's stored form is used.
    return load_schedule(f"{kind}:{details.strip()}", "UTC") if kind in _STORED_KINDS else value
