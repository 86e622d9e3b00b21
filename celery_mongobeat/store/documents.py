"""Format 1 of a `cron_lock` document. Keys are spelled out here so that no renaming in code can change it."""

from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any

from ..model.jobs import Definition
from ..model.rows import Item, Lease, Place, Row, Span
from ..text import describe
from .connection import FORMAT, Doc


class Shape:
    """Turns a named tuple into a subdocument and back. A field at its default is left out."""

    def __init__(self, kind: Any, keys: str) -> None:
        self._kind = kind
        self._fields = dict(zip(keys.split(), kind._fields, strict=True))
        self._defaults = [(key, kind._field_defaults.get(field, ...)) for key, field in self._fields.items()]

    def write(self, value: tuple[Any, ...]) -> Doc:
        return {key: v for (key, default), v in zip(self._defaults, value, strict=True) if v != default}

    def read(self, doc: Mapping[str, Any] | None) -> Any:
        if doc is None:
            return None
        return self._kind(**{field: doc[key] for key, field in self._fields.items() if key in doc})


_DEFINITION = Shape(
    Definition, "task schedule timezone overlap lease maxHold catchup deadline jitter startAt endAt taskId"
)
_ITEM = Shape(Item, "id kind tick at trigger owner until tries overlap cancelled count first reason")
_SPAN = Shape(Span, "trigger after until schedule timezone anchor request")
_LEASE = Shape(Lease, "holder run until since worker tick")
_PLACE = Shape(Place, "run until")

#: The key and the encoder of each field of Row that a swap may write. None removes the key.
_FIELDS: dict[str, tuple[str, Callable[[Any], object] | None]] = {
    "source": ("source", None),
    "definition": ("def", _DEFINITION.write),
    "call": ("call", None),
    "roster": ("roster", None),
    "error": ("error", None),
    "paused": ("paused", lambda flag: flag or None),
    "anchor": ("anchor", None),
    "mark": ("mark", None),
    "claimed": ("claimed", lambda flag: flag or None),
    "hold": ("hold", lambda time: time or None),
    "due": ("due", None),
    "wake": ("wake", lambda time: max(time, 0)),
    "pace": ("pace", None),
    "waiting": ("waiting", lambda flag: flag or None),
    # `until` is always there, since the index finds an item by it.
    "pending": ("pending", lambda items: [{**_ITEM.write(i), "until": i.until} for i in items] or None),
    "backlog": ("backlog", lambda spans: [_SPAN.write(span) for span in spans] or None),
    "place": ("place", _PLACE.write),
    "revoked": ("revoked", None),
    "cutoff": ("cutoff", lambda time: time or None),
}
_POSITIONS = [(Row._fields.index(field), key, encode) for field, (key, encode) in _FIELDS.items()]


def changes(old: Row | None, new: Row) -> tuple[Doc, Doc]:
    """The keys to set and to unset. Without `old`, all of them. A lease is never set, as renewals race."""
    values: Doc = {}
    removed: Doc = {}
    for position, key, encode in _POSITIONS:
        value: Any = new[position]
        if old is not None and old[position] == value:
            continue
        if encode is not None and value is not None:
            value = encode(value)
        if value is None:
            removed[key] = 1
        else:
            values[key] = value
    return values, removed


def read_row(name: str, doc: Doc) -> Row:
    version = doc.get("v", FORMAT)
    if version != FORMAT:
        problem = f"has format {version!r} and this release reads format {FORMAT}: upgrade mongobeat"
    else:
        try:
            return _read_row(name, doc)
        except (TypeError, ValueError, AttributeError, KeyError) as error:
            problem = f"cannot be read ({describe(error)})"
    source = "declared" if doc.get("source") == "declared" else "stored"
    return Row(name, doc.get("rev", 0), source, error=f"job {name!r}: its row {problem}", unreadable=True)


def _read_row(name: str, doc: Doc) -> Row:
    get = doc.get
    items = tuple(map(_ITEM.read, doc["pending"])) if get("pending") else ()
    lease = _LEASE.read(get("lease"))
    if "source" not in doc:
        # Only a lease, or what an upsert left after the job's row was lost. The lost row's watermark is
        # unknown, so a tick claimed here may have gone out already.
        reason = "its row was deleted while the tick was being claimed"
        items = tuple(
            item._replace(kind="missed", owner=None, until=0, reason=reason) if item.kind == "send" else item
            for item in items
        )
        return Row(
            name,
            doc["rev"],
            mark=get("mark", 0),
            wake=get("wake"),
            pending=items,
            lease=lease,
            revoked=get("revoked"),
        )
    return Row(
        name,
        doc["rev"],
        doc["source"],
        _read_definition(tuple(doc["def"].items())) if "def" in doc else None,
        get("call"),
        get("roster"),
        get("error"),
        get("paused", False),
        int(get("anchor", 0)),
        int(get("mark", 0)),
        get("claimed", False),
        get("hold", 0),
        get("due"),
        get("wake"),
        get("pace", 0),
        get("waiting", False),
        items,
        tuple(map(_SPAN.read, doc["backlog"])) if "backlog" in doc else (),
        lease,
        _PLACE.read(get("place")),
        get("revoked"),
        get("cutoff", 0),
    )


@lru_cache(maxsize=4096)
def _read_definition(pairs: tuple[tuple[str, Any], ...]) -> Definition:
    definition: Definition = _DEFINITION.read(dict(pairs))
    _ = definition.ticks  # An unknown zone or schedule fails here, for this row alone.
    return definition
