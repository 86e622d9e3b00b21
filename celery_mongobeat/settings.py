"""Reads and checks the `mongobeat_*` settings. An environment variable wins over the app's setting."""

import difflib
import os
import re
import reprlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import takewhile
from typing import Any, TypeVar
from urllib.parse import urlsplit

from . import forced_settings
from .celery_compat.configuration import backend_connection, keys_given, old_style_value
from .errors import ConfigError
from .schedules import parse_duration, parse_zone
from .text import printable

T = TypeVar("T")

#: Each without its `mongobeat_`.
NAMES = (
    *("url", "database", "client_options", "namespace", "enabled", "timezone", "lease_seconds", "history"),
    *("heartbeat_file", "deploy", "stall_after", "notify", "ping_url"),
    *("jwt_key", "jwt_algorithm", "jwt_audience", "jwt_issuer", "metrics_prefix", "editable_tasks"),
    *("status_path", "pools"),
)
_DECISIVE = ("enabled", "namespace", "url", "database")
MIN_LEASE_MS = 100
MAX_POOLS = 100
MAX_POOL_SIZE = 1000
DEFAULT_STALL_MS = 300_000
_SCHEMES = ("mongodb://", "mongodb+srv://")
# An Apprise URL may have commas and spaces of its own, as in a list of addresses.
_BEFORE_A_URL = re.compile(r"[\s,;]+(?=[A-Za-z][A-Za-z0-9+]*://)")


@dataclass(frozen=True)
class Settings:
    url: str = field(repr=False)
    database: str | None
    client_options: Mapping[str, Any] = field(repr=False)
    namespace: str
    enabled: bool
    timezone: str
    lease_ms: int
    history_ms: int
    heartbeat_file: str | None
    cron_deadline_ms: int | None
    deploy: int = 0
    has_own_timezone: bool = True  # If not, `timezone` is only Celery's default.
    stall_ms: int = DEFAULT_STALL_MS
    notify: tuple[str, ...] = field(default=(), repr=False)
    ping_url: str | None = field(default=None, repr=False)
    pools: Mapping[str, int] = field(default_factory=dict)


def load_settings(
    app: Any = None, *, url: str | None = None, namespace: str | None = None, need_url: bool = True
) -> Settings:
    """The arguments win over both the environment and the app, which may be None."""
    enabled = setting(app, "enabled", flag, True)
    url, database, client_options = _server(app, forced_settings.current().get("url", url))
    if need_url and not url:
        raise ConfigError(
            "mongobeat_url is not set: set it, or MONGOBEAT_URL, to a URL such as mongodb://localhost/myapp"
        )
    settings = Settings(
        url=url,
        database=database,
        client_options=client_options,
        namespace=setting(app, "namespace", _namespace, "default")
        if namespace is None
        else _checked("namespace", _namespace, namespace),
        enabled=enabled,
        timezone=setting(app, "timezone", parse_zone, None) or _app_zone(app),
        lease_ms=setting(app, "lease_seconds", lease_length, 300_000),
        history_ms=setting(app, "history", _history, 90 * 86_400_000),
        heartbeat_file=setting(app, "heartbeat_file", os.fspath, None),
        cron_deadline_ms=_cron_deadline(app),
        has_own_timezone=bool(setting(app, "timezone", parse_zone, None) or _from_app(app, "timezone")),
        deploy=setting(app, "deploy", _deploy, 0),
        stall_ms=setting(app, "stall_after", stall_length, DEFAULT_STALL_MS),
        notify=setting(app, "notify", _notify_urls, ()),
        ping_url=setting(app, "ping_url", _ping_url, None),
        pools=setting(app, "pools", _pools, dict[str, int]()),
    )
    return replace(settings, **forced_settings.current())


def misspelled_settings(app: Any) -> list[str]:
    """A warning for each key, in the app or the environment, that looks like a setting and is none."""
    return [
        f"The setting {printable(key)} is unknown and has no effect: did you mean {_spelled_like(key, name)}?"
        for key, given in _unknown_keys(app)
        for name in difflib.get_close_matches(given, NAMES, n=1, cutoff=0)
    ]


def check_spelling(app: Any) -> None:
    """Raise `ConfigError` for a slip in the name of a setting that says whether, or where, a node works."""
    for key, given in _unknown_keys(app):
        value = os.environ.get(key, app.conf.get(key))
        for name in _DECISIVE:
            is_meant = value is not None and str(value).strip() and _is_within_one_edit(given, name)
            if is_meant and setting(app, name, str, None) is None:
                meant = _spelled_like(key, name)
                raise ConfigError(
                    f"the setting {printable(key)} is unknown, and {meant} is not set: "
                    f"rename it to {meant}, or remove it"
                )


def setting(app: Any, name: str, parse: Callable[[Any], T], default: T) -> T:
    """One setting, parsed. A blank value counts as unset."""
    assert name in NAMES
    key = f"mongobeat_{name}"
    in_environment = None if name == "client_options" else os.environ.get(key.upper())
    in_old_style = old_style_value(app, key) if app is not None else None
    for value in (in_environment, _from_app(app, key), in_old_style):
        if isinstance(value, str):
            value = value.strip() or None
        if value is not None:
            return _checked(name, parse, value)
    return default


def seconds_or_duration(value: object) -> int:
    """A duration for a name that ends in `_seconds`, where a bare "300" is not ambiguous."""
    if isinstance(value, str) and re.fullmatch(r"\s*[0-9]+(\.[0-9]+)?\s*", value):
        value = float(value)
    return parse_duration(value)


def lease_length(value: object) -> int:
    length = seconds_or_duration(value)
    if length < MIN_LEASE_MS:
        raise ValueError(f"a lease lasts at least {MIN_LEASE_MS} ms")
    return length


def stall_length(value: object) -> int:
    if (length := parse_duration(value)) <= 0:
        raise ValueError('use a duration above zero, such as "5m"')
    return length


def _unknown_keys(app: Any) -> Iterator[tuple[str, str]]:
    """Each with what follows its `mongobeat_`, in lower case."""
    for key in sorted({*keys_given(app), *os.environ}):
        match = re.search(r"(?:^|_)mongobeat_(.*)", key, re.IGNORECASE)
        if match and not (
            match[1].lower() in NAMES and (key.isupper() or (key.islower() and key not in os.environ))
        ):
            yield key, match[1].lower()


def _spelled_like(key: str, name: str) -> str:
    meant = key[: key.lower().index("mongobeat_")] + "mongobeat_" + name
    return meant.upper() if key.isupper() or key in os.environ else meant.lower()


def _is_within_one_edit(one: str, other: str) -> bool:
    """One letter added, left out or changed, or two neighbours swapped."""
    same = sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], zip(one, other, strict=False)))
    one, other = one[same:], other[same:]
    is_swap = one[:2] == other[1::-1] and one[2:] == other[2:]
    return is_swap or one[1:] in (other, other[1:]) or one == other[1:]


def _server(app: Any, given_url: str | None) -> tuple[str, str | None, dict[str, Any]]:
    """The URL, the database and the driver's options. Without a URL of ours, those that Celery uses."""
    url = setting(app, "url", _url, "") if given_url is None else _checked("url", _url, given_url)
    database = setting(app, "database", _database, None)
    options = setting(app, "client_options", _options, None) or {}
    if not url and (url := _borrowed_url(app)) and url == app.conf.result_backend:
        backends_database, backends_options = backend_connection(app, url)
        database, options = database or backends_database, {**backends_options, **options}
    return url, database, options


def _from_app(app: Any, key: str) -> Any:
    return None if app is None else app.conf.get(key)


def _checked(name: str, parse: Callable[[Any], T], value: object) -> T:
    try:
        return parse(value)
    except (ValueError, TypeError) as error:
        raise ConfigError(f"mongobeat_{name} is invalid: {printable(str(error))}") from None


def _borrowed_url(app: Any) -> str:
    if app is not None:
        for url in (app.conf.result_backend, app.conf.broker_write_url):
            if isinstance(url, str) and url.startswith(_SCHEMES):
                return url
    return ""


def _app_zone(app: Any) -> str:
    try:
        return "UTC" if app is None else parse_zone(app.conf.timezone or app.timezone)
    except (ValueError, KeyError) as error:
        raise ConfigError(f"timezone is invalid: {printable(str(error))}") from None


def _cron_deadline(app: Any) -> int | None:
    value = _from_app(app, "beat_cron_starting_deadline")
    try:
        return None if value is None else seconds_or_duration(value)
    except ValueError as error:
        raise ConfigError(f"beat_cron_starting_deadline is invalid: {error}") from None


def _url(value: object) -> str:
    # The value may hold a password, so no message repeats it.
    scheme, separator, rest = str(value).strip().partition("://")
    url = scheme.lower() + separator + rest
    if not url.startswith(_SCHEMES):
        raise ValueError("it must start with mongodb:// or mongodb+srv://")
    return url


def flag(value: object) -> bool:
    word = (
        value[:100].strip().lower()
        if isinstance(value, str)
        else str(value).lower()
        if value in (0, 1)
        else None
    )
    if word not in ("true", "yes", "on", "1", "false", "no", "off", "0"):
        raise ValueError(f"use true or false, not {reprlib.repr(value)}")
    return word in ("true", "yes", "on", "1")


def _database(value: object) -> str:
    if not isinstance(value, str) or not re.fullmatch(r'[^\s/\\."$\0]{1,63}', value):
        raise ValueError('use up to 63 characters, without spaces or any of / \\ . " $')
    return value


def _namespace(value: object) -> str:
    # A row's _id is "namespace:name", so a colon here would let two namespaces overlap.
    if not isinstance(value, str) or not re.fullmatch(r"[^:]{1,100}", value) or not value.isprintable():
        raise ValueError("use 1 to 100 printable characters, without a colon")
    return value


def _options(value: object) -> dict[str, Any]:
    if not isinstance(value, Mapping):
        raise ValueError("use a dict of MongoClient's keyword arguments")
    return dict(value)


def _deploy(value: object) -> int:
    if not re.fullmatch(r"[0-9]{1,18}", str(value)):
        raise ValueError(
            f"use a whole number that grows with each deploy, such as a build number, not {value!r}"
        )
    return int(str(value))


def pool_name(value: object) -> str:
    """In lower case, so that a job and the setting need not be spelled alike."""
    if not isinstance(value, str) or not re.fullmatch(
        r"\w[\w./:-]{0,99}", name := value[:200].strip().lower()
    ):
        raise ValueError("name a pool with up to 100 letters, digits and any of _ . / : -")
    return name


def _pools(value: object) -> dict[str, int]:
    if isinstance(value, str):  # From the environment.
        pairs = [part.rpartition("=")[::2] for part in value.split(",") if part.strip()]
    elif isinstance(value, Mapping):
        pairs = list(value.items())
    else:
        raise ValueError('use a dict such as {"crm": 20}, or the text crm=20,ledger=1')
    if len(pairs) > MAX_POOLS:
        raise ValueError(f"there may be {MAX_POOLS} pools at most")
    sizes: dict[str, int] = {}
    for given, size in pairs:
        if not re.fullmatch(r"[0-9]{1,4}", str(size).strip()) or not 1 <= int(size) <= MAX_POOL_SIZE:
            raise ValueError(f"give each pool a size from 1 to {MAX_POOL_SIZE:,}, as in crm=20")
        if sizes.setdefault(pool_name(given), int(size)) != int(size):
            raise ValueError(f"the pool {pool_name(given)!r} has two sizes")
    return sizes


def _history(value: object) -> int:
    length = parse_duration(value)
    if length <= 0:
        raise ValueError('use a duration above zero, such as "30d"')
    return length


def _notify_urls(value: object) -> tuple[str, ...]:
    # The whole of such a URL is a secret, so no message repeats any of it.
    texts = [value] if isinstance(value, str) else value
    if not isinstance(texts, list | tuple) or not all(isinstance(text, str | None) for text in texts):
        raise ValueError("use a list of Apprise URLs, or one string with commas or spaces between them")
    urls = (url.strip(" \t\r\n,") for text in texts for url in _BEFORE_A_URL.split(text or ""))
    return tuple(dict.fromkeys(filter(None, urls)))


def _ping_url(value: object) -> str:
    try:
        parts = urlsplit(str(value))
        is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_valid = False
    if not is_valid or not re.fullmatch(r"[!-~]+", str(value)):
        raise ValueError("use one http:// or https:// URL, with spaces and accents percent-encoded")
    return str(value)
