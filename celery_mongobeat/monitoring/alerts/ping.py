"""Fetches `mongobeat_ping_url` while the cluster works, so that its silence shows when it does not."""

from base64 import b64encode
from collections.abc import Callable
from urllib.parse import unquote, urlsplit
from urllib.request import Request

from ...db.connection import Connection
from ...errors import StoreUnavailable
from ...log import fields, logger
from ...nodes.registry import Nodes
from ...runtime import Event
from ...timing import PING_MS, SECOND_MS
from .receivers import Undelivered, call

_RETRY_MS = 5 * SECOND_MS


class Pinger:
    def __init__(
        self, db: Connection, node: str, url: str, can_send: Callable[[], bool], stop: Event
    ) -> None:
        self._db, self._node, self._url, self._can_send, self._stop = db, node, url, can_send, stop
        self._is_failing = False

    def run(self) -> None:
        wait_ms = SECOND_MS
        while not self._stop.wait(wait_ms / 1000):
            wait_ms = self.step()

    def step(self) -> int:
        """Returns how long to wait before the next step."""
        try:
            # The claim is a write that a majority must take, just as a tick's is.
            now = self._db.now()
            if not (self._can_send() and Nodes(self._db).claim_task("ping", self._node, now, PING_MS)):
                return _RETRY_MS
            fetch(self._url)
        except StoreUnavailable:
            return _RETRY_MS
        except Undelivered as error:
            if not self._is_failing:
                logger.error("Could not fetch mongobeat_ping_url: %s.", error, extra=fields(node=self._node))
            self._is_failing = True
            return 3 * _RETRY_MS
        self._is_failing = False
        return PING_MS - SECOND_MS  # Before the claim ends, so that no other node pings as well.


def fetch(url: str) -> None:
    parts = urlsplit(url)
    login, _, host = parts.netloc.rpartition("@")
    authorization = f"Basic {b64encode(unquote(login).encode()).decode()}" if login else None
    call(Request(parts._replace(netloc=host).geturl()), authorization)
