"""The guide's way to install from git works with the pip that a new environment has."""

import subprocess
import sys

from tests.manual_pages import ROOT, code_spans, read


def test_the_git_url_of_the_guide_installs(tmp_path):
    (requirement,) = [span for span in code_spans(read("docs/guides/move.md")) if "git+file:" in span]
    (tmp_path / "requirements.txt").write_text(
        requirement.replace("/path/to/clone", ROOT.as_uri().removeprefix("file://"))
    )
    # The scripts never upgrade pip, so this is the one that came with Python.
    pip = [
        sys.executable,
        "-m",
        "pip",
        "install",
        "--no-index",
        "--no-deps",
        "--no-build-isolation",
        "--no-compile",
    ]
    done = subprocess.run(
        [*pip, "--target", "site", "-r", "requirements.txt"], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert (tmp_path / "site" / "celery_mongobeat" / "__init__.py").exists()
