"""A Celery beat scheduler that runs on every node and sends each tick once."""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING as _TYPE_CHECKING

from .celery_compat.secrets import hide_secret_settings as _hide_secret_settings
from .errors import (
    ConfigError,
    InvalidJob,
    JobChanged,
    JobExists,
    JobNotFound,
    LeaseHeld,
    LeaseLost,
    MongobeatError,
    StoreUnavailable,
)
from .version import __version__

if _TYPE_CHECKING:
    from . import signals, testing
    from .async_client import AsyncClient
    from .beat.scheduler import Scheduler
    from .client.client import Client
    from .client.previews import Preview, preview
    from .client.reports import (
        BackfillCount,
        HistoryEntry,
        JobInfo,
        LeaseInfo,
        NodeInfo,
        OverrideInfo,
        PauseInfo,
        PendingSend,
        PoolInfo,
        RegisterResult,
        ResetResult,
        ResumeCount,
        RunNowResult,
        UpcomingRun,
    )
    from .jobs.types import BeatEntry, JobOptions, JobSpec
    from .ticks.headers import Tick
    from .worker.context import current_tick
    from .worker.install import install
    from .worker.lease import lease
    from .worker.lease_handle import Run

_hide_secret_settings()

# Every `celery` command imports this package, for its entry point. So the rest loads on first use.
# Each name that is not listed here is one of the client's results, in `client/reports.py`.
_HOMES = {
    "Scheduler": "beat.scheduler",
    "Client": "client.client",
    "AsyncClient": "async_client",
    "Preview": "client.previews",
    "preview": "client.previews",
    "Tick": "ticks.headers",
    **dict.fromkeys(("BeatEntry", "JobOptions", "JobSpec"), "jobs.types"),
    "OverrideInfo": "client.reports",
    "current_tick": "worker.context",
    "install": "worker.install",
    "lease": "worker.lease",
    "Run": "worker.lease_handle",
}

__all__ = [
    "AsyncClient",
    "BackfillCount",
    "BeatEntry",
    "Client",
    "ConfigError",
    "HistoryEntry",
    "InvalidJob",
    "JobChanged",
    "JobExists",
    "JobInfo",
    "JobNotFound",
    "JobOptions",
    "JobSpec",
    "LeaseHeld",
    "LeaseInfo",
    "LeaseLost",
    "MongobeatError",
    "NodeInfo",
    "OverrideInfo",
    "PauseInfo",
    "PendingSend",
    "PoolInfo",
    "Preview",
    "RegisterResult",
    "ResetResult",
    "ResumeCount",
    "Run",
    "RunNowResult",
    "Scheduler",
    "StoreUnavailable",
    "Tick",
    "UpcomingRun",
    "__version__",
    "current_tick",
    "install",
    "lease",
    "preview",
    "signals",
    "testing",
]

if not _TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name in ("signals", "testing", "web"):
            return _import_module(f".{name}", __name__)
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        globals()[name] = value = getattr(
            _import_module(f".{_HOMES.get(name, 'client.reports')}", __name__), name
        )
        return value
