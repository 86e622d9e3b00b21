"""`export`, `import` and `adopt`."""

import io
import os
import sys
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import click

from ..control.imports import DeclaredArrival, StoredArrival
from ..errors import StoreUnavailable
from ..importers import entries, from_celerybeat_mongo, from_django, from_redbeat, from_shelve
from ..importers.entries import Item
from ..jobs.checks import suggestion
from ..jobs.declared import with_keyed_names
from ..nodes.namespace import NamespaceRecord
from ..nodes.namespace_records import NamespaceRecords, default_timezone
from ..nodes.registry import Nodes
from ..schedules import iso
from ..transfer import jsonl
from ..transfer.loading import ImportResult, load
from .common import REFUSED, UNREACHABLE, USAGE, CommandError, Target, counted, note, plural, say, with_target

_SCHEDULERS = {
    "redbeat": from_redbeat.read,
    "django-celery-beat": from_django.read,
    "celerybeat-mongo": from_celerybeat_mongo.read,
}
_SOURCES = (*_SCHEDULERS, "shelve")
_KINDS = ("created", "updated", "unchanged", "left out", "failed")


@click.command()
@click.argument("file", default="-", type=click.Path(dir_okay=False, readable=False, allow_dash=True))
@click.option("--prefix", help="Only the jobs whose names start with this.")
@with_target
def export(target: Target, file: str, prefix: str | None) -> None:
    """Write the stored jobs as JSON Lines.

    To FILE, or else to standard output. Each line has a job's definition, arguments, pause and last tick.
    Declared jobs are left out, since your code holds them.

    \b
    Example:
      celery mongobeat export jobs.jsonl
    """
    written = failed = 0
    rows = target.reader.stored_rows(prefix)
    with _output(file) as output:
        for row in counted(rows, "Exporting"):
            if row.unreadable:
                _clear_progress()
                note(f"Not exported: {row.error}")
                failed += 1
            else:
                output.write(jsonl.write_line(row).encode() + b"\n")
                written += 1
    note(f"Exported {plural(written, 'job')} from namespace {target.db.settings.namespace!r}.")
    if failed:
        target.ctx.exit(REFUSED)


@click.command("import")
@click.argument("source")
@click.argument("file", required=False)
@click.option("--dry-run", is_flag=True, help="List what would happen, and write nothing.")
@click.option("--replace", is_flag=True, help="Overwrite stored jobs whose definition or pause differs.")
@with_target
def import_(target: Target, source: str, file: str | None, dry_run: bool, replace: bool) -> None:
    """Take jobs from an export or another scheduler.

    \b
    SOURCE is one of:
      FILE                JSON Lines or a JSON array; - for standard input.
      redbeat             RedBeat's entries in Redis.
      django-celery-beat  Its periodic tasks in Django's database.
      celerybeat-mongo    Its collection in MongoDB.
      shelve FILE         Stock beat's schedule file. It is a pickle, and reading
                          it can run any code: use only a file that you trust.

    A scheduler needs -A, and is found through the app's settings. The source is only read, and an import can
    be repeated. A job that the app declares gets only its last run, and a pause if it was disabled. What
    cannot be taken is listed with the reason, the rest is taken, and the exit code is 1.

    \b
    Example:
      celery -A proj mongobeat import redbeat --dry-run
    """
    kind = source.strip().lower().replace("_", "-")
    if (kind == "shelve") != (file is not None):
        raise click.UsageError("name the file: import shelve FILE" if file is None else "give one SOURCE")
    total = None
    if kind in _SOURCES:
        items, total = _scheduler_items(target, kind, file, replace, dry_run)
    else:
        items = jsonl.read_jobs(_input(target, source), default_timezone(target.db), replace=replace)
    counts = _report(counted(load(target.client, items, dry_run=dry_run), "Importing", total), dry_run)
    if not counts:
        note("Warning: the source is empty. If it should not be, check that it is the right one.")
    say(("Dry run, nothing written: " if dry_run else "") + _summary(counts) + ".")
    if counts["failed"]:
        target.ctx.exit(REFUSED)


@click.command()
@with_target
def adopt(target: Target) -> None:
    """Let this app's nodes start in the namespace.

    It adds the app's name to those that the namespace belongs to, as after the app was renamed. The first
    node then also goes on without the entries that RedBeat or django-celery-beat still holds.

    Do not use it for a second app: give that one a mongobeat_namespace of its own.

    \b
    Example:
      celery -A proj mongobeat adopt
    """
    name, db = str(target.own_app().main), target.db
    nodes = Nodes(db).on_record()

    def adopted(record: NamespaceRecord) -> NamespaceRecord:
        return record.with_nodes_of_0_1_0(nodes).with_apps([name])._replace(is_adopted=True)

    apps = NamespaceRecords(db).update(adopted).apps
    owners = (
        f"belongs to {', '.join(map(repr, apps))}" if apps else "takes any app, since this one has no name"
    )
    say(f"The namespace {db.namespace!r} {owners}.")


def _scheduler_items(
    target: Target, kind: str, file: str | None, replace: bool, dry_run: bool
) -> tuple[Iterable[Item], int]:
    app = target.own_app()
    declared = entries.load_declared(app, target.db.settings.timezone)
    now = target.reader.now()
    if file is not None:
        note(f"{file} is a pickle, and is trusted as your code is.")
    source = _SCHEDULERS[kind](app, now) if file is None else from_shelve.read(file)
    note(f"Found {source.total:,} {'entry' if source.total == 1 else 'entries'} in {source.description}")
    if source.warning:
        note(f"Warning: {source.warning}")
    if source.total:
        note(f"Not carried over: {source.dropped}.")
    if any(job.unnamed for job in declared.values()):  # Their names may need the namespace's key.
        records = NamespaceRecords(target.db)
        record = records.read() if dry_run else records.update(lambda record: record)
        declared = with_keyed_names(declared, record.digest)
    return entries.convert(source, app, declared, now, replace=replace), source.total


def _report(outcomes: Iterable[ImportResult], dry_run: bool) -> Counter[str]:
    counts: Counter[str] = Counter()
    try:
        for kind, item, message in outcomes:
            counts[kind] += 1
            if message or dry_run:
                _clear_progress()
            if message:
                note(message)
            if dry_run and kind != "failed" and isinstance(item.content, StoredArrival | DeclaredArrival):
                say(f"{kind:<9}  {item.content.name}  ({_described(item.content)})")
    except (StoreUnavailable, entries.SourceError, OSError) as error:
        if counts and not dry_run:
            note(f"Stopped after {_summary(counts)}. It is safe to run the import again.")
        raise CommandError(
            str(error), UNREACHABLE if isinstance(error, StoreUnavailable) else REFUSED
        ) from None
    return counts


def _clear_progress() -> None:
    if sys.stderr.isatty():
        click.echo("\r\x1b[K", err=True, nl=False)


def _summary(counts: Counter[str]) -> str:
    return ", ".join(f"{counts[kind]:,} {kind}" for kind in _KINDS if counts[kind]) or "0 jobs"


def _described(arrival: StoredArrival | DeclaredArrival) -> str:
    if isinstance(arrival, DeclaredArrival):
        last_run = "" if arrival.last_tick is None else f", last run {iso(arrival.last_tick)}"
        return "declared" + last_run + (", paused" if arrival.paused else "")
    ticks, zone = arrival.job.definition.parsed_schedule, arrival.job.definition.timezone
    return (
        arrival.job.definition.schedule_text
        + (f" in {zone}" if ticks.uses_zone else "")
        + (", paused" if arrival.job.paused else "")
    )


def _input(target: Target, path: str) -> io.BufferedReader:
    try:
        file: Any = target.ctx.with_resource(click.open_file(path, "rb"))
    except OSError as error:
        raise CommandError(
            f"cannot read {path!r}: {error.strerror}{suggestion(path, _SOURCES)}", USAGE
        ) from None
    return io.BufferedReader(file)


@contextmanager
def _output(path: str) -> Iterator[IO[bytes]]:
    """A file gets the whole export or stays as it was, so a failure never costs the last good one."""
    try:
        if path == "-" or (os.path.exists(path) and not os.path.isfile(path)):
            with click.open_file(path, "wb") as stream:
                yield stream
                stream.flush()
            return
        final = Path(path).resolve()
        with tempfile.TemporaryDirectory(dir=final.parent, prefix=".export-") as folder:
            draft = Path(folder, final.name)
            draft.touch(0o600)  # Arguments may be secrets.
            with draft.open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            draft.replace(final)
    except BrokenPipeError:
        raise  # As under `| head`: click ends quietly.
    except OSError as error:
        raise CommandError(f"cannot write {path!r}: {error.strerror}") from None
