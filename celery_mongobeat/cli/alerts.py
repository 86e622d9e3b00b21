"""`test-alert`: tries the URLs that alerts go to."""

import socket
from collections.abc import Callable
from functools import partial

import click

from ..errors import ConfigError
from ..monitoring.alerts.messages import Notification, title
from ..monitoring.alerts.ping import fetch
from ..monitoring.alerts.receivers import Undelivered, url_receivers
from ..settings import load_settings
from ..text import printable
from .common import REFUSED, Target, say, with_target


@click.command("test-alert")
@click.option("--ping", is_flag=True, help="Fetch mongobeat_ping_url instead. That counts as a sign of life.")
@with_target
def test_alert(target: Target, ping: bool) -> None:
    """Send a test message to each URL in mongobeat_notify.

    It goes straight from here, so it needs neither MongoDB nor a node. Exits with 1 if one fails.

    \b
    Example:
      celery -A proj mongobeat test-alert
    """
    settings = load_settings(target.app, namespace=target.namespace, need_url=False)
    namespace = settings.namespace
    tries: dict[str, Callable[[], None]] = {}
    if ping and settings.ping_url:
        tries["mongobeat_ping_url"] = partial(fetch, settings.ping_url)
    elif not ping:
        body = f"This is a test from {printable(socket.gethostname())}. Alerts about jobs will come here."
        message = Notification(title("test alert", namespace), body, False)
        tries = {
            each.label: partial(each.send, message, "info")
            for each in url_receivers(settings.notify, namespace)
        }
    if not tries:
        name = "mongobeat_ping_url" if ping else "mongobeat_notify"
        raise ConfigError(f"{name} is not set: set it in the app that -A names, or as {name.upper()}")
    has_failed = False
    for label, attempt in tries.items():
        try:
            attempt()
            say(f"Delivered to {label}.")
        except Undelivered as error:
            has_failed = True
            say(f"Not delivered to {label}: {error}.")
    if has_failed:
        target.ctx.exit(REFUSED)
