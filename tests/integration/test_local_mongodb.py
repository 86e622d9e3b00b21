"""The server of `dev` and of the pytest fixture: where its program comes from, and which port it takes."""

import socket
import sys
from urllib.parse import urlsplit

import pytest
from pymongo import MongoClient

from celery_mongobeat.dev.mongodb import LocalMongoDB, ServerFailed
from celery_mongobeat.dev.programs import ProgramMissing, find_mongod
from harness import binaries


def test_it_keeps_its_port_unless_that_is_taken(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as other:
        taken = other.getsockname()[1]
        (tmp_path / "port").write_text(str(taken))
        with LocalMongoDB(binaries.mongod(), tmp_path) as server, MongoClient(server.url("shop")) as client:
            client.shop.orders.insert_one({"_id": 1})
    port = urlsplit(server.url("shop")).port
    assert (port != taken, server.alive, (tmp_path / "port").read_text()) == (True, False, f"{port}\n")


def test_a_server_that_cannot_start_says_why(tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data" / "storage.bson").write_text("damaged")
    with pytest.raises(ServerFailed, match=r"did not start .*mongod\.log: .*(metadata|storage\.bson)"):
        LocalMongoDB(binaries.mongod(), tmp_path).__enter__()


def test_mongod_comes_from_the_path_or_else_from_the_users_cache(tmp_path, monkeypatch):
    program = binaries.mongod()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setitem(sys.modules, "rattler", None)  # As without the extra.
    monkeypatch.setenv("PATH", str(program.parent))
    assert find_mongod() == program

    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(ProgramMissing, match=r"mongod is not on PATH.*\[dev\]"):
        find_mongod()

    fetched = tmp_path / "mongobeat" / "mongodb-8.0"
    fetched.mkdir()
    (fetched / ".complete").touch()
    assert find_mongod() == fetched / "bin" / "mongod"
