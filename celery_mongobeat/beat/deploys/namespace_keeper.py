"""A node's part in its namespace's record: it joins, finds out whether it has the recorded broker, and
keeps the record true."""

import secrets
from collections.abc import Callable, Sequence

from ...db.connection import Connection
from ...nodes.heartbeat import BrokerMatch, NodeHeartbeat
from ...nodes.namespace import NamespaceRecord
from ...nodes.namespace_records import NamespaceRecords
from ...nodes.registry import Nodes
from ...timing import DAY_MS, MINUTE_MS, SECOND_MS
from ..pacing import Every
from ..publish import Publisher

#: A node's broker replaces the recorded one when the node has seen none on that one send for this long.
REPLACE_BROKER_MS = 10 * MINUTE_MS
_CHECK_MS = 30 * SECOND_MS
_MARKER_LIFE_MS = 7 * DAY_MS

#: Called before anything is written to a namespace for the first time. False means not yet.
FirstStart = Callable[[], bool]


class NamespaceKeeper:
    record: NamespaceRecord  # Once it has joined.

    def __init__(
        self, db: Connection, publisher: Publisher, app: str, first_start: FirstStart | None
    ) -> None:
        self._db, self._records, self._publisher = db, NamespaceRecords(db), publisher
        self._app, self._first_start = app, first_start
        self.has_joined = False
        self.match = BrokerMatch.NONE
        self._timer = Every(db.runtime, _CHECK_MS)
        self._known_nodes: list[str] = []
        self._marker_found: str | None = None  # The broker may lose it. This node then puts it back.
        self._is_unsure = False
        self._working_since: float | None = None

    def join(self) -> bool:
        """Whether the node may begin. Raises `ConfigError` if it must not."""
        nodes, now = Nodes(self._db).on_record(), self._db.now()

        def joined(record: NamespaceRecord) -> NamespaceRecord:
            if record.broker is None and self._records.has_traces_of_0_1_0():  # No newer node has joined yet.
                record = record._replace(unchecked_after="")
            record = record.with_nodes_of_0_1_0(nodes, self._publisher.identity)
            record.check_app(self._app, self._db.namespace)
            return self._completed(record).with_pools(self._db.settings.pools, now)

        if self._first_start is not None and not (record := self._records.read()).is_used:
            joined(record)  # Another app must hear of that first.
            if not self._first_start():
                return False
        self.record, self.has_joined = self._records.update(joined), True
        return True

    def note_role(self, *, is_working: bool) -> None:
        """`is_working` if this node can send, stands by for none, and would know if it had to."""
        uptime = self._db.runtime.uptime()
        self._working_since = (self._working_since or uptime) if is_working else None

    def keep_up(self, live: Sequence[NodeHeartbeat], *, is_highest: bool) -> None:
        """Before each heartbeat. It asks MongoDB and the broker seldom, unless nodes come, go or differ."""
        ids = [node.id for node in live]
        differ = len({node.broker_match for node in live if not node.is_of_0_1_0}) > 1
        is_news = ids != self._known_nodes or (self._is_unsure and not self._publisher.problem)
        if not (self._timer.is_due() or is_news or differ or self.match is BrokerMatch.NONE):
            return
        known = self.record

        def kept(record: NamespaceRecord) -> NamespaceRecord:
            record = self._completed(record.with_nodes_of_0_1_0(live))
            if is_highest and self.match is not BrokerMatch.NONE:
                record = record._replace(timezone=self._db.settings.timezone)
            if self._has_outlasted_the_broker() and (record.broker, record.marker) == (
                known.broker,
                known.marker,
            ):
                record = record._replace(broker=self._publisher.identity, marker=None)
            return record

        self.record = self._records.update(kept, known)
        if self.record.marker is None and self.record.broker == self._publisher.identity:
            self._mark_broker()
        if (self.record.broker, self.record.marker) != (known.broker, known.marker):
            self._working_since = None
        self.match = self._find_match(known)
        self._known_nodes, self._is_unsure = ids, self._publisher.problem is not None

    def _completed(self, record: NamespaceRecord) -> NamespaceRecord:
        return record.with_apps([self._app])._replace(
            broker=record.broker or self._publisher.identity,
            timezone=record.timezone or self._db.settings.timezone,
            is_used=True,
        )

    def _has_outlasted_the_broker(self) -> bool:
        since = self._working_since
        if since is None or self.match is BrokerMatch.MARKER:
            return False
        return (self._db.runtime.uptime() - since) * SECOND_MS > REPLACE_BROKER_MS

    def _mark_broker(self) -> None:
        marker, broker = secrets.token_hex(16), self._publisher.identity
        if not self._publisher.problem and self._publisher.put_marker(marker, _MARKER_LIFE_MS):
            self.record = self._records.update(
                lambda now: (
                    now._replace(marker=marker) if (now.broker, now.marker) == (broker, None) else now
                ),
                self.record,
            )

    def _find_match(self, known: NamespaceRecord) -> BrokerMatch:
        publisher, marker = self._publisher, self.record.marker
        by_address = BrokerMatch.ADDRESS if publisher.identity == self.record.broker else BrokerMatch.NONE
        if marker is None:
            return by_address
        if publisher.problem:  # Asking would only hold the loop up.
            return max(by_address, self.match) if marker == known.marker else by_address
        is_there = marker == self._marker_found or publisher.has_marker(marker)
        if is_there is None and by_address is BrokerMatch.ADDRESS and not publisher.problem:
            return BrokerMatch.MARKER  # Its user may not look for markers, so the address has to do.
        if is_there:
            self._marker_found = marker
            publisher.put_marker(marker, _MARKER_LIFE_MS)
            return BrokerMatch.MARKER
        # Either the broker has lost its data, or this is another one under the same address. Nodes with that
        # address put a second marker, so that those which reach their broker by another work beside them.
        second = f"{marker}.address"
        if by_address is BrokerMatch.ADDRESS and not publisher.problem:
            publisher.put_marker(second, _MARKER_LIFE_MS)
        elif not publisher.problem and publisher.has_marker(second):
            return BrokerMatch.ADDRESS
        return by_address
