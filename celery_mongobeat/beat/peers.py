"""This node's presence, and what it knows of the others."""

import os
import secrets
import socket
import time
from importlib.metadata import version
from typing import Any

from ..log import fields, logger
from ..model.facts import Presence
from ..model.plan import ABANDONED
from ..model.rows import Row
from ..schedules import format_duration
from ..store import Store
from ..text import bounded, printable
from .broker import broker_identity
from .clock import ServerClock

_EVERY = 2.0
_SETTLING = 3.0
_MAX_WARNINGS = 20
_WARNING_SECONDS = 600


class Peers:
    def __init__(self, app: Any, store: Store, clock: ServerClock, *, guarded: bool) -> None:
        host = socket.gethostname()
        self.id = f"{host}:{os.getpid()}:{secrets.token_hex(2)}"
        self.roster = ""
        self.revision = 0
        self.live: list[Presence] = []
        self._store, self._clock = store, clock
        self._born = time.monotonic()
        self._me = Presence(
            id=self.id,
            host=host,
            started=0,
            seen=0,
            skew=0,
            version=version("mongobeat"),
            app=str(app.main),
            broker=broker_identity(app),
            roster="",
            revision=0,
            guarded=guarded,
            lease=store.connection.settings.lease,
            warnings=(),
        )
        self._announced: float | None = None
        self._in_touch_since: float | None = None
        self._outage: tuple[str, ...] = ()
        self._warnings: dict[str, tuple[float, str]] = {}

    @property
    def settled(self) -> bool:
        """False just after an outage, when the silence of others proves nothing: they were cut off too."""
        return self._in_touch_for(_SETTLING)

    def may_send(self, row: Row) -> bool:
        """Whether some node can send this job, or may be on its way back from an outage."""
        if not self._in_touch_for(ABANDONED / 1000):
            return True
        if row.source == "stored":
            return any(node.guarded for node in self.live)
        return not row.error and any(node.roster == row.roster for node in self.live)

    def lost_touch(self) -> None:
        self._announced = self._in_touch_since = None

    def declare(self, roster: str) -> None:
        self.roster, self._announced = roster, None

    def keep_up(self) -> None:
        """Every few seconds: read the server's clock, say that this node is live, and see who else is."""
        if self._announced is not None and time.monotonic() - self._announced < _EVERY:
            return
        if self._announced is not None and time.monotonic() - self._announced > 2 * _EVERY:
            self._in_touch_since = None  # This process was frozen, or MongoDB was.
        self._clock.sync(self._store.connection.now)
        now = self._clock.now()
        if step := self._clock.stepped_back:
            self._clock.stepped_back = None
            self.warn(None, f"MongoDB's clock stepped back by {format_duration(step[1])}: ticks wait for it")
        self._warnings = {
            k: w for k, w in self._warnings.items() if time.monotonic() - w[0] < _WARNING_SECONDS
        }
        self._me = self._me._replace(
            started=self._me.started or now - int((time.monotonic() - self._born) * 1000),
            seen=now,
            skew=self._clock.skew(),
            roster=self.roster,
            revision=self.revision,
            warnings=(*self._outage, *(text for _, text in self._warnings.values()))[:_MAX_WARNINGS],
        )
        self._store.nodes.announce(self._me)
        self.refresh()
        self._announced = time.monotonic()
        self._in_touch_since = self._in_touch_since or self._announced

    def refresh(self) -> None:
        self.live = self._store.nodes.live(self._clock.now())

    def outranks(self, roster: str | None) -> bool:
        """Whether this node may define a job that nodes with another roster have defined."""
        order = [node.roster for node in reversed(self.live)]
        if self.roster not in order:
            return False
        if roster in order:
            return order.index(self.roster) < order.index(roster)
        # Of all live nodes this one started last, or it has waited long enough to trust the others' silence.
        return self.settled or (order[0] == self.roster and self._is_new())

    def signature(self) -> object:
        """Changes whenever a definition may have changed, or may have to."""
        rosters = tuple(dict.fromkeys(node.roster for node in reversed(self.live)))
        return rosters, {node.id: node.revision for node in self.live if node.revision and node.id != self.id}

    def warn(self, job: str | None, text: str) -> None:
        """Log a problem once, and show it in status while it lasts."""
        if (job or "") not in self._warnings:
            logger.error("%s", printable(text), extra=fields(job, node=self.id))
        self._warnings[job or ""] = time.monotonic(), bounded(text)

    def show_outage(self, cause: str | None) -> None:
        """Say in status why this node sends nothing. It has been logged already."""
        self._outage = () if cause is None else (bounded(f"Node {self.id} sends nothing. {cause}"),)

    def unwarn(self, job: str) -> None:
        self._warnings.pop(job, None)

    def _in_touch_for(self, seconds: float) -> bool:
        return self._in_touch_since is not None and time.monotonic() - self._in_touch_since > seconds

    def _is_new(self) -> bool:
        return time.monotonic() - self._born < 15
