"""A node's part in noticing trouble: it gives the watcher what the node knows, and starts the delivery."""

from contextlib import suppress

from ...errors import StoreUnavailable
from ...jobs.declared import roster_of
from ...monitoring.alerts.notifiers import Delivery
from ...monitoring.monitor import Watcher
from ...store import Store
from ...timing import HOUR_MS
from ..membership import Peers
from ..pacing import Every


class Watch:
    def __init__(self, store: Store, peers: Peers) -> None:
        self._store, self._peers = store, peers
        self._delivery = Delivery(store, peers.id)
        self._watcher = Watcher(store, peers.id, self._delivery.receivers)
        self._published_roster = ""
        self._republish = Every(store.runtime, HOUR_MS)
        self._delivery.start(lambda: peers.trusts_silence and peers.problem is None)

    def look(self, store: Store, node: str, now: int) -> bool:
        """The step of a chore."""
        damaged = self._peers.damaged_jobs
        suspects = [damaged.pop() for _ in range(len(damaged))]
        self._watcher.look(self._peers.live, now, suspects)
        return False

    def publish_roster(self) -> None:
        """While nodes differ, tell status what this node declares, so that it can name the jobs."""
        peers, declared = self._peers, self._peers.declared
        if all(node.roster == peers.roster for node in peers.live):
            return
        if self._republish.is_due() or self._published_roster != peers.roster:
            self._published_roster = ""
            digests = {name: roster_of({name: job}) for name, job in declared.items()}
            with suppress(StoreUnavailable):
                self._store.rosters.publish(roster := roster_of(declared), digests, peers.clock.now())
                self._published_roster = roster

    def close(self) -> None:
        self._delivery.stop()
