"""MongoDB behind two routers whose clocks differ."""

import os
import subprocess
from contextlib import ExitStack
from functools import partial
from typing import Any, Self

from pymongo import MongoClient
from pymongo.errors import PyMongoError

from harness import binaries
from harness.mongo import Mongo
from harness.process import Process
from harness.waiting import wait_for

COLLECTIONS = ("cron_lock", "cron_run")


class Router(Mongo):
    """A `mongos` whose wall clock is `skew` seconds ahead. That needs `cc`."""

    def __init__(self, config: str, skew: int) -> None:
        super().__init__()
        self._config, self._skew = config, skew

    def _launch(self) -> Process:
        command = [binaries.mongod().with_name("mongos"), f"--configdb={self._config}", "--quiet"]
        command += ["--bind_ip=127.0.0.1", f"--port={self.port}", "--nounixsocket"]
        command += ["--setParameter=mongosShutdownTimeoutMillisForSignaledShutdown=100"]
        command += ["--setParameter=enableTestCommands=1"]
        env = dict(os.environ)
        if self._skew:
            source, library = binaries.TOOLS / "harness" / "skewed" / "ahead.c", self.folder / "ahead.so"
            subprocess.run(
                ["cc", "-shared", "-fPIC", f"-DSKEW={self._skew}", "-o", library, source], check=True
            )
            env["LD_PRELOAD"] = str(library)
        return Process(self.name, command, self.folder / "server.log", env)


class ShardedCluster:
    """Two shards. Of its `routers`, the first has the true time and the second is `skew` seconds ahead."""

    def __init__(self, skew: int) -> None:
        self._servers = ExitStack()
        self.config = Mongo(args=["--replSet=config", "--configsvr", "--oplogSize=64"])
        shard = ["--shardsvr", "--oplogSize=64", "--setParameter=orphanCleanupDelaySecs=0"]
        self.shards = {name: Mongo(args=[f"--replSet={name}", *shard]) for name in ("east", "west")}
        self.routers = [Router(f"config/{self.config.address}", each) for each in (0, skew)]
        for server in (self.config, *self.shards.values(), *self.routers):
            self._servers.callback(server.close)

    def __enter__(self) -> Self:
        with self._servers:
            self._start()
            self._servers = self._servers.pop_all()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._servers.close()

    def database_url(self, database: str) -> str:
        """With both routers, so the driver picks one for each request."""
        return f"mongodb://{','.join(router.address for router in self.routers)}/{database}"

    def shard_collections(self, database: str) -> None:
        """As docs/sharding.md says."""
        with MongoClient(self.routers[0].url) as router:
            for collection in COLLECTIONS:
                router[database][collection].create_index([("_id", "hashed")])
                router.admin.command("shardCollection", f"{database}.{collection}", key={"_id": "hashed"})

    def chunks(self, collection: str) -> list[dict[str, Any]]:
        """`collection` is a full name, such as "app.cron_lock". Each chunk has `min`, `max` and `shard`."""
        with MongoClient(self.routers[0].url) as router:
            uuid = router.config.collections.find_one(collection)["uuid"]
            return list(router.config.chunks.find({"uuid": uuid}, sort=[("min", 1)]))

    def move(self, collection: str, chunk: dict[str, Any]) -> None:
        """To the other shard. The first one deletes its copy at once, or the chunk could not come back."""
        (other,) = self.shards.keys() - {chunk["shard"]}
        move = {"moveChunk": collection, "bounds": [chunk["min"], chunk["max"]], "to": other}
        self.routers[0].command(move | {"_waitForDelete": True}, timeout=120)

    def _start(self) -> None:
        sets = {"config": self.config, **self.shards}
        for server in sets.values():
            server.start(wait=False)
        for name, server in sets.items():
            members = [{"_id": 0, "host": server.address}]
            server.start().command({"replSetInitiate": {"_id": name, "members": members}})
        for router in self.routers:
            router.start(wait=False)
        for router in self.routers:
            router.start()
        for name in self.shards:
            wait_for(partial(self._adds_shard, name), what="a shard to join")

    def _adds_shard(self, name: str) -> bool:
        try:
            self.routers[0].command({"addShard": f"{name}/{self.shards[name].address}"})
        except PyMongoError:
            return False
        return True
