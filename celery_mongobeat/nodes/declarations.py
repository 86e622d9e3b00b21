"""What a declared job's row says of the release that has defined it, and of a change of its name."""

from typing import NamedTuple

from ..db.codec import FLAG, TEXT, TIME, Codec, Key, list_of


class Sighting(NamedTuple):
    definition: str  # A digest.
    at: int  # When a node first declared it.


class Superseded(NamedTuple):
    """The digests that a row had until a deploy changed one of them."""

    schedule: str
    call: str
    until: int


class Declaration(NamedTuple):
    """Digests of an entry in `beat_schedule`. Those that cover its arguments have the namespace's key."""

    #: The rest counts only while the row has this hash too. A node of 0.1.0 changes only the row's.
    schedule_hash: str
    release: str  # See `NodeHeartbeat.release`. Blank if that release has the job under another name.
    schedule: str
    call: str  # The task, its arguments and Celery's options.
    identity: str  # All but the name.
    sightings: tuple[Sighting, ...]  # The job's last few definitions. The present one is last.
    superseded: tuple[Superseded, ...] = ()  # The last few, oldest first.


class Move(NamedTuple):
    """One end of a job's move to another name."""

    name: str  # That of the other end.
    at: int  # It tells this move from any other.
    is_of_unnamed: bool = False  # One of the two names is that which 0.1.0 gave an unnamed entry.


SIGHTING = Codec(Sighting, {"def": Key("definition", TEXT), "at": Key("at", TIME)})
SUPERSEDED = Codec(
    Superseded, {"schedule": Key("schedule", TEXT), "call": Key("call", TEXT), "until": Key("until", TIME)}
)
DECLARATION = Codec(
    Declaration,
    {
        "roster": Key("schedule_hash", TEXT),
        "release": Key("release", TEXT),
        "schedule": Key("schedule", TEXT),
        "call": Key("call", TEXT),
        "identity": Key("identity", TEXT),
        "seen": Key("sightings", list_of(SIGHTING.kind)),
        "superseded": Key("superseded", list_of(SUPERSEDED.kind), ()),
    },
)
MOVE = Codec(
    Move, {"name": Key("name", TEXT), "at": Key("at", TIME), "unnamed": Key("is_of_unnamed", FLAG, False)}
)
