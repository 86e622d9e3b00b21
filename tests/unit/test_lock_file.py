"""The lock file covers the test and lint environment, and has nothing but names and versions."""

import re

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from scripts.environment import LOCK, LOCKED_GROUPS, group_requirements, project_requirements

LINES = [line for line in LOCK.read_text(encoding="utf-8").splitlines() if not line.startswith("#")]


def test_each_line_is_a_name_and_a_version():
    assert [line for line in LINES if not re.fullmatch(r"[a-z0-9-]+==[\w.]+", line)] == []


def test_each_requirement_has_a_locked_version_that_fits():
    versions = dict(line.split("==") for line in LINES)

    def is_locked(requirement):
        version = versions.get(canonicalize_name(requirement.name))
        return version is not None and version in requirement.specifier

    wanted = [*project_requirements(), *group_requirements(LOCKED_GROUPS)]
    assert [each for each in wanted if not is_locked(Requirement(each))] == [], "Run scripts/lock"
