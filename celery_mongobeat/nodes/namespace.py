"""What a namespace records of itself: whose it is, its broker, its zone and its key. No I/O."""

import hmac
from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self

from ..db.codec import FLAG, TEXT, Codec, Key, list_of
from ..errors import ConfigError
from ..text import printable
from .heartbeat import POOL_SIZE, NodeHeartbeat, PoolSize

#: What a heartbeat has for an app without a name of its own. Such an app matches any.
_NO_NAMES = ("", "None", "__main__")
_MAX_OTHER_POOL_SIZES = 1000


class NamespaceRecord(NamedTuple):
    #: Random. Arguments are compared by digests with this key, so that a digest that is shown tells nothing.
    key: str
    apps: tuple[str, ...] = ()
    timezone: str | None = None  # The nodes', for jobs that a client without an app registers.
    broker: str | None = None  # Its address.
    marker: str | None = None  # What nodes keep in that broker, to know it by under any address.
    pool_sizes: tuple[PoolSize, ...] = ()  # Those that nodes have had, oldest first.
    is_used: bool = False  # A node or an import has written to the namespace.
    is_adopted: bool = False  # An operator has said to go on without the entries of other schedulers.
    #: 0.1.0 stored Celery's options unchecked. Those of the jobs after this name are yet to be checked.
    unchecked_after: str | None = None

    def digest(self, text: str) -> str:
        return hmac.digest(self.key.encode(), text.encode(errors="backslashreplace"), "sha256").hex()[:16]

    def with_apps(self, names: Sequence[str]) -> Self:
        named = (name for name in names if name not in _NO_NAMES)
        return self._replace(apps=tuple(dict.fromkeys((*self.apps, *named))))

    def with_nodes_of_0_1_0(self, nodes: Sequence[NodeHeartbeat], own_broker: str | None = None) -> Self:
        """Those nodes record nothing, and the namespace is theirs all the same."""
        former = [node for node in nodes if node.is_of_0_1_0]
        record, brokers = self.with_apps([node.app for node in former]), [node.broker for node in former]
        if former:
            record = record._replace(unchecked_after="")
        if record.broker is None and brokers and own_broker not in brokers:
            return record._replace(broker=brokers[0])
        return record

    def dated(self, pools: Mapping[str, int], now: int) -> tuple[PoolSize, ...]:
        """A node's pools, each with when its size first appeared."""
        since = {(each.name, each.size): each.since for each in self.pool_sizes}
        return tuple(PoolSize(*pool, since.get(pool, now)) for pool in pools.items())

    def with_pools(self, pools: Mapping[str, int], now: int) -> Self:
        sizes = tuple(dict.fromkeys((*self.pool_sizes, *self.dated(pools, now))))
        return self._replace(pool_sizes=sizes[-_MAX_OTHER_POOL_SIZES - len(pools) :])

    def check_app(self, app: str, namespace: str) -> None:
        """Raise `ConfigError` if the namespace belongs to other apps."""
        if self.apps and app not in (*self.apps, *_NO_NAMES):
            owners = f"app{'s' if len(self.apps) > 1 else ''} {', '.join(map(repr, self.apps))}"
            raise ConfigError(
                printable(
                    f"the namespace {namespace!r} belongs to the {owners}, and this app is {app!r}. "
                    "They would take each other's ticks. If this is another app, set mongobeat_namespace "
                    "to a name of its own. If it is the same one, add its name: celery -A APP mongobeat adopt"
                )
            )


NAMESPACE_RECORD = Codec(
    NamespaceRecord,
    {
        "key": Key("key", TEXT),
        "apps": Key("apps", list_of(TEXT), (), always_written=True),
        "timezone": Key("timezone", TEXT, None, always_written=True),
        "broker": Key("broker", TEXT, None, always_written=True),
        "marker": Key("marker", TEXT, None, always_written=True),
        "pools": Key("pool_sizes", list_of(POOL_SIZE.kind), (), always_written=True),
        "used": Key("is_used", FLAG, False, always_written=True),
        "adopted": Key("is_adopted", FLAG, False, always_written=True),
        "uncheckedAfter": Key("unchecked_after", TEXT, None, always_written=True),
    },
)
