"""The stored form of a row: each key, the field that it fills, and what its absence means.

These tables are the format. A key may be added. None may be renamed, or change its default.
"""

import json
from typing import Any

from ..db.codec import FLAG, NUMBER, TEXT, TIME, Codec, Damaged, FieldType, Key, list_of, one_of
from ..db.layout import FORMAT, NEWEST_FORMAT, ROW_FORMATS, Doc
from ..jobs.schema import DEFINITION, check_schedule, read_definition
from ..nodes.declarations import DECLARATION, MOVE
from ..states import Catchup, RunStatus, SendStatus, Source, Trigger
from .results import LastRun, LastSend, LastSkip, Results
from .rows import (
    Delayed,
    Lease,
    Miss,
    Override,
    Pause,
    PoolWait,
    QueuedRun,
    Reservation,
    Row,
    Upstream,
    UpstreamRun,
)
from .sends import SEND
from .spans import Span

SPAN = Codec(
    Span,
    {
        "trigger": Key("trigger", one_of(Trigger)),
        "after": Key("after", TIME),
        "until": Key("until", TIME),
        "schedule": Key("schedule", TEXT, "", nullable=False),
        "timezone": Key("timezone", TEXT, "UTC", nullable=False),
        "anchor": Key("anchor", TIME, 0, nullable=False),
        "request": Key("request", TEXT, "", nullable=False),
        "by": Key("by", TEXT, None),
        "counted": Key("is_counted", FLAG, False),
    },
)
PAUSE = Codec(
    Pause,
    {
        "reason": Key("reason", TEXT, None),
        "by": Key("by", TEXT, None),
        "at": Key("at", TIME, None),
        "until": Key("until", TIME, None),
        "stacked": Key("is_stacked", FLAG, False),
        "bulk": Key("is_bulk", FLAG, False),
        "since": Key("paused_since", TIME, None),
    },
)
QUEUED_RUN = Codec(
    QueuedRun,
    {
        "run": Key("run_id", TEXT),
        "at": Key("at", TIME),
        "window": Key("in_window", FLAG, False),
        "counted": Key("is_counted", FLAG, False),
    },
)
DELAYED = Codec(Delayed, {"until": Key("until", TIME), "count": Key("tick_count", NUMBER)})
#: A row's `pauses` count only while its `hold` has this value. That is part of format 2: a resume in format 1
#: clears `hold` and leaves `pauses` behind, and nodes of 0.1.0 ignore a pause's reason and end without it.
PAUSES_STAND = 1
LEASE = Codec(
    Lease,
    {
        "holder": Key("holder", TEXT),
        "run": Key("run_id", TEXT),
        "until": Key("until", TIME),
        "since": Key("since", TIME),
        "worker": Key("worker", TEXT, ""),
        "tick": Key("tick", TIME, None),
        "turns": Key("takes_turns", FLAG, False),
        "backfill": Key("is_backfill", FLAG, False),
    },
)
POOL_WAIT = Codec(PoolWait, {"pool": Key("pool", TEXT), "since": Key("since", TIME)})
UPSTREAM_RUN = Codec(
    UpstreamRun, {"run": Key("run_id", TEXT), "tick": Key("tick", TIME), "ended": Key("ended", TIME)}
)
UPSTREAM = Codec(
    Upstream,
    {
        "name": Key("name", TEXT),
        "lookAt": Key("look_at", TIME),
        "runs": Key("runs", list_of(UPSTREAM_RUN.kind), ()),
        "fetched": Key("fetched", list_of(TEXT), ()),
        "more": Key("has_more", FLAG, False),
        "problem": Key("has_problem", FLAG, False),
        "catchup": Key("catchup", one_of(Catchup), None),
        "inbox": Key("inbox", TEXT, None),
    },
)
RESERVATION = Codec(Reservation, {"run": Key("run_id", TEXT), "until": Key("until", TIME)})
MISS = Codec(
    Miss,
    {
        "tick": Key("tick", TIME),
        "at": Key("at", TIME),
        "inARow": Key("in_a_row", NUMBER),
        "reason": Key("reason", TEXT),
    },
)


def _read_span(doc: Any) -> Span:
    span = SPAN.read(doc)
    if span.schedule:
        check_schedule(span.schedule, span.timezone)
    return span


def _read_json_object(text: Any) -> str:
    if not isinstance(json.loads(TEXT.read(text)), dict):
        raise Damaged("is not a JSON object")
    return str(text)


OVERRIDE = Codec(
    Override,
    {
        "values": Key("values", FieldType(_read_json_object)),
        "declared": Key("declared", FieldType(read_definition, DEFINITION.write)),
        "originals": Key("originals", FieldType(_read_json_object)),
        "at": Key("at", TIME),
        "reason": Key("reason", TEXT, None),
        "by": Key("by", TEXT, None),
        "until": Key("until", TIME, None),
        "misfit": Key("misfit", TEXT, None),
    },
)
ROW = Codec(
    Row,
    {
        "rev": Key("rev", NUMBER),
        "source": Key("source", one_of(Source), None, nullable=False),
        "def": Key("definition", FieldType(read_definition, DEFINITION.write), None, nullable=False),
        "override": Key("override", OVERRIDE.kind, None),
        "call": Key("arguments", TEXT, None, nullable=False),
        "roster": Key("schedule_hash", TEXT, None),
        "error": Key("error", TEXT, None),
        "purged": Key("is_purged", FLAG, False),
        "paused": Key("paused", FLAG, False),
        "pauses": Key("pauses", list_of(PAUSE.kind), ()),
        "resumedAt": Key("resumed_at", TIME, 0),
        "mustPause": Key("must_pause", FLAG, False),
        "yieldUntil": Key("edit_priority_until", TIME, 0),
        "declaration": Key("declaration", DECLARATION.kind, None),
        "orphanedAt": Key("orphaned_at", TIME, 0),
        "movingTo": Key("moving_to", MOVE.kind, None),
        "movedFrom": Key("moved_from", MOVE.kind, None),
        "otherNames": Key("other_names", list_of(TEXT), ()),
        "anchor": Key("anchor", TIME, 0, always_written=True, nullable=False),
        "mark": Key("watermark", TIME, 0, always_written=True, nullable=False),
        "claimed": Key("ever_claimed", FLAG, False),
        "countedRuns": Key("counted_runs", NUMBER, 0),
        "removeAt": Key("remove_at", TIME, None),
        "hold": Key("ask_again_at", TIME, 0),
        "due": Key("due_at", TIME, None, nullable=False),
        # The index holds only times from 0 on.
        "wake": Key("wake_at", FieldType(TIME.read, lambda time: max(time, 0)), None, nullable=False),
        "pace": Key("pace_ms", NUMBER, 0, always_written=True),
        "waiting": Key("waits_for_lease", FLAG, False),
        "pending": Key("pending", list_of(SEND.kind), ()),
        "miss": Key("miss", MISS.kind, None),
        "queued": Key("queued_runs", list_of(QUEUED_RUN.kind), ()),
        "cancels": Key("cancels", NUMBER, 0),
        "delayed": Key("delayed", DELAYED.kind, Delayed()),
        "backlog": Key("backlog", list_of(FieldType(_read_span, SPAN.write)), ()),
        "poolWait": Key("pool_wait", POOL_WAIT.kind, None),
        "upstream": Key("upstream", UPSTREAM.kind, None),
        "downstream": Key("downstream_seen_at", TIME, None),
        "lease": Key("lease", LEASE.kind, None),
        "place": Key("reservation", RESERVATION.kind, None),
        "revoked": Key("revoked_holder", TEXT, None),
        "cutoff": Key("replaced_before", TIME, 0),
        "backfillRun": Key("backfill_run_id", TEXT, None),
    },
)

# `$max` compares documents key by key, so in the next three the first key decides which is the latest.
LAST_SEND = Codec(
    LastSend,
    {
        "at": Key("claimed_at", TIME),
        "tick": Key("tick", TIME),
        "id": Key("id", TEXT),
        "status": Key("status", one_of(SendStatus)),
        "error": Key("error", TEXT, None, always_written=True),
    },
)
LAST_RUN = Codec(
    LastRun,
    {
        "started": Key("started", TIME),
        "at": Key("ended", TIME),
        "run": Key("run_id", TEXT),
        "status": Key("status", one_of(RunStatus)),
        "tick": Key("tick", TIME, None, always_written=True),
        "duration": Key("duration_ms", NUMBER, None, always_written=True),
        "error": Key("error", TEXT, None, always_written=True),
        "unknownTask": Key("unknown_task", FLAG, False),
    },
)
LAST_SKIP = Codec(
    LastSkip,
    {
        "at": Key("at", TIME),
        "tick": Key("tick", TIME, None, always_written=True),
        "status": Key("status", one_of(SendStatus)),
        "reason": Key("reason", TEXT, "", always_written=True),
        "run": Key("run_id", TEXT, None),
    },
)
#: The keys of a row that confirmations and workers update in place. No claim writes them.
RESULTS = Codec(
    Results,
    {
        "sent": Key("last_send", LAST_SEND.kind, None),
        "ended": Key("last_run", LAST_RUN.kind, None),
        "skip": Key("last_skip", LAST_SKIP.kind, None),
        "lastSuccess": Key("last_success", TIME, None),
        "token": Key("token", NUMBER, None),
        "runCount": Key("run_count", NUMBER, 0),
        "failCount": Key("fail_count", NUMBER, 0),
        "failuresInARow": Key("failures_in_a_row", NUMBER, 0),
        "skippedCount": Key("skipped_count", NUMBER, 0),
        "missedCount": Key("missed_count", NUMBER, 0),
    },
)
COUNTERS = ("runCount", "failCount", "skippedCount", "missedCount")
#: The ids of the last runs, and of the last sends, that `failCount` includes. Good news takes one back.
FAILED_RUN_IDS, DOUBTED_SEND_IDS = "failed", "doubted"
#: Like `ended`, for backfills. It only keeps a late write from undoing a later one.
LAST_BACKFILL = "endedBackfill"
#: The ids of the last runs that were taken off `countedRuns`, so that a repeated write takes off no second.
GIVEN_BACK_RUN_IDS = "givenBack"
#: The notes of `failures.py`: a failure that is owed an alert, the last backfills that had a failure, and
#: the sends that have failed in a row.
UNTOLD, FAILED_REQUESTS, UNSENT = "untold", "failedRequests", "unsent"
#: When the last job of this name was removed. Runs that were sent before then count no more.
REMOVED_AT = "removedAt"
#: What a name forgets when it is registered again. The token stays, since it must only ever grow.
FORGOTTEN_KEYS = (
    *(key for key in RESULTS.keys if key != "token"),
    FAILED_RUN_IDS,
    DOUBTED_SEND_IDS,
    LAST_BACKFILL,
    UNSENT,
    "check",
    "checked",
    "stall",
)


# A claim sets neither of these: the revision is new for each write, and renewals race with a lease.
_CLAIMED_KEYS = [
    (name, Row._fields.index(key.field), key)
    for name, key in ROW.keys.items()
    if name not in ("rev", "lease")
]


def changes(old: Row | None, new: Row) -> tuple[Doc, Doc]:
    """The keys to set, and those to unset, that turn `old` into `new`. Without `old`, all of them."""
    values: Doc = {}
    removed: Doc = {}
    old, new = old and _with_pauses_standing(old), _with_pauses_standing(new)
    for name, position, key in _CLAIMED_KEYS:
        value = new[position]
        if old is not None and old[position] == value:
            continue
        if value == key.default and not key.always_written:
            removed[name] = 1
        else:
            values[name] = value if key.kind.write is None else key.kind.write(value)
    return values, removed


def _with_pauses_standing(row: Row) -> Row:
    return row._replace(ask_again_at=PAUSES_STAND) if row.pauses and row.paused else row


def read_row(name: str, doc: Doc) -> Row:
    """Never raises for a document: one that cannot be read gives an unreadable row that says why."""
    version = doc.get("v", FORMAT)
    if isinstance(version, int) and version > NEWEST_FORMAT:
        problem = f"has format {version} and this release reads up to {NEWEST_FORMAT}: upgrade mongobeat"
        return unreadable_row(name, doc, problem)
    try:
        return _read_row(name, doc)
    except Damaged as damage:
        return damaged_row(name, doc, damage)


def damaged_row(name: str, doc: Doc, damage: Exception) -> Row:
    return unreadable_row(name, doc, f"is damaged: {damage}")


def unreadable_row(name: str, doc: Doc, problem: str) -> Row:
    source = Source.DECLARED if doc.get("source") == Source.DECLARED else Source.STORED
    return Row(name, 0, source, error=f"job {name!r}: its row {problem}", unreadable=True)


def _read_last_run(doc: object) -> LastRun:
    try:
        return LAST_RUN.read(doc)
    except Damaged as damage:
        raise Damaged(damage.problem, f"ended.{damage.path}".rstrip(".")) from None


def _read_row(name: str, doc: Doc) -> Row:
    if (version := doc.get("v", FORMAT)) not in ROW_FORMATS or version is True:
        raise Damaged("is not a format number", "v")
    if not isinstance(doc.get("ns", ""), str):
        raise Damaged("is not text", "ns")
    row = ROW.read(doc, name=name)
    if row.pauses:
        stand = row.paused and row.ask_again_at == PAUSES_STAND
        row = row._replace(ask_again_at=0) if stand else row._replace(pauses=())
    if row.source == Source.STORED and None in (row.definition, row.arguments):
        raise Damaged("is missing", "def" if row.definition is None else "call")
    if row.definition and row.definition.parsed_schedule.is_triggered and doc.get("ended"):
        row = row._replace(last_ended_at=_read_last_run(doc["ended"]).ended)
    if row.source is not None:
        return row
    # Only a lease, or what a claim's upsert left after the job's row was deleted. The deleted row's
    # watermark is unknown, so a tick that was claimed here may have gone out already.
    reason = "its row was deleted while the tick was being claimed"
    return Row(
        name,
        row.rev,
        watermark=row.watermark,
        wake_at=row.wake_at,
        pending=tuple(send.voided(reason) if send.is_pending else send for send in row.pending),
        lease=row.lease,
        revoked_holder=row.revoked_holder,
    )
