"""The last release, out of git's history, for running beside today's code."""

import functools
import shutil
import subprocess
import tomllib
from configparser import ConfigParser
from pathlib import Path

from celery_mongobeat.dev import warden
from harness.binaries import ROOT

RELEASE = "7944066"
_COMMIT = "7944066a3ab134b2a0b97c114b9288044429a759"

#: A process of a `Cluster` that has this variable imports the package from that folder.
PACKAGE_VARIABLE = "HARNESS_PACKAGE_FOLDER"


@functools.cache
def unpack_release() -> Path:
    """A temporary folder that holds the release's `celery_mongobeat` until this process ends."""
    archive = subprocess.run(
        ["git", "archive", _COMMIT, "celery_mongobeat", "pyproject.toml"], cwd=ROOT, capture_output=True
    )
    if archive.returncode:
        raise RuntimeError(
            f"Cannot read release {RELEASE} from git. A shallow clone needs `git fetch --unshallow`.\n"
            + archive.stderr.decode(errors="replace")
        )
    folder = warden.temporary_folder("release")
    subprocess.run(["tar", "-x"], input=archive.stdout, cwd=folder, check=True)
    # The release's processes import the harness too, which needs today's `dev`. No node or worker uses it.
    dev = Path("celery_mongobeat", "dev")
    shutil.copytree(ROOT / dev, folder / dev, dirs_exist_ok=True)
    # The release takes its version from the package's metadata, and would announce the installed one.
    (metadata := folder / "mongobeat-0.1.0.dist-info").mkdir()
    (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: mongobeat\nVersion: 0.1.0\n")
    entry_points = ConfigParser()
    entry_points.read_dict(tomllib.loads((folder / "pyproject.toml").read_text())["project"]["entry-points"])
    with (metadata / "entry_points.txt").open("w") as file:
        entry_points.write(file)
    return folder


def release_env() -> dict[str, str]:
    """As `env` of a `Cluster`, or of one of its processes, this makes it run the release."""
    return {PACKAGE_VARIABLE: str(unpack_release())}
