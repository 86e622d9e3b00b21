"""The two kinds of MongoDB that a run can have, and the faults of each."""

import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Self

from pymongo.errors import PyMongoError

from chaos.evidence import Fault
from chaos.faults import NODES, WORKERS, Planned, hit_servers
from chaos.patience import PATIENCE_SECONDS
from harness import Mongo, ReplicaSet, wait_for
from harness.sharded import ShardedCluster

DATABASE = "chaos"
#: Longer than a lease, a claim's ownership and the silence after which a node is not live.
_ROUTER_SKEW_SECONDS = 120


class Replicated(ReplicaSet):
    @property
    def servers(self) -> dict[str, Mongo]:
        return {f"mongodb{number}": member for number, member in enumerate(self.members, 1)}

    @property
    def ports(self) -> list[int]:
        """Those that nodes connect to."""
        return [member.port for member in self.members]

    def url_for(self, process: str | None) -> str:
        return self.database_url(DATABASE)

    def hit(self, fault: Planned) -> Iterator[Fault]:
        primary = self.primary(120)
        others = [member for member in self.members if member is not primary]
        began = time.monotonic()
        if fault.kind == "step down":
            self.step_down(120)
        else:
            hit_servers(fault, {"primary": [primary], "secondary": others[:1]}.get(fault.target, others))
            self.primary(120)
        yield Fault(fault.kind, fault.part, fault.target, began, time.monotonic())


class Sharded(ShardedCluster):
    """Each shard is one server, since a small machine cannot carry two sets of three."""

    def __init__(self) -> None:
        super().__init__(_ROUTER_SKEW_SECONDS)

    def __enter__(self) -> Self:
        super().__enter__()
        try:
            self.shard_collections(DATABASE)
        except BaseException:
            self.__exit__()
            raise
        return self

    @property
    def servers(self) -> dict[str, Mongo]:
        right, ahead = self.routers
        return {"config": self.config, **self.shards, "router": right, "fast router": ahead}

    @property
    def ports(self) -> list[int]:
        return [router.port for router in self.routers]

    def url_for(self, process: str | None) -> str:
        """A node and a worker for each router. The third node and the operator use both."""
        for router, *users in zip(self.routers, NODES, WORKERS, strict=False):
            if process in users:
                return router.database_url(DATABASE)
        return self.database_url(DATABASE)

    def hit(self, fault: Planned) -> Iterator[Fault]:
        began = time.monotonic()
        if fault.kind == "move":
            wait_for(lambda: self._moves(fault.target), PATIENCE_SECONDS, "a chunk to move", every=0.5)
        else:
            hit_servers(fault, [self.servers[fault.target]])
            wait_for(self._answers, PATIENCE_SECONDS, "both routers to reach both shards", every=0.25)
        yield Fault(fault.kind, fault.part, fault.target, began, time.monotonic())

    def _moves(self, target: str) -> bool:
        """There and back, so that both shards keep a part of the collection."""
        collection = f"{DATABASE}.{target}"
        with suppress(PyMongoError):
            for _ in range(2):
                self.move(collection, self.chunks(collection)[0])
            return True
        return False

    def _answers(self) -> bool:
        with suppress(PyMongoError):
            return all(router.command("listDatabases", timeout=5) for router in self.routers)
        return False


MONGODBS = {"replica-set": Replicated, "sharded": Sharded}
