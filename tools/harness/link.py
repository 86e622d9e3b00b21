"""A slow or one-sided network between a client and a server, as a TCP proxy on loopback."""

import contextlib
import os
import queue
import socket
import sys
import threading
import time
from typing import Self
from urllib.parse import parse_qsl, urlencode, urlsplit

from celery_mongobeat.dev import warden
from harness.binaries import ROOT, TOOLS
from harness.ports import Port
from harness.process import Process

_CHUNK_BYTES = 64 * 1024
#: With this many chunks under way, the link stops reading, and the sender has to wait.
_MAX_CHUNKS_UNDER_WAY = 1024


def _through(port: int, url: str) -> str:
    parts = urlsplit(url)
    user, at, _ = parts.netloc.rpartition("@")
    path, query = parts.path, parts.query
    if parts.scheme == "mongodb":
        # Otherwise the driver learns the members' own addresses, and goes around the link.
        options = [pair for pair in parse_qsl(query) if pair[0] not in ("replicaSet", "directConnection")]
        path, query = path or "/", urlencode([*options, ("directConnection", "true")])
    return f"{parts.scheme}://{user}{at}127.0.0.1:{port}{path}{'?' if query else ''}{query}"


def _hang_up(*sockets: socket.socket) -> None:
    for each in sockets:
        # Unlike close(), this wakes a thread that waits on the socket.
        with contextlib.suppress(OSError):
            each.shutdown(socket.SHUT_RDWR)


class Link:
    """Listens on `port` within `with`, and passes everything on to the server's port.

    These attributes may be set at any time, and hold for open connections too:

    - `rtt_seconds`: half of it is added in each direction.
    - `bytes_per_second`: for each direction, shared by all connections. None is no limit.
    - `swallow_requests`, `swallow_replies`: the link drops what goes that way, and tells nobody.
      A connection that lost bytes is cut at its next bytes afterwards, since TCP never delivers a gap.
    """

    def __init__(self, port: int, rtt_seconds: float = 0, bytes_per_second: float | None = None) -> None:
        self.rtt_seconds = rtt_seconds
        self.bytes_per_second = bytes_per_second
        self.swallow_requests = False
        self.swallow_replies = False
        self._server_port = port
        self._reserved = Port()
        self.port = self._reserved.number
        self._lock = threading.Lock()
        self._busy_until = {"requests": 0.0, "replies": 0.0}
        self._clients: set[socket.socket] = set()
        self._closed = threading.Event()

    def url(self, original_url: str) -> str:
        """The same URL, through this link."""
        return _through(self.port, original_url)

    def cut(self) -> None:
        """Break every open connection. New ones are accepted as before."""
        with self._lock:
            _hang_up(*self._clients)

    def __enter__(self) -> Self:
        self._listener = socket.create_server(("127.0.0.1", self.port), backlog=256)
        self._acceptor = threading.Thread(target=self._accept, daemon=True)
        self._acceptor.start()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._closed.set()
        socket.create_connection(("127.0.0.1", self.port)).close()  # Wakes the thread in accept().
        self._acceptor.join()
        self._listener.close()
        self.cut()
        self._reserved.release()

    def _accept(self) -> None:
        while True:
            client, _ = self._listener.accept()
            if self._closed.is_set():
                client.close()
                return
            with self._lock:
                self._clients.add(client)
            threading.Thread(target=self._serve, args=[client], daemon=True).start()

    def _serve(self, client: socket.socket) -> None:
        # If the server is down, the client sees its connection closed.
        with (
            contextlib.suppress(OSError),
            socket.create_connection(("127.0.0.1", self._server_port)) as server,
        ):
            for each in (client, server):
                each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            replies = threading.Thread(target=self._carry, args=["replies", server, client], daemon=True)
            replies.start()
            self._carry("requests", client, server)
            replies.join()
        with self._lock:
            self._clients.discard(client)
            client.close()

    def _carry(self, direction: str, source: socket.socket, target: socket.socket) -> None:
        """Read one direction to its end. A second thread delivers, so that delays overlap as on a wire."""
        under_way: queue.Queue[tuple[float, bytes]] = queue.Queue(_MAX_CHUNKS_UNDER_WAY)
        delivery = threading.Thread(target=self._deliver, args=[under_way, source, target], daemon=True)
        delivery.start()
        has_gap = False
        with contextlib.suppress(OSError):
            while chunk := source.recv(_CHUNK_BYTES):
                if self.swallow_requests if direction == "requests" else self.swallow_replies:
                    has_gap = True
                elif has_gap:
                    break
                else:
                    self._wait_for_bandwidth(direction, len(chunk))
                    under_way.put((time.monotonic() + self.rtt_seconds / 2, chunk))
        under_way.put((time.monotonic() + self.rtt_seconds / 2, b""))
        delivery.join()

    def _wait_for_bandwidth(self, direction: str, size_bytes: int) -> None:
        if rate := self.bytes_per_second:
            with self._lock:
                done_at = max(time.monotonic(), self._busy_until[direction]) + size_bytes / rate
                self._busy_until[direction] = done_at
            self._sleep_until(done_at)

    def _deliver(
        self, under_way: queue.Queue[tuple[float, bytes]], source: socket.socket, target: socket.socket
    ) -> None:
        while True:
            arrives_at, chunk = under_way.get()
            self._sleep_until(arrives_at)
            if not chunk:
                _hang_up(source, target)
                return
            try:
                target.sendall(chunk)
            except OSError:
                _hang_up(source)  # The reader then ends, and puts the empty chunk.

    def _sleep_until(self, moment: float) -> None:
        if (seconds := moment - time.monotonic()) > 0:
            self._closed.wait(seconds)


class LinkProcess:
    """A `Link` with fixed settings in a process of its own, where no busy caller can delay it."""

    _PROGRAM = """
import threading
from harness.link import Link
with Link({port}, {rtt_seconds}, {bytes_per_second}) as link:
    print(link.port, "is open", flush=True)
    threading.Event().wait()
"""

    def __init__(self, port: int, rtt_seconds: float = 0, bytes_per_second: float | None = None) -> None:
        self._program = self._PROGRAM.format(
            port=port, rtt_seconds=rtt_seconds, bytes_per_second=bytes_per_second
        )

    def url(self, original_url: str) -> str:
        """The same URL, through this link."""
        return _through(self.port, original_url)

    def __enter__(self) -> Self:
        self._folder = warden.temporary_folder("link")
        env = {**os.environ, "PYTHONPATH": os.pathsep.join(map(str, [ROOT, TOOLS]))}
        self.process = Process("link", [sys.executable, "-c", self._program], self._folder / "link.log", env)
        self.process.wait_for_log("is open")
        self.port = int(self.process.tail(1).split()[0])
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.process.kill()
        warden.remove_folder(self._folder)
