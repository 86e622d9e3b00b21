"""What the fixture `mongobeat_client` does. The plugin imports this only when a test asks for it."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from pymongo import MongoClient

from ..client.base import connection_of
from ..client.client import Client
from ..forced_settings import forcing
from . import warden
from .mongodb import LocalMongoDB
from .programs import find_mongod

#: More than a client's default, for a CI machine that is busy.
_TIMEOUT_SECONDS = 30


@contextmanager
def temporary_database() -> Iterator[str]:
    """Gives the URL of a database on a server that lasts as long as the block."""
    program, folder = find_mongod(), warden.temporary_folder("tests")
    try:
        with LocalMongoDB(program, folder) as server:
            with _only_on(server.url("tests")) as client:
                connection_of(client).ensure_indexes()
            yield server.url("tests")
    finally:
        warden.remove_folder(folder)


@contextmanager
def client_on_emptied(url: str) -> Iterator[Client]:
    """Inside, every client of this process uses this database, and one namespace."""
    # Deleting the documents takes milliseconds. A new database would have to build its indexes.
    with MongoClient[dict[str, Any]](url) as connection:
        database = connection.get_default_database()
        for collection in database.list_collection_names():
            database[collection].delete_many({})
    with _only_on(url) as client:
        yield client


@contextmanager
def _only_on(url: str) -> Iterator[Client]:
    with (
        forcing(url=url, database=None, client_options={}, namespace="default"),
        Client(timeout=_TIMEOUT_SECONDS) as client,
    ):
        yield client
