"""What a failure leaves on its job's row for later decisions, in the write that counts it.

A good run may follow at once, and replace the job's last result before a node has looked. These notes stay
until a node has acted on them: it alerts, or it pauses the job before it claims another tick.
"""

from typing import NamedTuple

from ..db.codec import FLAG, NUMBER, TEXT, TIME, Codec, Key
from ..db.layout import Doc
from ..db.pipelines import choose, counted, equals, items, literal, number, set_if
from ..states import FAILED_SENDS, SendStatus, Source, Trouble
from .rows import MAX_REQUESTS
from .schema import FAILED_REQUESTS, UNSENT, UNTOLD
from .sends import Send

_REQUESTS_KEPT = MAX_REQUESTS
_ERROR_KEPT = 300
_IS_JOB = {"$in": ["$source", [Source.DECLARED, Source.STORED]]}


class FailureNote(NamedTuple):
    id: str  # Of the run or the send. For a backfill, of its request.
    at: int
    status: str
    error: str | None = None
    tick: int | None = None
    is_in_beat: bool = False  # The send failed, and no run.
    in_a_row: int = 1


FAILURE_NOTE = Codec(
    FailureNote,
    {
        "id": Key("id", TEXT),
        "at": Key("at", TIME),
        "status": Key("status", TEXT),
        "error": Key("error", TEXT, None),
        "tick": Key("tick", TIME, None),
        "inBeat": Key("is_in_beat", FLAG, False),
        "inARow": Key("in_a_row", NUMBER, 1),
    },
)


def live_failure_noted(note: FailureNote, at: object, in_a_row: object, is_new: object = True) -> Doc:
    """For a `$set`. `at`, `in_a_row` and `is_new` are expressions, and the first two go into the note."""
    counts = {"$and": [is_new, _IS_JOB, {"$not": ["$paused"]}]}
    in_a_row, limit = {"$max": [in_a_row, 1]}, number("$def.pauseAfter")
    is_told = {"$and": [equals("$watch.trouble", Trouble.FAILING), "$watch.told"]}
    # The first note stays, so that the monitor's write is not outraced by a job that fails often.
    is_news = {"$not": [{"$or": [is_told, f"${UNTOLD}"]}]}
    alerts = {"$and": [counts, is_news, {"$gte": [in_a_row, number("$def.alertAfter")]}]}
    return {
        UNTOLD: choose(alerts, _stored(note, at=at, inARow=in_a_row), f"${UNTOLD}"),
        "mustPause": choose({"$and": [counts, limit, {"$gte": [in_a_row, limit]}]}, True, "$mustPause"),
    }


def request_failure_noted(note: FailureNote, at: object) -> Doc:
    """For a `$set`. A request stays on the list after its alert, so that its other failures raise none."""
    known = items(f"${FAILED_REQUESTS}")
    is_known = {"$in": [literal(note.id), {"$map": {"input": known, "in": "$$this.id"}}]}
    added = {"$slice": [{"$concatArrays": [known, [_stored(note, at=at, untold=True)]]}, -_REQUESTS_KEPT]}
    return {FAILED_REQUESTS: choose({"$and": [_IS_JOB, {"$not": [is_known]}]}, added, f"${FAILED_REQUESTS}")}


def send_failure_noted(send: Send) -> list[Doc]:
    """The update ahead of a failed send's confirmation. Repeating it changes nothing."""
    assert send.status in FAILED_SENDS
    at, note_id = send.claimed_at, send.id if send.is_live else send.request
    note = FailureNote(note_id, at, send.status, send.reason, send.tick, is_in_beat=True)
    if not send.is_live:
        return [{"$set": request_failure_noted(note, at)}]
    last = [number(f"${UNSENT}.at"), number(f"${UNSENT}.tick")]
    one_went_out = {"$and": [equals("$sent.status", SendStatus.SENT), {"$gte": ["$sent.at", last[0]]}]}
    count = choose(one_went_out, 1, counted(f"${UNSENT}.count", 1))
    values = live_failure_noted(note, at, {"$add": [count, number("$failuresInARow")]})
    values[UNSENT] = {"at": at, "tick": send.tick, "count": count}
    return set_if({"$gt": [[at, send.tick], last]}, values)


def _stored(note: FailureNote, **expressions: object) -> Doc:
    short = note._replace(error=note.error and note.error[:_ERROR_KEPT])
    return {"$mergeObjects": [literal(FAILURE_NOTE.write(short)), expressions]}
