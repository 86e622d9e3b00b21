"""The stored form of what the monitor writes.

A key may be added. None may be renamed, or change its default. Nodes of 0.1.0 read these documents too, and
take a kind of trouble that they do not know for damage. So the keys that they read hold only their kinds.
"""

from ..db.codec import FLAG, NUMBER, TEXT, TIME, Codec, Damaged, Key, list_of, one_of
from ..db.layout import FACTS, Doc
from ..states import Trouble
from .alerts.rules import Alert, AlertKind
from .stalls import Progress
from .summaries import AlertState, Review, Stall

#: The `watch.kind` of a row without trouble. Its `watch.at` is when to look again, if ever.
CALM = "none"
_KINDS_OF_0_1 = (Trouble.FAILING, Trouble.STALLED, Trouble.OVERDUE, Trouble.INVALID)
_TYPES = {"string": str, "object": dict, "number": int | float}

STALL = Codec(
    Stall, {"since": Key("since", TIME), "hint": Key("hint", TEXT), "run": Key("run_id", TEXT, None)}
)
PROGRESS = Codec(Progress, {"began": Key("began", TIME), "settled": Key("settled", TIME)})
_ALERT_STATE = Codec(
    AlertState,
    {
        "id": Key("id", TEXT),
        "trouble": Key("trouble", one_of(Trouble), None),
        "since": Key("since", TIME, 0),
        "told": Key("told", one_of(Trouble), None),
        "episodes": Key("episodes", NUMBER, 0),
        "paused": Key("is_paused", FLAG, False),
        "damaged": Key("is_damaged", FLAG, False),
        "pauseAfter": Key("pause_after_failures", NUMBER, None),
        "lookAt": Key("look_at", TIME, None),
        "lookAtFailures": Key("look_at_failures", NUMBER, None),
        "toldAs": Key("told_as", list_of(TEXT), ()),
    },
)
_ALERT = Codec(
    Alert,
    {
        "id": Key("id", TEXT),
        "name": Key("job_name", TEXT),
        "event": Key("event", one_of(AlertKind)),
        "trouble": Key("trouble", one_of(Trouble)),
        "at": Key("at", TIME),
        "message": Key("message", TEXT),
        "labels": Key("labels", list_of(TEXT), ()),
        "pool": Key("is_of_pool", FLAG, False),
        "backfillTick": Key("backfill_tick", TIME, None),
        "toldAs": Key("told_as", list_of(TEXT), ()),
    },
)


def write_alert_state(state: AlertState) -> Doc:
    review = state.review or Review()
    doc = _ALERT_STATE.write(state)
    for key, own_key in (("trouble", "kind"), ("told", "toldKind")):
        if key in doc and doc[key] not in _KINDS_OF_0_1:
            doc[own_key] = doc.pop(key)
    return doc | {
        "kind": state.trouble or CALM,
        "at": state.since if state.trouble else state.look_at,
        "saw": dict.fromkeys(sorted(review.facts), True),
        "orphaned": review.is_orphaned,
        "failed": review.is_failed,
        "grave": review.is_grave,
        "eachResult": review.wants_each_result,
        "listed": review.is_failed or state.trouble is not None,
    }


def read_alert_state(doc: object) -> AlertState:
    """Damage here costs a job its memory of alerts, and nothing else."""
    if not isinstance(doc, dict) or not isinstance(doc.get("id"), str):
        return AlertState()
    try:
        if "kind" not in doc:
            return _ALERT_STATE.read(doc)
        kinds = {
            "trouble": None if doc["kind"] == CALM else doc["kind"],
            "told": doc.get("toldKind", doc.get("told")),
        }
        flags = (doc.get(key) is True for key in ("orphaned", "failed", "grave", "eachResult"))
        saw = doc["saw"] if isinstance(doc.get("saw"), dict) else ()
        return _ALERT_STATE.read(doc | kinds, review=Review(frozenset(saw), *flags))
    except Damaged:
        return AlertState(doc["id"])


def write_alert(alert: Alert) -> Doc:
    doc = _ALERT.write(alert)
    return (
        doc if alert.trouble in _KINDS_OF_0_1 else doc | {"trouble": Trouble.STALLED, "kind": alert.trouble}
    )


def read_alert(doc: object) -> Alert:
    return _ALERT.read(doc | {"trouble": doc["kind"]} if isinstance(doc, dict) and "kind" in doc else doc)


def facts_of(row: Doc) -> frozenset[str]:
    """From the document itself, so that the answer is MongoDB's own even for a damaged row."""
    return frozenset(fact.name for fact in FACTS if _holds(fact.holds, _value_at(row, fact.path)))


def _value_at(value: object, path: str) -> object:
    for key in path.split("."):
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _holds(condition: Doc, value: object) -> bool:
    if "$type" in condition:
        return isinstance(value, _TYPES[condition["$type"]])
    return value in condition.get("$in", [condition.get("$eq")])
