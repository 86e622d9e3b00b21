"""Real `celery` processes on an app given as source text."""

import os
import shutil
import subprocess
import sys
import textwrap
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from celery_mongobeat.dev import warden
from harness import journal
from harness.binaries import ROOT, TOOLS
from harness.process import Process
from harness.release import PACKAGE_VARIABLE

Env = Mapping[str, str] | None


def is_setting(variable: str) -> bool:
    """Whether an environment variable could point a test at someone's real servers."""
    return variable.startswith(("MONGOBEAT_", "CELERY_"))


class Cluster:
    """A temporary `folder`, and the processes that run in it. They all get the variables in `env`."""

    def __init__(self, env: Env = None) -> None:
        self.folder = warden.temporary_folder("cluster")
        self.env = dict(env or {})
        self.processes: list[Process] = []
        self._journal = self.folder / "journal.jsonl"
        self._journal.touch()

    def write_app(self, source: str, module: str = "app") -> Path:
        """Write a module for processes that start from now on. Its tasks may call `harness.record`."""
        path = self.folder / f"{module}.py"
        path.write_text(textwrap.dedent(source), encoding="utf-8")
        # Python would take an edit of the same size within the same second for no change.
        shutil.rmtree(self.folder / "__pycache__", ignore_errors=True)
        return path

    def beat(
        self,
        *args: str,
        name: str | None = None,
        app: str = "app",
        scheduler: str | None = "celery_mongobeat.Scheduler",
        loglevel: str = "INFO",
        env: Env = None,
        skew: float = 0,
    ) -> Process:
        """Start a beat and return at once. `scheduler=None` leaves out `-S`, which gives stock beat."""
        name = name or self._next_name("beat")
        command = ["-A", app, "beat", "-l", loglevel, "-s", f"{name}.schedule"]
        if scheduler:
            command += ["-S", scheduler]
        return self.celery(*command, *args, name=name, env=env, skew=skew)

    def worker(
        self,
        *args: str,
        name: str | None = None,
        app: str = "app",
        pool: str = "threads",
        concurrency: int = 4,
        loglevel: str = "INFO",
        env: Env = None,
        skew: float = 0,
        wait: bool = True,
    ) -> Process:
        """Start a worker and, with `wait`, return when it logs that it is ready (at level INFO)."""
        name = name or self._next_name("worker")
        command = ["-A", app, "worker", "-l", loglevel, "-n", f"{name}@localhost"]
        command += ["-P", pool, "-c", str(concurrency)]
        command += ["--without-mingle", "--without-gossip", "--without-heartbeat"]
        worker = self.celery(*command, *args, name=name, env=env, skew=skew)
        if wait:
            worker.wait_for_log(f"{name}@localhost ready.")
        return worker

    def celery(self, *args: str, name: str | None = None, env: Env = None, skew: float = 0) -> Process:
        """Start any `celery` command and return at once."""
        return self.python("-m", "celery", *args, name=name or self._next_name("celery"), env=env, skew=skew)

    def python(self, *args: str, name: str | None = None, env: Env = None, skew: float = 0) -> Process:
        """Start Python and return at once. Its wall clock is `skew` seconds ahead."""
        name = name or self._next_name("python")
        process = Process(
            name, [sys.executable, *args], self.folder / f"{name}.log", self._environment(name, env, skew)
        )
        self.processes.append(process)
        return process

    def mongobeat(
        self, *args: str, app: str | None = None, env: Env = None, input: str = "", timeout: float = 60
    ) -> subprocess.CompletedProcess[str]:
        """Run `celery [-A app] mongobeat ...` to its end, whatever its exit code."""
        command = [sys.executable, "-m", "celery", *(["-A", app] if app else []), "mongobeat", *args]
        return subprocess.run(
            command,
            cwd=self.folder,
            env=self._environment("command", env, 0),
            input=input,
            capture_output=True,
            encoding="utf-8",
            timeout=timeout,
        )

    def records(self, **wanted: object) -> list[dict[str, Any]]:
        """The lines from `harness.record` whose fields have the wanted values, oldest first."""
        lines = journal.read(self._journal)
        return [line for line in lines if all(line.get(key) == value for key, value in wanted.items())]

    def logs(self, lines: int = 60) -> str:
        """The end of every process's log."""
        return "\n".join(
            f"--- {process.name} ({'running' if process.alive else f'exit {process.returncode}'})\n"
            + process.tail(lines)
            for process in self.processes
        )

    def close(self) -> None:
        for process in self.processes:
            process.kill()
        warden.remove_folder(self.folder)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def _next_name(self, kind: str) -> str:
        return f"{kind}{1 + sum(process.name.startswith(kind) for process in self.processes)}"

    def _environment(self, name: str, env: Env, skew: float) -> dict[str, str]:
        chosen = {**self.env, **(env or {})}
        package = chosen.get(PACKAGE_VARIABLE, ROOT)
        path = [self.folder, package, TOOLS, *([TOOLS / "harness" / "skewed"] if skew else [])]
        return {
            **{key: value for key, value in os.environ.items() if not is_setting(key)},
            "PYTHONPATH": os.pathsep.join(map(str, path)),
            "PYTHONUNBUFFERED": "1",
            "C_FORCE_ROOT": "1",
            "HARNESS_JOURNAL": str(self._journal),
            "HARNESS_PROCESS": name,
            "HARNESS_SKEW": str(skew),
            **chosen,
        }
