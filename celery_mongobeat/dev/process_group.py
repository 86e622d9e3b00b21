"""A child process and its descendants, which never outlive this process."""

import contextlib
import os
import signal
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO

from . import warden


class ProcessGroup:
    """Starts at once, in a session of its own, so that the terminal's Ctrl-C reaches only its parent.

    Both of its output streams go to `output`. `env` is its whole environment.
    """

    def __init__(
        self,
        command: Sequence[object],
        output: IO[bytes] | int,
        *,
        cwd: Path | None = None,
        env: Mapping[str, str] | None = None,
    ) -> None:
        self.leader = subprocess.Popen(
            [str(part) for part in command],
            cwd=cwd,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        self._has_ended = False
        warden.watch(self.leader.pid)

    @property
    def alive(self) -> bool:
        if not self._has_ended and self.leader.poll() is not None:
            # Sweep up its children now. Later the id may be someone else's, so it is never used again.
            self.signal_all(signal.SIGKILL)
            self._has_ended = True
            warden.forget(self.leader.pid)
        return not self._has_ended

    def signal_all(self, number: int) -> None:
        if not self._has_ended:
            # macOS answers EPERM for a group of zombies.
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self.leader.pid, number)

    def stop(self, grace_seconds: float) -> None:
        """Ask the leader to end. Kill the group if that takes too long, or if the wait is interrupted."""
        try:
            self.leader.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                self.leader.wait(grace_seconds)
        finally:
            if self.alive:
                self.signal_all(signal.SIGKILL)
                self.leader.wait()
        assert not self.alive
