"""MongoDB, standalone and as a replica set."""

import contextlib
import uuid
from collections.abc import Iterator, Sequence
from typing import Any, Self

from pymongo import MongoClient
from pymongo.errors import ConnectionFailure, OperationFailure, PyMongoError

from celery_mongobeat.dev.mongodb import mongod_command
from harness import binaries
from harness.process import Process
from harness.server import Server
from harness.waiting import wait_for


def _fresh_name() -> str:
    return f"test_{uuid.uuid4().hex[:12]}"


class Mongo(Server):
    """A `mongod` with fail points enabled. With `auth`, its URLs sign in as a root user."""

    USER = "root"
    PASSWORD = "harness-secret"

    def __init__(self, *, auth: bool = False, cache_gb: float = 0.25, args: Sequence[str] = ()) -> None:
        super().__init__()
        self.address = f"127.0.0.1:{self.port}"
        self._auth = auth
        self._has_user = False
        self._cache_gb = cache_gb
        self._args = [*(["--auth"] if auth else []), *args]

    @property
    def url(self) -> str:
        return self.database_url("")

    def database_url(self, database: str) -> str:
        if self._auth:
            return f"mongodb://{self.USER}:{self.PASSWORD}@{self.address}/{database}?authSource=admin"
        return f"mongodb://{self.address}/{database}"

    def fresh_url(self) -> str:
        return self.database_url(_fresh_name())

    def command(self, command: str | dict[str, Any], *, timeout: float = 30) -> dict[str, Any]:
        """Run an admin command on this very server."""
        url = self.url if self._has_user else f"mongodb://{self.address}"
        milliseconds = int(timeout * 1000)
        client: MongoClient[dict[str, Any]] = MongoClient(
            url,
            directConnection=True,
            serverSelectionTimeoutMS=milliseconds,
            connectTimeoutMS=milliseconds,
            socketTimeoutMS=milliseconds,
        )
        with client:
            return client.admin.command(command)

    @contextlib.contextmanager
    def fail_point(self, mode: object = "alwaysOn", name: str = "failCommand", **data: Any) -> Iterator[None]:
        """Turn a fail point on for the block: `fail_point({"times": 1}, failCommands=["update"], ...)`."""
        self.command({"configureFailPoint": name, "mode": mode, "data": data})
        try:
            yield
        finally:
            self.command({"configureFailPoint": name, "mode": "off"})

    def _launch(self) -> Process:
        (self.folder / "data").mkdir(exist_ok=True)
        command = [
            *mongod_command(binaries.mongod(), self.port, self._cache_gb),
            "--setParameter=enableTestCommands=1",
            # A member of a replica set would linger for 15 s after SIGTERM.
            "--setParameter=shutdownTimeoutMillisForSignaledShutdown=100",
            *self._args,
        ]
        return Process(self.name, command, self.folder / "server.log")

    def _answers(self) -> bool:
        try:
            self.command("ping", timeout=1)
        except ConnectionFailure:
            return False
        if self._auth and not self._has_user:
            self.command({"createUser": self.USER, "pwd": self.PASSWORD, "roles": ["root"]})
            self._has_user = True
        return True


class ReplicaSet:
    """Its `members`, three unless told, elect a primary within seconds. The faults here hit all of them."""

    NAME = "rs"

    def __init__(self, *, members: int = 3, cache_gb: float = 0.25) -> None:
        args = [f"--replSet={self.NAME}", "--oplogSize=256"]
        self.members = [Mongo(cache_gb=cache_gb, args=args) for _ in range(members)]
        self._initiated = False

    @property
    def url(self) -> str:
        return self.database_url("")

    def database_url(self, database: str) -> str:
        hosts = ",".join(member.address for member in self.members)
        return f"mongodb://{hosts}/{database}?replicaSet={self.NAME}"

    def fresh_url(self) -> str:
        return self.database_url(_fresh_name())

    def start(self) -> Self:
        """Start the members that are down, and wait for a primary."""
        for member in self.members:
            member.start(wait=False)
        for member in self.members:
            member.start()
        if not self._initiated:
            config = {
                "_id": self.NAME,
                "members": [{"_id": n, "host": member.address} for n, member in enumerate(self.members)],
                # Any shorter, and a busy machine has elections that nobody asked for.
                "settings": {"electionTimeoutMillis": 2000, "heartbeatIntervalMillis": 250},
            }
            self.members[0].command({"replSetInitiate": config})
            self._initiated = True
            wait_for(lambda: all(map(self._role, self.members)), 120, "all members to join")
        self.primary()
        return self

    def primary(self, timeout: float = 60) -> Mongo:
        """The member that takes writes, once there is one."""
        return wait_for(
            lambda: next((member for member in self.members if self._role(member) == "primary"), None),
            timeout,
            "a primary",
        )

    def step_down(self, timeout: float = 60) -> Mongo:
        """Make the primary hand over, and return the new one."""
        old = self.primary(timeout)

        def successor() -> Mongo | None:
            current = self.primary(timeout)
            if current is not old:
                return current
            # Refused until a secondary has caught up and may stand for election.
            with contextlib.suppress(OperationFailure, ConnectionFailure):
                old.command({"replSetStepDown": 3, "secondaryCatchUpPeriodSecs": 2})
            return None

        return wait_for(successor, timeout, "another primary")

    @staticmethod
    def _role(member: Mongo) -> str | None:
        if not member.alive:
            return None
        try:
            hello = member.command("hello", timeout=1)
        except PyMongoError:
            return None
        return "primary" if hello["isWritablePrimary"] else "secondary" if hello.get("secondary") else None

    def stop(self) -> None:
        for member in self.members:
            member.stop()

    def kill(self) -> None:
        for member in self.members:
            member.kill()

    def freeze(self) -> None:
        for member in self.members:
            member.freeze()

    def thaw(self) -> None:
        for member in self.members:
            member.thaw()

    def restart(self) -> None:
        self.stop()
        self.start()

    def close(self) -> None:
        for member in self.members:
            member.close()

    def __enter__(self) -> Self:
        try:
            return self.start()
        except BaseException:
            self.close()
            raise

    def __exit__(self, *exc_info: object) -> None:
        self.close()
