"""A child process with its own process group and log file."""

import os
import signal
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

from celery_mongobeat.dev.process_group import ProcessGroup
from harness.waiting import wait_for

T = TypeVar("T")


class Process:
    """Starts at once. `env` is its whole environment; both output streams are appended to `log_path`."""

    def __init__(
        self, name: str, command: Sequence[object], log_path: Path, env: Mapping[str, str] | None = None
    ) -> None:
        self.name = name
        self.log_path = log_path
        self._command = command
        self._env = env
        self._start()

    def _start(self) -> None:
        with self.log_path.open("ab") as log:
            self._log_start = log.tell()
            self._group = ProcessGroup(self._command, log, cwd=self.log_path.parent, env=self._env)

    @property
    def pid(self) -> int:
        return self._group.leader.pid

    @property
    def alive(self) -> bool:
        return self._group.alive

    @property
    def returncode(self) -> int | None:
        return None if self.alive else self._group.leader.returncode

    def log(self) -> str:
        """All that it wrote, before restarts too."""
        return self.log_path.read_text(errors="replace")

    def tail(self, lines: int = 40) -> str:
        return "\n".join(self.log().splitlines()[-lines:])

    def wait_until(self, condition: Callable[[], T | None], timeout: float, what: str) -> T:
        """Like `wait_for`, but fails at once, with the end of the log, if the process ends first."""

        def check() -> T | None:
            alive = self.alive
            value = condition()
            if not value and not alive:
                raise RuntimeError(f"{self.name} ended with {self.returncode} before {what}:\n{self.tail()}")
            return value

        try:
            return wait_for(check, timeout, what)
        except TimeoutError as error:
            error.add_note(f"The log of {self.name} ends:\n{self.tail()}")
            raise

    def wait_for_log(self, text: str, timeout: float = 60) -> None:
        """Wait until it has written `text` since its latest start."""
        self.wait_until(
            lambda: text.encode() in self.log_path.read_bytes()[self._log_start :],
            timeout,
            f"{text!r} in the log",
        )

    def wait(self, timeout: float = 60) -> int:
        """Wait for its end and return its exit code."""
        wait_for(lambda: not self.alive, timeout, f"{self.name} to end", every=0.01)
        return self._group.leader.returncode

    def signal(self, number: int) -> None:
        """Signal the main process alone."""
        self._group.leader.send_signal(number)

    def terminate(self, timeout: float = 60) -> int:
        """Send SIGTERM to the main process, as a service manager does, and return its exit code."""
        self.signal(signal.SIGTERM)
        self.thaw()
        return self.wait(timeout)

    def kill(self) -> None:
        self._group.signal_all(signal.SIGKILL)
        self.wait()

    def freeze(self) -> None:
        """Returns when all threads of the main process have stopped: they run on briefly after a signal."""
        self._group.signal_all(signal.SIGSTOP)
        peek = os.WSTOPPED | os.WEXITED | os.WNOHANG | os.WNOWAIT
        wait_for(
            lambda: not self.alive or os.waitid(os.P_PID, self.pid, peek),
            what=f"{self.name} to freeze",
            every=0.001,
        )

    def thaw(self) -> None:
        self._group.signal_all(signal.SIGCONT)

    def restart(self) -> None:
        """Kill it if it still runs, and start the same command again."""
        self.kill()
        self._start()
