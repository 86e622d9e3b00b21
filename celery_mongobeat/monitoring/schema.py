"""The stored form of what the monitor writes.

A key may be added. None may be renamed, or change its default.
"""

from ..db.codec import FLAG, NUMBER, TEXT, TIME, Codec, Key, one_of
from ..states import Trouble
from .alerts.rules import Alert, AlertKind
from .summaries import AlertState, Stall

STALL = Codec(Stall, {"since": Key("since", TIME), "hint": Key("hint", TEXT)})
ALERT_STATE = Codec(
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
    },
)


ALERT = Codec(
    Alert,
    {
        "id": Key("id", TEXT),
        "name": Key("job_name", TEXT),
        "event": Key("event", one_of(AlertKind)),
        "trouble": Key("trouble", one_of(Trouble)),
        "at": Key("at", TIME),
        "message": Key("message", TEXT),
    },
)
