"""The class that `celery beat -S` loads."""

import signal
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click
from celery import beat
from celery.schedules import maybe_schedule

from ..errors import ConfigError
from ..log import fields, logger
from ..model.declared import is_guarded, read_schedule
from ..settings import load_settings
from ..store import Store
from ..text import address, describe, printable
from .loop import Loop
from .sender import Send

_TIMEOUT = 3.0  # For each call to MongoDB. A claim that is answered at all is still its node's to send.


class Entry(beat.ScheduleEntry):  # type: ignore[misc]
    """Stock entries raise on string schedules and on job options. This one keeps them for later checks."""

    def __init__(self, **fields: Any) -> None:
        self.__dict__.update({"args": (), "kwargs": {}, "options": {}, **fields})
        if isinstance(self.schedule, int | float) or hasattr(self.schedule, "total_seconds"):
            self.schedule: Any = maybe_schedule(
                self.schedule, fields.get("relative", False), app=fields.get("app")
            )


class Scheduler(beat.Scheduler):  # type: ignore[misc]
    """Run it on every node: each tick is claimed in MongoDB, and only the winner sends it."""

    Entry = Entry
    max_interval = 1.0

    def __init__(self, app: Any, *args: Any, **kwargs: Any) -> None:
        self._loop: Loop | None = None
        self._changed = True
        self._turning = threading.RLock()
        self._heartbeat_failed = False
        try:
            self._settings = load_settings(app, need_url=False)
            self._store = Store(load_settings(app), _TIMEOUT) if self._settings.enabled else None
        except ConfigError as error:
            if click.get_current_context(silent=True) is None:
                raise
            raise SystemExit(f"mongobeat: {error}") from None  # Under `celery`: one line, and no traceback.
        super().__init__(app, *args, **kwargs)

    @property
    def info(self) -> str:
        if self._store is None:
            return "    . db -> none: mongobeat_enabled is false"
        return f"    . db -> {printable(address(self._settings.url))}, namespace {self._settings.namespace}"

    @property
    def schedule(self) -> dict[str, Any]:
        """The declared jobs as entries. What a `beat_init` receiver changes here takes effect."""
        self._changed = True
        for name, entry in self.data.items():
            if isinstance(entry, Mapping):
                self.data[name] = self._maybe_entry(name, entry)
        entries: dict[str, Any] = self.data
        return entries

    @schedule.setter
    def schedule(self, entries: dict[str, Any]) -> None:
        self.data, self._changed = entries, True

    def setup_schedule(self) -> None:
        self.update_from_dict(self.app.conf.beat_schedule or {})
        self.install_default_entries(self.data)

    def update_from_dict(self, dict_: Mapping[str, Any]) -> None:
        self.data.update(dict_)
        self._changed = True

    def tick(self, *args: Any, **kwargs: Any) -> float:
        """One turn of the loop. It returns within seconds whatever is down, and raises for no fault."""
        self._touch_heartbeat()
        if self._store is None:
            return 1.0
        with _signals_deferred() as stopping, self._turning:
            loop = self._loop = self._loop or Loop(self.app, self._store, self.apply_entry)
            if self._changed:
                self._changed = False
                self._declare(loop)
            try:
                return min(loop.turn(stopping), float(self.max_interval))
            except Exception:  # Claimed items are on their rows, where the next turn or node finds them.
                logger.exception("The turn failed. Beat goes on.")
                self._changed = True
                return 1.0

    def apply_async(self, entry: Any, producer: Any = None, advance: bool = True, **kwargs: Any) -> Any:
        try:
            return super().apply_async(entry, producer=producer, advance=False, **kwargs)
        except Exception as error:
            if not isinstance(entry, Send):
                raise
            entry.error = error  # `apply_entry` would log it with a stack, and tell nobody.
            return None

    def close(self) -> None:
        """Beat calls this from its signal handler, and again afterwards."""
        with _signals_deferred(), self._turning:
            loop, self._loop, self._changed = self._loop, None, True
            if loop is not None:
                loop.close()

    def _declare(self, loop: Loop) -> None:
        jobs = read_schedule(self.data, self._settings.timezone, guarded=is_guarded(self.app))
        for name, job in jobs.items():
            if job.error:
                logger.error("Left out invalid %s", printable(job.error), extra=fields(name))
        loop.declare(jobs)

    def _touch_heartbeat(self) -> None:
        try:
            if self._settings.heartbeat_file:
                Path(self._settings.heartbeat_file).touch()
        except OSError as error:
            if not self._heartbeat_failed:
                logger.error("Cannot touch mongobeat_heartbeat_file: %s", printable(describe(error)))
            self._heartbeat_failed = True


@contextmanager
def _signals_deferred() -> Iterator[Callable[[], bool]]:
    """Hold back SIGTERM and SIGINT, whose handlers would exit between a claim and its send."""
    caught: list[int] = []
    numbers = (signal.SIGTERM, signal.SIGINT) if threading.current_thread() is threading.main_thread() else ()
    handlers = {
        number: signal.signal(number, lambda number, frame: caught.append(number)) for number in numbers
    }
    try:
        yield lambda: bool(caught)
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        if caught:
            signal.raise_signal(caught[0])
