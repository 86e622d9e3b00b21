"""The virtual environments that the scripts run in."""

import sys

if sys.version_info < (3, 11):  # noqa: UP036
    sys.exit("This needs Python 3.11 or later as python3.")

import fcntl
import os
import subprocess
import tomllib
import venv
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NoReturn

ROOT = Path(__file__).resolve().parent.parent
LOCK = ROOT / "requirements.lock"
#: The dependency groups of `.venv`. The lock file has a version for each package that they bring.
LOCKED_GROUPS = ("test", "lint")


def prepare(folder: str, groups: Sequence[str], *, lowest: bool = False) -> Path:
    """Return the Python of an environment with the project, its extras and these dependency groups.

    Versions are those of the lock file. With `lowest`, the project's own dependencies are held at their
    lower bounds instead, and pip chooses the rest to fit.
    """
    project = _config()["project"]
    arguments = ["--editable", f"{ROOT}[{','.join(project['optional-dependencies'])}]"]
    arguments += group_requirements(groups)
    if lowest:
        arguments += [bound.replace(">=", "==") for bound in project_requirements()]
    else:
        arguments += ["--constraint", str(LOCK)]

    path = ROOT / folder
    python = path / "bin" / "python"
    stamp = path / "installed.txt"
    wanted = repr((arguments, project, LOCK.read_text(encoding="utf-8")))
    path.mkdir(exist_ok=True)
    with open(path / "install.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (python.exists() and stamp.exists() and stamp.read_text(encoding="utf-8") == wanted):
            print(f"Installing into {folder}", file=sys.stderr)
            if not (python.exists() and python.with_name("pip").exists()):
                venv.create(path, with_pip=True, symlinks=True)
            pip = [str(python), "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
            # Most modules are never imported. Python compiles the others when they first are.
            if subprocess.run([*pip, "--no-compile", *arguments]).returncode:
                sys.exit(f"Could not install into {folder}.")
            stamp.write_text(wanted, encoding="utf-8")
    return python


def become(python: Path, *args: str) -> NoReturn:
    """Replace this process with that Python, as if its environment were activated."""
    os.environ["PATH"] = f"{python.parent}{os.pathsep}{os.environ['PATH']}"
    # Tests start hundreds of processes, and without this cache each would compile the project again.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    os.execv(python, [str(python), *args])


def project_requirements() -> list[str]:
    """The project's dependencies, and those of all its extras."""
    project = _config()["project"]
    extras = project["optional-dependencies"].values()
    listed = [*project["dependencies"], *(each for extra in extras for each in extra)]
    return [each for each in listed if not each.startswith(f"{project['name']}[")]


def group_requirements(groups: Sequence[str]) -> list[str]:
    # Expanded here, since only pip 25.1 and later knows dependency groups.
    known = _config()["dependency-groups"]
    return [item for group in groups for item in _members(known, group)]


def _config() -> dict[str, Any]:
    return tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))


def _members(groups: dict[str, Any], name: str) -> Iterator[str]:
    for item in groups[name]:
        if isinstance(item, str):
            yield item
        else:
            yield from _members(groups, item["include-group"])
