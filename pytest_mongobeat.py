"""The pytest plugin, which gives the fixture `mongobeat_client`.

pytest imports this at every start. It is outside the package, so that a run which never uses the fixture
imports neither mongobeat nor Celery.
"""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from celery_mongobeat import Client


@pytest.fixture(scope="session")
def _mongobeat_url() -> Iterator[str]:
    from celery_mongobeat.dev.fixture import temporary_database

    with temporary_database() as url:
        yield url


@pytest.fixture
def mongobeat_client(_mongobeat_url: str) -> Iterator["Client"]:
    """A `Client` on an empty database of a private MongoDB. During the test, every client uses it."""
    from celery_mongobeat.dev.fixture import client_on_emptied

    with client_on_emptied(_mongobeat_url) as client:
        yield client
