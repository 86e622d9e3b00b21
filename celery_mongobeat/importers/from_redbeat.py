"""RedBeat: a sorted set of keys in Redis, each a hash with a definition and the last run."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, timedelta
from importlib.util import find_spec
from typing import Any

from celery.schedules import schedule as interval
from kombu.utils.encoding import bytes_to_str

from ..celery_compat.configuration import old_style_value
from ..control.editor import BULK
from ..errors import ConfigError
from ..jobs.checks import checked, invalid
from ..log import logger
from ..text import describe, printable
from .entries import Details, ForeignEntry, ImportSource, Item, SourceError, unreadable
from .rrules import from_rrule

_LOOK_SECONDS = 2


def read(app: Any, now: datetime) -> ImportSource:
    try:
        # Its own code finds the server, since that may be behind Sentinel, TLS or a cluster.
        from redbeat.schedulers import ensure_conf, get_redis
    except ImportError:
        raise ConfigError("this import needs the package celery-redbeat: install it here") from None
    conf = ensure_conf(app)
    if not conf.redis_url:
        raise ConfigError("redbeat_redis_url is not set, and neither is broker_url: set it as RedBeat had it")
    try:
        redis = get_redis(app)
        redis = vars(redis).get("wrapped_connection", redis)  # `retry_period` may mean for ever.
        scores = redis.zrange(conf.schedule_key, 0, -1, withscores=True)
        statics = set(map(bytes_to_str, redis.smembers(conf.statics_key)))
        running = conf.lock_key and redis.exists(conf.lock_key)
    except Exception as error:
        raise _failed(error) from None
    keys = sorted((bytes_to_str(key), score) for key, score in scores)
    return ImportSource(
        f"RedBeat's keys {conf.key_prefix}* at {conf.redis_url}",
        len(keys),
        _entries(redis, keys, conf.key_prefix, statics, now),
        "RedBeat's lock is held, so it may be running: import again once it has stopped" if running else "",
    )


def read_if_used(app: Any, now: datetime) -> ImportSource | None:
    """For a node's first start. None if the package is missing, or nothing suggests that the app uses it."""
    if find_spec("redbeat") is None or not (_setting(app, "redis_url") or _broker_has_entries(app)):
        return None
    return read(app, now)


def _setting(app: Any, name: str) -> Any:
    return app.conf.get(f"redbeat_{name}") or old_style_value(app, f"redbeat_{name}")


def _broker_has_entries(app: Any) -> bool:
    """RedBeat falls back on the broker. Its own code would say so in the log of every app that has it."""
    from redis import Redis

    url = app.conf.get("BROKER_URL")  # As RedBeat reads it, which leaves out the environment.
    if not isinstance(url, str) or not url.startswith(("redis://", "rediss://")):
        return False
    tls = app.conf.broker_use_ssl if isinstance(app.conf.broker_use_ssl, dict) else {}
    try:
        with Redis.from_url(
            url, socket_timeout=_LOOK_SECONDS, socket_connect_timeout=_LOOK_SECONDS, **tls
        ) as redis:
            return bool(redis.exists((_setting(app, "key_prefix") or "redbeat:") + ":schedule"))
    except Exception as error:  # Nothing says that the app has ever used RedBeat, so this holds no node up.
        logger.info("Could not look for RedBeat's entries in the broker: %s", printable(describe(error)))
        return False


def _failed(error: Exception) -> SourceError:
    return SourceError(f"RedBeat's Redis cannot be read: {describe(error)}")


def _entries(
    redis: Any, keys: Sequence[tuple[str, float]], prefix: str, statics: set[str], now: datetime
) -> Iterator[ForeignEntry | Item]:
    for start in range(0, len(keys), BULK):
        batch = keys[start : start + BULK]
        try:
            with redis.pipeline(transaction=False) as pipe:
                for key, _ in batch:
                    pipe.hmget(key, ["definition", "meta"])
                hashes = pipe.execute(raise_on_error=False)
        except Exception as error:
            raise _failed(error) from None
        for (key, score), found in zip(batch, hashes, strict=True):
            name = key.removeprefix(prefix)
            try:
                if isinstance(found, Exception):
                    raise found
                yield _entry(name, *map(bytes_to_str, found), score=score, static=name in statics, now=now)
            except Exception as error:
                yield unreadable(name, error)


def _entry(name: str, *texts: str | None, score: float, static: bool, now: datetime) -> ForeignEntry:
    from redbeat.schedulers import RedBeatSchedulerEntry

    definition, meta = texts
    if not definition:
        return ForeignEntry(name, None, None, obsolete="its definition is gone, so RedBeat would remove it")
    fields = RedBeatSchedulerEntry.decode_definition(definition)
    last_run = RedBeatSchedulerEntry.decode_meta(meta).get("last_run_at")

    def details() -> Details:
        found = Details(*(fields.get(key) for key in ("task", "schedule", "args", "kwargs", "options")))
        if last_run is None:  # RedBeat sends it as soon as its score comes up.
            due_at = datetime.fromtimestamp(max(score, 0), UTC)
            found = found._replace(due_at=max(due_at, now), start_at=due_at if due_at > now else None)
        if hasattr(found.schedule, "rrule"):
            return checked(name, "schedule", from_rrule, found)
        if isinstance(found.schedule, interval) and found.schedule.relative:
            return _relative(name, found, found.schedule.run_every, last_run or now)
        return found

    obsolete = "it came from beat_schedule and is no longer there, so RedBeat would remove it"
    return ForeignEntry(
        name, last_run, details, bool(fields.get("enabled", True)), obsolete if static else ""
    )


def _relative(name: str, found: Details, every: timedelta, last_run: datetime) -> Details:
    """Celery rounds each time of a relative interval down to the day, hour or minute, by its length."""
    if every == timedelta(days=1):
        return found._replace(schedule="0 0 * * *")
    hourly = every >= timedelta(hours=1)
    if every >= timedelta(days=1) or every % timedelta(minutes=60 if hourly else 1):
        raise invalid(
            name,
            "schedule",
            f"a relative interval of {every} cannot be stored: declare it, or register a cron schedule",
        )
    rounded = last_run.replace(minute=0 if hourly else last_run.minute, second=0, microsecond=0)
    return found._replace(schedule=every, anchor=rounded)
