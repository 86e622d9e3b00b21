"""Starts the processes of `dev`, shows their output in one terminal, and ends them."""

import fcntl
import os
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NoReturn

from .isolation import variables_for
from .mongodb import LocalMongoDB
from .process_group import ProcessGroup
from .programs import find_mongod

#: The line by which a node or a worker says that it has started.
READY = "mongobeat dev: ready"
#: How long a process may take to end, and so how long a running task has after Ctrl-C.
GRACE_SECONDS = 10

_DATABASE = "dev"
_LINK = "Dashboard: "
#: Threads, since a pool that spawns its processes, as on macOS, would import the app without its isolation.
_WORKER = ("worker", "--loglevel=INFO", "--pool=threads", "--concurrency=8", "--hostname=dev@localhost")
_WORKER_ALONE = ("--without-mingle", "--without-gossip", "--without-heartbeat")


class DevFailed(Exception):
    """`dev` cannot start, or one of its processes has ended."""


class _Child:
    def __init__(self, name: str, arguments: Sequence[str], show: Callable[[str], None]) -> None:
        self.name, self._show = name, show
        self.ready_line = ""
        self.is_muted = False
        command = [sys.executable, "-m", f"{__package__}.child", *arguments]
        self.process = ProcessGroup(command, subprocess.PIPE, env={**os.environ, "PYTHONUNBUFFERED": "1"})
        self._reader = threading.Thread(target=self._pass_output_on, daemon=True)
        self._reader.start()

    def stop(self) -> None:
        self.process.stop(GRACE_SECONDS)
        self._reader.join(1)  # Only a program that a task has detached could keep the pipe open for longer.

    def _pass_output_on(self) -> None:
        for written in self.process.leader.stdout or ():
            line = written.decode(errors="replace").rstrip()
            if not self.ready_line and line.startswith((READY, _LINK)):
                self.ready_line = line
                # After its link, `serve` gives advice on keys that does not apply here.
                self.is_muted = line.startswith(_LINK)
            elif line and not self.is_muted:
                with suppress(OSError):  # The terminal is gone. Read on, or the process would block.
                    self._show(f"{self.name:<9} | {line}")


class Supervisor:
    """Everything that it starts ends when `running` does."""

    def __init__(self, app_name: str, folder: Path, show: Callable[[str], None]) -> None:
        self._app_name, self._folder, self._show = app_name, folder.absolute(), show
        self._children: list[_Child] = []
        self.env_file = folder / "env"

    @contextmanager
    def running(self, dashboard_port: int, worker_options: Sequence[str]) -> Iterator[None]:
        """Enters when all have started. They end in reverse: the node first, and MongoDB last."""
        with ExitStack() as self._stack:
            self._claim_folder()
            self._mongodb = self._stack.enter_context(LocalMongoDB(find_mongod(), self._folder))
            self.url = self._mongodb.url(_DATABASE)
            exports = (f"export {name}={value}\n" for name, value in variables_for(self.url).items())
            self.env_file.write_text("".join(exports))
            dashboard = self._start("dashboard", "mongobeat", "serve", f"--port={dashboard_port}")
            self._wait_until_ready()  # By itself, so that an app that cannot be imported says so only once.
            self.link = dashboard.ready_line.removeprefix(_LINK)
            self._start("worker", *_WORKER, *_WORKER_ALONE, *worker_options)
            self._start("node", "beat", "--loglevel=INFO", f"--schedule={self._folder / 'beat-schedule'}")
            self._wait_until_ready()
            dashboard.is_muted = False
            yield

    def wait(self) -> NoReturn:
        """Raises `DevFailed` as soon as a process ends."""
        while True:
            self._check_all_alive()
            time.sleep(0.2)

    def _claim_folder(self) -> None:
        if not self._folder.exists():
            self._folder.mkdir(mode=0o700, parents=True)
            (self._folder / ".gitignore").write_text("*\n")
        lock = self._stack.enter_context((self._folder / "dev.lock").open("w"))
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise DevFailed(f"another dev is using {self._folder}: stop it, or pass --data") from None

    def _start(self, name: str, *command: str) -> _Child:
        child = _Child(name, [self._app_name, self.url, *command], self._show)
        self._stack.callback(child.stop)
        self._children.append(child)
        return child

    def _wait_until_ready(self) -> None:
        while not all(child.ready_line for child in self._children):
            self._check_all_alive()
            time.sleep(0.05)

    def _check_all_alive(self) -> None:
        if not self._mongodb.alive:
            raise DevFailed(f"MongoDB has ended. Its log is {self._mongodb.log_path}")
        for child in self._children:
            if not child.process.alive:
                code = child.process.leader.returncode
                raise DevFailed(f"the {child.name} has ended with exit code {code}: see its output above")
