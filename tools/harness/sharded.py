"""MongoDB behind two routers whose clocks differ."""

import os
import subprocess
from contextlib import ExitStack
from functools import partial
from typing import Self

from pymongo.errors import PyMongoError

from harness import binaries
from harness.mongo import Mongo
from harness.process import Process
from harness.waiting import wait_for


class Router(Mongo):
    """A `mongos` whose wall clock is `skew` seconds ahead, from `skew_clock()` on. That needs `cc`."""

    def __init__(self, config: str, skew: int) -> None:
        super().__init__()
        self._config, self._skew = config, skew

    def skew_clock(self) -> None:
        """Not from the start, when each of the router's timed waits would last longer by the skew."""
        (self.folder / "ahead").touch()

    def _launch(self) -> Process:
        command = [binaries.mongod().with_name("mongos"), f"--configdb={self._config}", "--quiet"]
        command += ["--bind_ip=127.0.0.1", f"--port={self.port}", "--nounixsocket"]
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
        self._config = Mongo(args=["--replSet=config", "--configsvr", "--oplogSize=64"])
        self.shards = {
            name: Mongo(args=[f"--replSet={name}", "--shardsvr", "--oplogSize=64"])
            for name in ("east", "west")
        }
        self.routers = [Router(f"config/{self._config.address}", each) for each in (0, skew)]
        for server in (self._config, *self.shards.values(), *self.routers):
            self._servers.callback(server.close)

    def __enter__(self) -> Self:
        with self._servers:
            self._start()
            self._servers = self._servers.pop_all()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._servers.close()

    def _start(self) -> None:
        sets = {"config": self._config, **self.shards}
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
        self.routers[1].skew_clock()

    def _adds_shard(self, name: str) -> bool:
        try:
            self.routers[0].command({"addShard": f"{name}/{self.shards[name].address}"})
        except PyMongoError:
            return False
        return True
