"""Takes a job's open alert along to its new name, so that it is told once and its end is told too."""

from collections.abc import Mapping

from ..db.connection import Connection
from ..db.layout import Doc
from ..timing import SETTLING_MS
from .alerts.rules import job_digest
from .schema import read_alert_state, write_alert_state
from .summaries import AlertState

_MAX_NAMES = 8


def carry_alerts(db: Connection, new_names: Mapping[str, str], now: int) -> set[str]:
    """Returns the old names whose rows the monitor is busy with. For those, call it again."""
    busy = set()
    with db.call():
        where = {"_id": {"$in": list(map(db.key, new_names))}, "watch": {"$type": "object"}}
        sources = {db.name(doc["_id"]): doc["watch"] for doc in db.locks.find(where, {"watch": 1})}
    for name, watch in sources.items():
        state = read_alert_state(watch)
        if "news" in watch or (state.told and not _carry(db, name, new_names[name], state, now)):
            busy.add(name)
    return busy


def _carry(db: Connection, old_name: str, new_name: str, source: AlertState, now: int) -> bool:
    """The new row first. If the node dies between the two writes, at worst a recovery is told twice."""
    with db.call():
        doc = db.locks.find_one({"_id": db.key(new_name)}, {"watch": 1}) or {}
        target = read_alert_state(doc.get("watch"))
        names = dict.fromkeys((*target.told_as, *source.told_as, job_digest(db.namespace, old_name)))
        # The job's results follow in a moment. Without them, the monitor would find it well.
        carried = source._replace(trouble=None, since=now, look_at=now + SETTLING_MS, review=None)
        state = (target if target.told else carried)._replace(
            id=db.runtime.random_id() + db.runtime.random_id(), told_as=tuple(names)[-_MAX_NAMES:]
        )
        update = {"$set": {"watch": write_alert_state(state)}}
        return bool(
            db.locks.update_one(_still(db, new_name, target), update).matched_count
            and db.locks.update_one(_still(db, old_name, source), {"$unset": {"watch": 1}}).matched_count
        )


def _still(db: Connection, name: str, state: AlertState) -> Doc:
    watch_id = state.id or {"$not": {"$type": "string"}}
    return {"_id": db.key(name), "watch.id": watch_id, "watch.news": {"$exists": False}}
