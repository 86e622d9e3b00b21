"""Remembers that MongoDB is away, so that one message waits to find that out and the others do not."""

import mmap
import os
import struct

from ..db.connection import Connection
from ..db.errors import KnownRefusals, StoreRefuses
from ..errors import StoreUnavailable
from ..runs.start_marks import StartMarks
from ..timing import HEARTBEAT_RETRY_MS

_UPTIME = struct.Struct("d")
_SPACING_SECONDS = 0.2


class _StillAway(StoreUnavailable):
    """MongoDB was not asked, so this is no news."""


class Outage:
    """While it lasts, a thread asks MongoDB again and again, outside any slot of the pool."""

    def __init__(self, db: Connection) -> None:
        self._db, self._runtime = db, db.runtime
        # Forked processes share this memory. Otherwise each new process of the pool would have to wait.
        self._believed_until = mmap.mmap(-1, _UPTIME.size)
        self._probing_pid: int | None = None
        self._turned_away = 0  # By this process, in this outage.
        self.refusals = KnownRefusals(db.runtime)

    def note(self, error: BaseException) -> None:
        """A call has failed, for good. A refusal is no outage: it is quick, and may concern one job alone."""
        if isinstance(error, StoreUnavailable) and not isinstance(error, StoreRefuses | _StillAway):
            self._believe()
        self.keep_probing()

    def raise_if_on(self) -> None:
        if self.is_on:
            self._turned_away += 1
            self.keep_probing()
            raise _StillAway("MongoDB is unavailable: it has not answered since the last failure")

    @property
    def countdown_seconds(self) -> float:
        """The more messages are put off, the longer each stays away. Or they would keep the pool busy."""
        return self._turned_away * _SPACING_SECONDS

    @property
    def is_on(self) -> bool:
        (until,) = _UPTIME.unpack_from(self._believed_until)
        return bool(until and self._runtime.uptime() < until)

    def keep_probing(self) -> None:
        """The process that met the outage may have ended since. Two threads that race here do no harm."""
        if self.is_on and self._probing_pid != os.getpid():
            self._probing_pid = os.getpid()
            self._runtime.spawn("probe", self._probe)

    def _believe(self) -> None:
        # Longer than a probe takes. If no process is left to probe, the belief runs out by itself.
        self._set(self._runtime.uptime() + 2 * self._db.timeout_seconds + 1)

    def _set(self, until: float) -> None:
        _UPTIME.pack_into(self._believed_until, 0, until)

    def _probe(self) -> None:
        try:
            while self.is_on and not self._answers():
                self._believe()
                self._runtime.sleep(HEARTBEAT_RETRY_MS / 1000)
        finally:
            self._set(0)
            self._probing_pid, self._turned_away = None, 0

    def _answers(self) -> bool:
        try:
            StartMarks(self._db).probe()
        except StoreUnavailable as error:
            return isinstance(error, StoreRefuses)
        return True
