"""Ends our process groups and deletes our folders when this process ends, even by SIGKILL.

A child reads a pipe of what to watch and what to forget. The kernel closes the pipe however we end.
"""

import contextlib
import functools
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path


def watch(group_or_folder: int | str) -> None:
    _tell(True, group_or_folder)


def forget(group_or_folder: int | str) -> None:
    _tell(False, group_or_folder)


def temporary_folder(label: str) -> Path:
    folder = tempfile.mkdtemp(prefix=f"mongobeat-{label}-")
    watch(folder)
    return Path(folder)


def remove_folder(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    forget(str(folder))


def _tell(watched: bool, item: int | str) -> None:
    pipe = _warden().stdin
    assert pipe is not None
    os.write(pipe.fileno(), json.dumps([watched, item]).encode() + b"\n")


@functools.cache
def _warden() -> subprocess.Popen[bytes]:
    return subprocess.Popen(
        [sys.executable, "-I", "-S", __file__],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )


def _main() -> None:
    items = {item: watched for watched, item in map(json.loads, sys.stdin)}
    left = [item for item, watched in items.items() if watched]
    for item in left:
        if isinstance(item, int):
            with contextlib.suppress(OSError):
                os.killpg(item, signal.SIGKILL)
    for item in left:
        if isinstance(item, str):
            shutil.rmtree(item, ignore_errors=True)


if __name__ == "__main__":
    _main()
