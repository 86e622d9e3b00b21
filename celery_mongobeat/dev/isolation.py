"""Cuts a process off from the servers and the receivers that the app's settings name."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from ..celery_compat.pinning import pin_settings
from ..forced_settings import forcing
from ..settings import NAMES

#: Without these, the dashboard is on, makes up a key, and prints a link that signs its reader in.
_DASHBOARD_SETTINGS = [f"mongobeat_{name}" for name in NAMES if name.startswith(("jw", "status_path"))]

_CELERY_SETTINGS = {
    # Each of these would change where, or how, Celery connects.
    **dict.fromkeys(("broker_transport", "broker_port", "broker_vhost", "broker_user", "broker_password")),
    "broker_use_ssl": False,
    "mongodb_backend_settings": None,
    "result_backend_transport_options": {},
    # MongoDB as a broker is polled, by default only once a second.
    "broker_transport_options": {"polling_interval": 0.1},
    # A laptop's settings often have it. The node would then run each task itself.
    "task_always_eager": False,
}


def variables_for(url: str) -> dict[str, str]:
    """The environment that points another process of the app at this server."""
    urls = ("CELERY_BROKER_URL", "CELERY_BROKER_READ_URL", "CELERY_BROKER_WRITE_URL", "CELERY_RESULT_BACKEND")
    return dict.fromkeys(("MONGOBEAT_URL", *urls), url)


@contextmanager
def isolated(url: str) -> Iterator[None]:
    """Enter it before the app is imported. Celery's settings stay pinned when it ends."""
    reset_environment(url)
    pin_settings(url, {**_CELERY_SETTINGS, **dict.fromkeys(_DASHBOARD_SETTINGS)})
    with forcing(url=url, client_options={}, enabled=True, notify=(), ping_url=None, heartbeat_file=None):
        yield


def reset_environment(url: str) -> None:
    """Also after the import, since an app may load an env file. Programs that a task starts inherit this."""
    os.environ.update(variables_for(url))
    for name in (*_DASHBOARD_SETTINGS, "mongobeat_notify", "mongobeat_ping_url"):
        os.environ.pop(name.upper(), None)
