"""Where a server's program is: on PATH, or else fetched once from conda-forge.

Run as a script, this file does the fetching.
"""

import fcntl
import os
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

MONGODB_RELEASE = "8.0"


class ProgramMissing(Exception):
    """The program is not on PATH, and cannot be fetched."""


def find_mongod(cache: Path | None = None) -> Path:
    """`cache` is the folder for fetched programs. By default all projects of a user share one."""
    cache = cache or Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "mongobeat")
    return on_path("mongod") or fetched("mongod", "mongodb", MONGODB_RELEASE, cache)


def on_path(program: str) -> Path | None:
    found = shutil.which(program)
    return Path(found).absolute() if found else None


def fetched(program: str, package: str, release: str | None, cache: Path) -> Path:
    prefix = cache.absolute() / (f"{package}-{release}" if release else package)
    # A conda package has its prefix written into its files, so it cannot be installed aside and renamed.
    # The marker tells a finished install from an interrupted one.
    marker = prefix / ".complete"
    cache.mkdir(parents=True, exist_ok=True)
    with open(f"{prefix}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not marker.exists():
            if find_spec("rattler") is None:
                raise ProgramMissing(
                    f"{program} is not on PATH. Install it, or install mongobeat with the extra [dev], "
                    "which fetches it"
                )
            spec = f"{package} {release}.*" if release else package
            print(f"Fetching {spec} from conda-forge into {prefix}. This happens once.", file=sys.stderr)
            shutil.rmtree(prefix, ignore_errors=True)
            # In a child, since rattler leaves threads behind and callers fork. It shares the lock, which
            # so lasts as long as the install even if this process is killed.
            command = [sys.executable, "-P", __file__, spec, str(prefix)]
            if subprocess.run(command, pass_fds=[lock.fileno()]).returncode:
                raise ProgramMissing(f"{program} is not on PATH, and fetching it failed: see the error above")
            marker.touch()
    return prefix / "bin" / program


async def _install(spec: str, prefix: str) -> None:
    from rattler import VirtualPackage, install, solve

    records = await solve(["conda-forge"], [spec], virtual_packages=VirtualPackage.detect())
    await install(records, prefix, show_progress=sys.stderr.isatty())


if __name__ == "__main__":
    import asyncio

    exit_code = 0
    try:
        asyncio.run(_install(*sys.argv[1:]))
    except (Exception, KeyboardInterrupt) as error:
        print(f"{type(error).__name__}: {error}", file=sys.stderr, flush=True)
        exit_code = 1
    # Without shutting the interpreter down under rattler's threads, which still run.
    os._exit(exit_code)
