"""django-celery-beat: the rows of its PeriodicTask model.

They are read as plain values. Its own entries write to the database, and one bad zone would end the query.
"""

import sys
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any

from celery.schedules import crontab
from kombu.utils import json

from ..control.editor import BULK
from ..errors import ConfigError
from ..jobs.checks import checked, invalid
from ..text import describe
from .entries import Details, ForeignEntry, ImportSource, SourceError

Row = dict[str, Any]

_CRONTAB = ("minute", "hour", "day_of_week", "day_of_month", "month_of_year")
_ROUTING = ("queue", "exchange", "routing_key", "priority")
_COLUMNS = (
    *("name", "task", "args", "kwargs", "headers", *_ROUTING, "expires", "expire_seconds", "one_off"),
    *("start_time", "enabled", "last_run_at", "total_run_count", "date_changed", "solar_id", "crontab_id"),
    "description",
    *("interval__every", "interval__period", "clocked__clocked_time"),
    *(f"crontab__{field}" for field in _CRONTAB),
)


def read(app: Any, now: datetime) -> ImportSource:
    try:
        from django.apps import apps
        from django.db.models import CharField, ExpressionWrapper, F

        model = apps.get_model("django_celery_beat", "PeriodicTask")
    except Exception as error:
        raise ConfigError(
            "this import needs your Django project, with DJANGO_SETTINGS_MODULE set and django_celery_beat "
            f"still in INSTALLED_APPS ({describe(error)})"
        ) from None
    zone = ExpressionWrapper(F("crontab__timezone"), output_field=CharField())
    rows = model.objects.order_by("name").values(*_COLUMNS, zone=zone)
    try:
        total = rows.count()
    except Exception as error:
        raise _failed(error) from None
    return ImportSource(f"django-celery-beat's tables in the database {rows.db!r}", total, _entries(rows))


def read_if_used(app: Any, now: datetime) -> ImportSource | None:
    """For a node's first start, on a thread of its own. None unless Django has the app and its tables."""
    if "django_celery_beat.models" not in sys.modules:
        return None
    from django.apps import apps
    from django.db import connections

    if not apps.is_installed("django_celery_beat"):
        return None
    model = apps.get_model("django_celery_beat", "PeriodicTask")
    try:
        if model._meta.db_table not in connections[model.objects.db].introspection.table_names():
            return None
        source = read(app, now)
        return source._replace(entries=list(source.entries))
    except SourceError:
        raise
    except Exception as error:
        raise _failed(error) from None
    finally:
        connections.close_all()  # Those of this thread.


def _failed(error: Exception) -> SourceError:
    return SourceError(f"django-celery-beat's tables cannot be read: {describe(error)}")


def _entries(rows: Any) -> Iterator[ForeignEntry]:
    from django.conf import settings
    from django.utils.timezone import get_default_timezone

    tz_aware, local = getattr(settings, "DJANGO_CELERY_BEAT_TZ_AWARE", True), get_default_timezone()
    # Without USE_TZ, each column is naive in the zone in which it is written or compared.
    zones = {"date_changed": local, "last_run_at": local if tz_aware else UTC}
    zones |= dict.fromkeys(("start_time", "expires", "clocked__clocked_time"), UTC)
    try:
        for row in rows.iterator(BULK):
            for column, zone in zones.items():
                if row[column] is not None and row[column].tzinfo is None:
                    row[column] = row[column].replace(tzinfo=zone)
            last_run = row["last_run_at"] or row["date_changed"]
            yield ForeignEntry(row["name"], last_run, partial(_details, row, tz_aware), row["enabled"])
    except Exception as error:
        raise _failed(error) from None


def _details(row: Row, tz_aware: bool) -> Details:
    def loaded(column: str) -> Any:
        return checked(row["name"], column, json.loads, row[column] or "null") or None

    options = {key: row[key] for key in _ROUTING if row[key] not in (None, "")}
    if expires := row["expires"] or row["expire_seconds"]:
        options["expires"] = expires
    # django-celery-results files each result under this header.
    options["headers"] = {**(loaded("headers") or {}), "periodic_task_name": row["name"]}
    schedule, start = _schedule(row), row["start_time"]
    due_at = max(start, row["date_changed"]) if start and row["last_run_at"] is None else None
    once = row["one_off"]
    if isinstance(schedule, datetime):
        schedule = due_at = max(schedule, start or schedule)
        once = True
    return Details(
        row["task"],
        schedule,
        loaded("args"),
        loaded("kwargs"),
        options,
        timezone=row["zone"] if tz_aware and isinstance(schedule, crontab) else None,
        start_at=start,
        expires=row["expires"],
        due_at=due_at,
        description=row["description"],
        runs_left=int(row["total_run_count"] == 0) if once else None,
    )


def _schedule(row: Row) -> object:
    name = row["name"]
    if row["interval__period"] is not None:
        return checked(
            name, "interval", lambda: timedelta(**{row["interval__period"]: row["interval__every"]})
        )
    if row["crontab_id"] is not None:
        return checked(name, "crontab", crontab, *(row[f"crontab__{field}"] for field in _CRONTAB))
    if row["solar_id"] is not None:
        raise invalid(name, "schedule", "a solar schedule cannot be stored: declare it in beat_schedule")
    return row["clocked__clocked_time"]
