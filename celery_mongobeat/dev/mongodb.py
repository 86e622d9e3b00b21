"""A MongoDB server of our own, on loopback."""

import re
import time
from pathlib import Path
from typing import Self

from .process_group import ProcessGroup

_START_SECONDS = 120
_STOP_SECONDS = 30
_LISTENING = re.compile(rb'"Waiting for connections".*?"port":(\d+)')
_FAILURE = re.compile(rb'^(?:.*"s":"[EF]".*|[^{\n].*)$', re.MULTILINE)
#: mongod's exit code if it cannot listen.
_PORT_IS_TAKEN = 48


class ServerFailed(Exception):
    """The server did not start."""


def mongod_command(program: Path, port: int, cache_gb: float = 0.25) -> list[str]:
    """For a server whose data is in `data`, under its working folder. Port 0 stands for any free one."""
    return [
        str(program),
        "--dbpath=data",
        "--bind_ip=127.0.0.1",
        f"--port={port}",
        "--nounixsocket",
        "--quiet",
        f"--wiredTigerCacheSizeGB={cache_gb}",
        "--setParameter=diagnosticDataCollectionEnabled=false",
    ]


class LocalMongoDB:
    """Runs inside a `with` block, and keeps its data and its log in `folder`.

    It takes the port that it had last in that folder, if that is free, so its URL seldom changes.
    """

    def __init__(self, program: Path, folder: Path) -> None:
        self._program, self._folder = program, folder
        self.log_path = folder / "mongod.log"

    def url(self, database: str) -> str:
        return f"mongodb://127.0.0.1:{self._port}/{database}"

    @property
    def alive(self) -> bool:
        return self._process.alive

    def __enter__(self) -> Self:
        (self._folder / "data").mkdir(parents=True, exist_ok=True)
        port_file = self._folder / "port"
        last_port = port_file.read_text().strip() if port_file.exists() else ""
        port = self._start(int(last_port) if last_port.isdecimal() else 0)
        if port is None and self._process.leader.returncode == _PORT_IS_TAKEN:
            port = self._start(0)
        if port is None:
            causes = _FAILURE.findall(self.log_path.read_bytes()) or [b"It logged no error."]
            raise ServerFailed(
                f"{self._program} did not start (exit code {self._process.leader.returncode}). "
                f"Its log is {self.log_path}: {causes[0].decode(errors='replace')[:500]}"
            )
        self._port = port
        port_file.write_text(f"{port}\n")
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._process.stop(_STOP_SECONDS)

    def _start(self, port: int) -> int | None:
        """Returns the port that it listens on, or None if it has ended instead."""
        with self.log_path.open("wb") as log:
            self._process = ProcessGroup(mongod_command(self._program, port), log, cwd=self._folder)
        deadline, listening = time.monotonic() + _START_SECONDS, None
        try:
            # Its own log, and no ping: whoever answers on a port may be another server.
            while self._process.alive and time.monotonic() < deadline:
                if listening := _LISTENING.search(self.log_path.read_bytes()):
                    return int(listening[1])
                time.sleep(0.05)
            return None
        finally:
            if not listening:
                self._process.stop(0)
