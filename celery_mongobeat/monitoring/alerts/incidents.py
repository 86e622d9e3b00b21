"""Alerts for services that keep incidents. A message opens one, which is resolved when its last job is well.

`cron_node` remembers the jobs of each open incident, since the node that resolves it may be another one.
"""

import hashlib
from collections.abc import Sequence
from typing import Protocol

from bson import DatetimeMS

from ...db.connection import Connection
from ...db.layout import FORMAT
from ...timing import DAY_MS
from .rules import Alert, job_digest

#: A job that never runs again never recovers. Someone has long closed its incident by hand.
_KEPT_MS = 400 * DAY_MS


class Pager(Protocol):
    id: str

    def open(self, incident: str, alerts: Sequence[Alert]) -> None: ...

    def resolve(self, incident: str) -> None: ...


class Incidents:
    def __init__(self, db: Connection, pager: Pager) -> None:
        self._db, self._pager = db, pager

    def deliver(self, alerts: Sequence[Alert]) -> None:
        """`alerts` are oldest first. A repeat opens no second incident, since the key is the same."""
        if of_backfills := [alert for alert in alerts if alert.backfill_tick is not None]:
            self._pager.open(
                self._key(of_backfills), of_backfills
            )  # Only a person can say that it is mended.
        of_jobs = [alert for alert in alerts if alert.backfill_tick is None]
        if bad := [alert for alert in of_jobs if alert.is_bad_news]:
            self._remember(self._key(bad), bad)
            self._pager.open(self._key(bad), bad)
        latest = {alert.job_name: alert for alert in of_jobs}.values()
        ended = [self._job(alert) for alert in latest if not alert.is_bad_news]
        earlier_names = (name for alert in of_jobs if not alert.is_bad_news for name in alert.told_as)
        if ended := ended + [_digest(self._pager.id, name) for name in earlier_names]:
            self._resolve(ended)

    def _remember(self, incident: str, alerts: Sequence[Alert]) -> None:
        update = {
            "$set": {"v": FORMAT, "incident": incident, "expiresAt": DatetimeMS(alerts[-1].at + _KEPT_MS)},
            "$addToSet": {"incidentJobs": {"$each": list(map(self._job, alerts))}},
        }
        with self._db.call():
            self._db.nodes.update_one({"_id": f"incident:{self._pager.id}:{incident}"}, update, upsert=True)

    def _resolve(self, ended: Sequence[str]) -> None:
        db, where = self._db, {"incidentJobs": {"$in": ended}}
        with db.call():
            over = list(
                db.nodes.find(where | {"$expr": {"$setIsSubset": ["$incidentJobs", ended]}}, {"incident": 1})
            )
        for doc in over:
            self._pager.resolve(doc["incident"])
            with db.call():
                db.nodes.delete_one({"_id": doc["_id"]})
        with db.call():
            db.nodes.update_many(where, {"$pullAll": {"incidentJobs": ended}})

    def _key(self, alerts: Sequence[Alert]) -> str:
        """From the oldest alert, which heads the next try as well."""
        first = min(alerts, key=lambda alert: (alert.at, alert.id))
        return f"mongobeat-{_digest(self._db.namespace, first.job_name, first.id)}"

    def _job(self, alert: Alert) -> str:
        """Short whatever the name's length, since one incident may be of thousands of jobs."""
        return _digest(self._pager.id, job_digest(self._db.namespace, alert.job_name))


def _digest(*parts: str) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:24]
