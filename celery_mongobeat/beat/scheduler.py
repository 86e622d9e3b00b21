"""The class that `celery beat -S` loads."""

import gc
import os
import threading
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import click
from celery import beat

from ..celery_compat.frames import overrides, threads_are_greenlets
from ..db.connection import Connection
from ..errors import ConfigError
from ..jobs.declared import is_guarded, read_schedule
from ..log import fields, logger
from ..monitoring.alerts.receivers import url_receivers
from ..runtime import SYSTEM
from ..settings import check_spelling, load_settings, misspelled_settings
from ..text import address, describe, printable
from ..timing import MONGO_CALL_MS, SECOND_MS
from .deploys.first_start import OtherSchedulers
from .loop import Loop
from .publish import find_delivery, open_publisher
from .stopping import signals_deferred
from .unnamed import unsteady_names
from .user_code.calls import UserCode
from .user_code.entries import Entry, fields_of, make_entry
from .user_code.messages import apply_within_tick

#: These manage stock beat's heap and its count of runs. Here MongoDB has both.
_NEVER_CALLED = ("populate_heap", "reserve", "schedules_equal", "adjust")
_GC_THRESHOLD = 20_000


class Scheduler(beat.Scheduler):  # type: ignore[misc]
    """Run it on every node: each tick is claimed in MongoDB, and only the winner sends it."""

    Entry = Entry
    max_interval = 1.0
    #: Whether a namespace's first node reads what stock beat, RedBeat and django-celery-beat have left.
    looks_at_other_schedulers = True

    def __init__(self, app: Any, *args: Any, **kwargs: Any) -> None:
        self._node: tuple[Loop, UserCode] | None = None
        self._changed = True
        self._is_handed_out = type(self).schedule is not Scheduler.schedule
        self._snapshot: object = None
        self._next_comparison = 0.0
        self._turning = threading.RLock()
        self._ticking_thread: int | None = None
        self._heartbeat_failed = self._must_end = False
        self._schedule_file = kwargs.get("schedule_filename")
        self._other_schedulers: OtherSchedulers | None = None
        self._is_refused = False
        try:
            self._settings = load_settings(app, need_url=False)
            enabled = self._settings.enabled
            if enabled:
                check_spelling(app)
                url_receivers(self._settings.notify, self._settings.namespace)  # It refuses a bad URL.
            self._db = _connect(app) if enabled else None
        except ConfigError as error:
            if click.get_current_context(silent=True) is None:
                raise
            raise SystemExit(f"mongobeat: {error}") from None  # Under `celery`: one line, and no traceback.
        super().__init__(app, *args, **kwargs)

    @property
    def info(self) -> str:
        if self._db is None:
            return "    . db -> none: mongobeat_enabled is false"
        place = f"{printable(address(self._settings.url))}, namespace {self._settings.namespace}"
        return f"    . db -> {place}\n    . delivery -> {find_delivery(self.app, SYSTEM).words}"

    @property
    def schedule(self) -> dict[str, Any]:
        """The declared jobs as entries. What a receiver changes in this dict, now or later, takes effect."""
        if not self._is_handed_out:
            self._is_handed_out = True
            self.update_from_dict(dict(self.data))
        entries: dict[str, Any] = self.data
        return entries

    @schedule.setter
    def schedule(self, entries: dict[str, Any]) -> None:
        self.data, self._is_handed_out = entries, True
        self.update_from_dict(dict(entries))

    def setup_schedule(self) -> None:
        for warning in misspelled_settings(self.app):
            logger.warning("%s", warning)
        given = dict(self.data)
        self.merge_inplace(self.app.conf.beat_schedule or {})
        self.update_from_dict({name: entry for name, entry in given.items() if name not in self.data})
        self.install_default_entries(self.data)

    def merge_inplace(self, b: Mapping[str, Any]) -> None:
        for name in self.data.keys() - b.keys():
            del self.data[name]
        self.update_from_dict(b)

    def update_from_dict(self, dict_: Mapping[str, Any]) -> None:
        # Until someone can see them, plain dicts serve as well as entries, and take less time and memory.
        needs_entries = self._is_handed_out or self.Entry is not Entry
        self.data.update({n: self._maybe_entry(n, e) for n, e in dict_.items()} if needs_entries else dict_)
        self._changed = True

    def tick(self, *args: Any, **kwargs: Any) -> float:
        """One turn of the loop. It raises for no outage, and takes only seconds unless users' code hangs."""
        self._ticking_thread = threading.get_ident()
        if self._must_end:
            raise SystemExit
        self._touch_heartbeat()
        if self._db is None:
            return 1.0
        with signals_deferred() as stopping, self._turning:
            loop, user_code = self._node = self._node or self._start(self._db)
            if self._schedule_has_changed():
                self._declare(loop)
            try:
                seconds = user_code.executor.host(lambda: self._run_turns(loop, user_code, stopping))
            except ConfigError as error:
                if click.get_current_context(silent=True) is None:
                    raise
                logger.critical("mongobeat: %s", error)
                self._is_refused = True
                raise SystemExit(1) from None
            return min(seconds, float(self.max_interval))

    def apply_async(self, entry: Any, producer: Any = None, advance: bool = True, **kwargs: Any) -> Any:
        apply = super().apply_async
        return apply_within_tick(entry, producer, lambda e, p: apply(e, producer=p, advance=False, **kwargs))

    def close(self) -> None:
        """Beat calls this from its signal handler, and again afterwards."""
        if threads_are_greenlets() and self._ticking_thread not in (None, threading.get_ident()):
            # Under gevent a signal's handler runs in whichever greenlet is at work. The hub must not block,
            # and any other would swallow the handler's `SystemExit`. So the next `tick` ends beat.
            self._must_end = True
            return
        with signals_deferred(), self._turning:
            self._leave()
            self.sync()
        if self._is_refused:  # Beat has swallowed the `SystemExit` of `tick`, and would end with 0.
            raise SystemExit(1)

    def _maybe_entry(self, name: Any, entry: Any) -> Any:
        """An entry that its class refuses stays as it is, and is reported with the other invalid ones."""
        if isinstance(entry, self.Entry):
            entry.app = self.app
            return entry
        try:
            return make_entry(self.Entry, name, fields_of(entry), self.app)
        except Exception as error:
            return entry if self.Entry is Entry else error

    def _start(self, db: Connection) -> tuple[Loop, UserCode]:
        for method in _NEVER_CALLED:
            if overrides(self, beat.Scheduler, method):
                logger.warning("%s overrides %s, which mongobeat never calls.", type(self).__name__, method)
        may_fan_out = any(
            overrides(self, Scheduler, name) for name in ("apply_entry", "apply_async", "send_task")
        )
        user_code = UserCode(self, db.settings.namespace, db.runtime, may_fan_out=may_fan_out)
        beat.logger.addFilter(user_code.message_builder)
        _collect_garbage_less_often()
        first_start = None
        if self.looks_at_other_schedulers:
            self._other_schedulers = OtherSchedulers(db, self.app, self._schedule_file)
            first_start = self._other_schedulers.take_over
        return Loop(db, open_publisher(self.app, db.runtime), user_code, first_start), user_code

    def _run_turns(self, loop: Loop, user_code: UserCode, stopping: Callable[[], bool]) -> float:
        """On the loop's thread. While users' code hangs on beat's own, this stands in for beat."""
        self.app.set_current()
        while True:
            try:
                seconds = loop.run_once(stopping)
            except ConfigError:  # The node must not join its namespace.
                raise
            except Exception:  # Claimed sends are on their rows, where the next turn or node finds them.
                logger.exception("The turn failed. Beat goes on.")
                self._changed, seconds = True, 1.0
            if not user_code.executor.host_is_stuck:
                return seconds
            if stopping():
                self._leave()
                if not user_code.executor.host_is_stuck:
                    return 0
                logger.warning("Beat ends without waiting for the code that hangs.")
                os._exit(0)
            self._touch_heartbeat()
            SYSTEM.sleep(seconds)

    def _leave(self) -> None:
        node, self._node, self._changed = self._node, None, True
        if node is not None and self._db is not None:
            loop, user_code = node
            beat.logger.removeFilter(user_code.message_builder)
            loop.close()
            self._db.close()

    def _schedule_has_changed(self) -> bool:
        changed, self._changed, began = self._changed, False, SYSTEM.uptime()
        if self._is_handed_out and (changed or began >= self._next_comparison):
            # By identity, so that no `__eq__` of the user's runs. The snapshot keeps the objects alive.
            entries = list(self.schedule.items())
            parts = [
                part
                for name, entry in entries
                for part in (name, *getattr(entry, "__dict__", {0: entry}).values())
            ]
            old = self._snapshot
            changed |= not isinstance(old, list) or list(map(id, old)) != list(map(id, parts))
            self._snapshot, self._next_comparison = parts, began + 50 * (SYSTEM.uptime() - began)
        return changed

    def _declare(self, loop: Loop) -> None:
        entries = dict(self.schedule if self._is_handed_out else self.data)
        jobs = read_schedule(
            entries,
            self._settings.timezone,
            guarded=is_guarded(self.app),
            pools=self._settings.pools,
            fields_of=fields_of,
        )
        for name, job in jobs.items():
            if job.error:
                logger.error("Left out invalid %s", printable(job.error), extra=fields(name))
        for name, warning in unsteady_names(jobs).items():
            logger.warning("%s", printable(warning), extra=fields(name))
        if self._other_schedulers is not None:
            self._other_schedulers.declared = jobs
        loop.declare(jobs)

    def _touch_heartbeat(self) -> None:
        try:
            if self._settings.heartbeat_file:
                Path(self._settings.heartbeat_file).touch()
        except OSError as error:
            if not self._heartbeat_failed:
                logger.error("Cannot touch mongobeat_heartbeat_file: %s", printable(describe(error)))
            self._heartbeat_failed = True


def _collect_garbage_less_often() -> None:
    """A batch outlives Python's default threshold many times over, which slows a burst by a tenth."""
    if 0 < gc.get_threshold()[0] < _GC_THRESHOLD:  # At 0, the app has turned the collector off.
        gc.set_threshold(_GC_THRESHOLD)


def _connect(app: Any) -> Connection:
    # A node deals with a lost reply itself. The driver's retries would cost each member of a replica set a
    # record for every claim.
    settings = load_settings(app)
    options = {"retryWrites": False, **settings.client_options}
    return Connection(replace(settings, client_options=options), MONGO_CALL_MS / SECOND_MS)
