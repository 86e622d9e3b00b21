"""celerybeat-mongo: one document for each entry. The package itself is not needed."""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any, NamedTuple

from celery.schedules import crontab
from pymongo import MongoClient
from pymongo.collection import Collection
from pymongo.errors import PyMongoError

from ..errors import ConfigError
from ..jobs.checks import checked, invalid
from ..text import describe
from .entries import Details, ForeignEntry, ImportSource, Item, SourceError, unreadable

Doc = dict[str, Any]

_CRONTAB = ("minute", "hour", "day_of_week", "day_of_month", "month_of_year")
_OPTIONS = ("queue", "exchange", "routing_key", "soft_time_limit")
_FIELDS = frozenset(
    {"_id", "_cls", "name", "task", "interval", "crontab", "args", "kwargs", *_OPTIONS, "expires", "enabled"}
    | {"start_after", "last_run_at", "total_run_count", "max_run_count", "run_immediately", "description"}
    | {"date_changed", "date_creation"}
)
_TIMEOUT_MS = 10_000


class Location(NamedTuple):
    url: str
    database: str  # The URL's wins over this.
    collection: str


def locate(app: Any) -> Location:
    """The package's own settings, in either spelling, and its defaults."""

    def setting(name: str, default: str) -> Any:
        key = f"mongodb_scheduler_{name}"
        return app.conf.get(key) or app.conf.get(f"CELERY_{key.upper()}") or default

    return Location(
        setting("url", "mongodb://localhost"), setting("db", "celery"), setting("collection", "schedules")
    )


def read(app: Any, now: datetime) -> ImportSource:
    url, database, name = locate(app)
    try:
        client: MongoClient[Doc] = MongoClient(
            url,
            tz_aware=False,
            datetime_conversion="DATETIME_AUTO",  # A date that Python cannot hold fails its own entry alone.
            serverSelectionTimeoutMS=_TIMEOUT_MS,
            socketTimeoutMS=_TIMEOUT_MS * 6,
        )
        collection = client.get_default_database(database)[name]
    except (PyMongoError, ValueError, TypeError):
        # The driver quotes pieces of a malformed URL, which may be pieces of the password.
        raise ConfigError("mongodb_scheduler_url, _db or _collection is invalid: check its form") from None
    try:
        total = collection.count_documents({})
    except PyMongoError as error:
        client.close()
        raise _failed(error) from None
    return ImportSource(
        f"the collection {collection.full_name} at {url}",
        total,
        _entries(collection, now),
        dropped="how often each entry has run, except towards its max_run_count",
    )


def _failed(error: PyMongoError) -> SourceError:
    cause = describe(error).partition(" (configured timeouts")[0]
    return SourceError(f"celerybeat-mongo's collection cannot be read: {cause}")


def _entries(collection: Collection[Doc], now: datetime) -> Iterator[ForeignEntry | Item]:
    try:
        with collection.database.client:
            for doc in collection.find(sort=[("_id", 1)]):
                try:
                    yield _entry(doc, now)
                except Exception as error:
                    yield unreadable(str(doc.get("name") or doc["_id"]), error)
    except PyMongoError as error:
        raise _failed(error) from None


def _entry(doc: Doc, now: datetime) -> ForeignEntry:
    name = doc.get("name")
    if not isinstance(name, str):
        raise invalid(str(doc["_id"]), "name", "the document with this _id has none: give it one")
    if str(doc.get("_cls")).partition(".")[0] != "PeriodicTask":
        return ForeignEntry(name, None, None, obsolete="it lacks _cls, so celerybeat-mongo never ran it")
    # With `run_immediately` a run is owed, and no last run must be allowed to cancel it.
    last_run = None if doc.get("run_immediately") else _utc(doc.get("last_run_at"))
    return ForeignEntry(name, last_run, partial(_details, name, doc, now), bool(doc.get("enabled")))


def _details(name: str, doc: Doc, now: datetime) -> Details:
    options = {key: doc[key] for key in _OPTIONS if doc.get(key) not in (None, "")}
    if expires := _utc(doc.get("expires")):
        options["expires"] = expires
    start = doc.get("start_after")
    return Details(
        doc.get("task"),
        _schedule(name, doc),
        doc.get("args"),
        doc.get("kwargs"),
        options,
        start_at=start and start.astimezone(),  # The package compares it with the machine's local time.
        expires=expires,
        due_at=now if doc.get("run_immediately") else None,
        max_runs=doc.get("max_run_count") or None,
        counted_runs=int(doc.get("total_run_count") or 0),
        description=doc.get("description"),
        unknown_fields=tuple(sorted(doc.keys() - _FIELDS)),
    )


def _schedule(name: str, doc: Doc) -> object:
    if every := doc.get("interval"):
        return checked(name, "interval", lambda: timedelta(**{every.get("period"): every.get("every", 0)}))
    if fields := doc.get("crontab"):
        return checked(name, "crontab", crontab, *(str(fields.get(field, "*")) for field in _CRONTAB))
    return None


def _utc(value: Any) -> datetime | None:
    return None if value is None else datetime.replace(value, tzinfo=UTC)
