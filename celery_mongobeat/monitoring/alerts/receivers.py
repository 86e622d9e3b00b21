"""Where alerts go: each Apprise URL, and the signal."""

import hashlib
import json
import logging
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from http.client import HTTPException
from typing import Any, Protocol
from urllib.error import HTTPError
from urllib.request import Request, urlopen

from ... import signals
from ...errors import ConfigError
from ...jobs.labels import as_dict
from ...schedules import from_ms
from ...timing import MESSAGE_GAP_MS
from .messages import MAX_BODY, Notification, compose
from .rules import Alert

#: These log a request's URL or its path, which is where a webhook has its token.
_TALKATIVE = ("apprise", "urllib3", "requests", "requests_oauthlib", "oauthlib")
_HTTP_STATUS = re.compile(r"\berror[=: ]+([1-5][0-9][0-9])\b", re.I)
_TIMEOUT_SECONDS = 10
_RESOLVED = "The trouble of its jobs has ended."
_withheld: ContextVar[list[str] | None] = ContextVar("mongobeat_withheld_logs", default=None)


class Undelivered(Exception):
    """Its text holds no part of the URL."""


class Receiver(Protocol):
    id: str  # The same on every node that has this receiver.
    label: str  # For people.
    gap_ms: int  # The least time between two messages.

    def deliver(self, alerts: Sequence[Alert]) -> None: ...


class SignalReceiver:
    id, label, gap_ms = "signal", "the signal job_alert", 0

    def deliver(self, alerts: Sequence[Alert]) -> None:
        for alert in alerts:
            signals.job_alert.send(
                sender=alert.job_name,
                job=alert.job_name,
                tick=None if alert.backfill_tick is None else from_ms(alert.backfill_tick),
                task_id=None,
                event=str(alert.event),
                trouble=str(alert.trouble) if alert.is_bad_news else None,
                message=alert.message,
                labels=as_dict(alert.labels),
            )


class UrlReceiver:
    gap_ms = MESSAGE_GAP_MS

    def __init__(self, url: str, number: int, namespace: str) -> None:
        """Raises `ConfigError` for a URL that Apprise does not take. It does no I/O."""
        try:
            import apprise
        except ImportError:
            raise ConfigError("mongobeat_notify needs the extra: pip install 'mongobeat[notify]'") from None
        # Slow and short, so that someone who can read MongoDB cannot test guesses of a password against it.
        self.id = hashlib.pbkdf2_hmac("sha256", url.encode(), namespace.encode(), 10_000, 4).hex()
        self._namespace = namespace
        asset = apprise.AppriseAsset(app_id="mongobeat", app_desc="mongobeat", async_mode=False)
        self._apprise = apprise.Apprise(asset=asset)
        with _logs_withheld():
            service = apprise.Apprise.instantiate(url, asset=asset)
        if service is None:
            raise ConfigError(
                f"mongobeat_notify is invalid: Apprise does not take URL number {number}. "
                "Check its scheme and its parts, and percent-encode the user and password"
            )
        self._apprise.add(service)
        self._service: Any = service
        self._max_body = min(MAX_BODY, service.body_maxlen)
        self.label = f"URL {number} of mongobeat_notify ({service.service_name})"

    def deliver(self, alerts: Sequence[Alert]) -> None:
        self.send(compose(alerts, self._namespace, self._max_body))

    def send(self, message: Notification, kind: str | None = None) -> None:
        from apprise import NotifyFormat, NotifyType

        notify_type = NotifyType(kind or ("failure" if message.is_bad_news else "success"))
        with _logs_withheld() as logs:
            try:
                if self._apprise.notify(message.body, message.title, notify_type, NotifyFormat.TEXT):
                    return
            except Exception as error:
                raise Undelivered(f"Apprise raised {type(error).__name__}") from None
        status = next(filter(None, map(_HTTP_STATUS.search, logs)), None)
        raise Undelivered(f"it answered {status[1]}" if status else "it cannot be reached, or refuses")


class PagerReceiver(UrlReceiver, ABC):
    """A service that keeps incidents. `incidents.py` decides when one opens and when it is over."""

    @abstractmethod
    def open(self, incident: str, alerts: Sequence[Alert]) -> None: ...

    @abstractmethod
    def resolve(self, incident: str) -> None: ...


class PagerDutyReceiver(PagerReceiver):
    def open(self, incident: str, alerts: Sequence[Alert]) -> None:
        self._service.action, self._service.dedup = "trigger", incident
        self.deliver(alerts)

    def resolve(self, incident: str) -> None:
        self._service.action, self._service.dedup = "resolve", incident
        self.send(Notification("", _RESOLVED, is_bad_news=False))


class OpsgenieReceiver(PagerReceiver):
    def open(self, incident: str, alerts: Sequence[Alert]) -> None:
        self._service.alias = incident
        self.deliver(alerts)

    def resolve(self, incident: str) -> None:
        """Apprise closes only what the same process has opened, so this asks Opsgenie itself."""
        from apprise.plugins.opsgenie import OPSGENIE_API_LOOKUP

        service = self._service
        call(
            Request(
                f"{OPSGENIE_API_LOOKUP[service.region_name]}/{incident}/close?identifierType=alias",
                json.dumps({"source": "mongobeat", "note": _RESOLVED}).encode(),
                {"Content-Type": "application/json"},
            ),
            authorization=f"GenieKey {service.apikey}",
        )


_PAGERS: dict[str, type[UrlReceiver]] = {"pagerduty": PagerDutyReceiver, "opsgenie": OpsgenieReceiver}


def url_receivers(urls: Sequence[str], namespace: str) -> list[UrlReceiver]:
    kinds = (_PAGERS.get(url.partition(":")[0].lower(), UrlReceiver) for url in urls)
    return [
        kind(url, number, namespace) for number, (kind, url) in enumerate(zip(kinds, urls, strict=True), 1)
    ]


def call(request: Request, authorization: str | None = None) -> None:
    """Make a request whose answer says only whether it was taken."""
    request.add_header("User-Agent", "mongobeat")
    if authorization:
        request.add_unredirected_header("Authorization", authorization)
    try:
        urlopen(request, timeout=_TIMEOUT_SECONDS).close()
    except HTTPError as error:
        error.close()
        raise Undelivered(f"it answered {error.code}") from None
    except (OSError, HTTPException, ValueError) as error:
        raise Undelivered(
            f"it cannot be reached ({type(getattr(error, 'reason', error)).__name__})"
        ) from None


@contextmanager
def _logs_withheld() -> Iterator[list[str]]:
    """Keep what the libraries log in this context from every handler. The app's own use of them is left."""
    for name, logger in list(logging.root.manager.loggerDict.items()):
        if name.partition(".")[0] in _TALKATIVE and isinstance(logger, logging.Logger):
            logger.addFilter(_withhold)
    logs: list[str] = []
    token = _withheld.set(logs)
    try:
        yield logs
    finally:
        _withheld.reset(token)


def _withhold(record: logging.LogRecord) -> bool:
    if (logs := _withheld.get()) is not None:
        logs.append(record.getMessage())
    return logs is None
