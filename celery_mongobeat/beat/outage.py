"""Logs an outage once, and its end once."""

import time

from ..log import fields, logger


class Outage:
    def __init__(self, server: str, node: str) -> None:
        self._server, self._extra = server, fields(node=node)
        self._since = 0.0
        self.cause: str | None = None

    @property
    def active(self) -> bool:
        return self.cause is not None

    def begin(self, cause: object) -> None:
        if self.cause is None:
            self._since, self.cause = time.monotonic(), str(cause)
            logger.error("%s. No tick is claimed until it is back.", cause, extra=self._extra)

    def end(self) -> None:
        if self.cause is not None:
            seconds, self.cause = time.monotonic() - self._since, None
            logger.warning("%s is back after %.1f s.", self._server, seconds, extra=self._extra)
