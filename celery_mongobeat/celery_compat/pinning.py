"""Pins some of Celery's settings, for every app of this process and whatever those apps say."""

from collections.abc import Mapping
from copy import copy
from typing import Any

from celery.app.utils import Settings

#: Celery reads these from the environment first, in a property of its own.
_URLS = ("broker_url", "broker_read_url", "broker_write_url", "result_backend")


def pin_settings(url: str, others: Mapping[str, Any]) -> None:
    """Make `url` the broker and the result backend, and give `others` their values, for good.

    Call it before the app is imported. Setting `app.conf` afterwards would come too late for a connection
    that the import has made, and would lose against Django's prefixed names in Celery 5.4.
    """
    pinned = {**dict.fromkeys(_URLS, url), **others}
    read = Settings.__getitem__

    def read_pinned(settings: Any, key: Any) -> Any:
        name = str(key).lower().removeprefix("celery_").removeprefix("celerybeat_")
        # A copy, since an app may change a dict of options in place.
        return copy(pinned[name]) if name in pinned else read(settings, key)

    Settings.__getitem__ = read_pinned
    for name in _URLS:
        setattr(Settings, name, property(lambda settings: url))
