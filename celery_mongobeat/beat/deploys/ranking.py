"""Which release defines a job on which nodes differ, and which may send its ticks. No I/O."""

import hashlib
from functools import lru_cache

from ...control.definitions import with_times, with_unsent
from ...jobs.definition import Definition
from ...nodes.declarations import Declaration, Sighting, Superseded
from ...states import SendStatus, Source, Trigger
from ...ticks.rows import Row
from ...ticks.sends import TickRange
from .releases import Releases

_MAX_SIGHTINGS = 8
_MAX_SUPERSEDED = 4
_OTHER_ARGUMENTS = "its schedule and its arguments were changed before it was sent"


@lru_cache(maxsize=4096)
def digest_of_definition(definition: Definition | None, error: str | None) -> str:
    return _digest(error or (definition and definition.fingerprint()))


@lru_cache(maxsize=4096)
def digest_of_schedule(definition: Definition | None) -> str:
    if definition is None:
        return ""
    return _digest((definition.schedule, definition.parsed_schedule.uses_zone and definition.timezone))


def declaration_of(row: Row) -> Declaration | None:
    """None if a node of 0.1.0 or an import has defined the job since."""
    held = row.declaration
    return held if held and held.sightings and held.schedule_hash == row.schedule_hash else None


def is_defined_as(row: Row, own: Declaration) -> bool:
    """Whether defining the row would change nothing that counts."""
    held = declaration_of(row)
    return (
        held is not None
        and row.source == Source.DECLARED
        and (held.schedule_hash, held.identity) == (own.schedule_hash, own.identity)
        and bool(held.release) == bool(own.release)
    )


def conflicts(row: Row, own: Declaration) -> bool:
    """Whether a tick of the row's schedule with this node's arguments is a call that no release has meant."""
    held = declaration_of(row)
    return held is not None and _differ_in_both(held, own)


def has_changed_in_both(row: Row, since: int) -> bool:
    """Whether a tick that was claimed at that time would now get the arguments of another schedule."""
    if (held := declaration_of(row)) is None:
        return False
    then = next((each for each in held.superseded if since < each.until), None)
    return then is not None and _differ_in_both(then, held)


def outranks(row: Row, own: Declaration, releases: Releases, *, trusts_silence: bool) -> bool:
    """Whether this node takes a declared job's row over. Every node comes to the same order."""
    ours, theirs = (releases.by_schedule_hash.get(each) for each in (own.schedule_hash, row.schedule_hash))
    if ours is None:
        return False
    if row.schedule_hash == own.schedule_hash:  # At most the arguments differ. The row notes the newest.
        held = declaration_of(row)
        holder = releases.by_release.get(held.release) if held and held.release else None
        return holder is None or releases.by_release.get(own.release, ours) >= holder
    if theirs is None:
        return trusts_silence
    if releases.has_0_1_0:
        return ours > theirs
    can_send = own.schedule_hash in releases.sending
    if conflicts(row, own) and can_send != (row.schedule_hash in releases.sending):
        return can_send  # Only the definer's release may send such a job.
    return (ours.deploy, _sighting(row, own).at, ours) > (theirs.deploy, first_seen(row), theirs)


def first_seen(row: Row) -> int:
    """When the row's definition first appeared. One from before any record is older than all others."""
    return _sighting_of_row(row).at


def with_declaration(before: Row, row: Row, own: Declaration, now: int) -> Row:
    """Complete a row to which this node has just given its definition."""
    held = declaration_of(before)
    if not own.call and held:  # The entry is invalid, so the other nodes go on with the last good one.
        own = own._replace(schedule=held.schedule, call=held.call)
    elif conflicts(before, own) and not row.paused:
        row = _without_old_ticks(row, now)
    earlier = {each.definition: each for each in _sightings(before)}
    if before.source == Source.DECLARED and before.schedule_hash:
        outgoing = _sighting_of_row(before)
        earlier[outgoing.definition] = outgoing
    present = earlier.pop(own.sightings[-1].definition, own.sightings[-1])
    sightings = (*earlier.values(), present)[-_MAX_SIGHTINGS:]
    superseded = before.declaration.superseded if before.declaration else ()
    if held and (held.schedule, held.call) != (own.schedule, own.call):
        superseded = (*superseded, Superseded(held.schedule, held.call, now))[-_MAX_SUPERSEDED:]
    return row._replace(declaration=own._replace(sightings=sightings, superseded=superseded))


def with_sighting(row: Row, own: Declaration) -> Row:
    """Note a definition that has lost, so that a restart of its node does not make it look new."""
    held, sighting = declaration_of(row), _sighting(row, own)
    if held is None or sighting in held.sightings or len(held.sightings) >= _MAX_SIGHTINGS:
        return row
    return row._replace(declaration=held._replace(sightings=(sighting, *held.sightings)))


def _differ_in_both(one: Declaration | Superseded, other: Declaration) -> bool:
    return bool(one.call and other.call) and one.schedule != other.schedule and one.call != other.call


def _sightings(row: Row) -> tuple[Sighting, ...]:
    return row.declaration.sightings if row.declaration else ()


def _sighting(row: Row, own: Declaration) -> Sighting:
    ours = own.sightings[-1]
    return next((each for each in _sightings(row) if each.definition == ours.definition), ours)


def _sighting_of_row(row: Row) -> Sighting:
    if held := declaration_of(row):
        return held.sightings[-1]
    digest = digest_of_definition(row.declared_definition, row.error)
    return next((each for each in _sightings(row) if each.definition == digest), Sighting(digest, 0))


def _without_old_ticks(row: Row, now: int) -> Row:
    """The ticks that the last schedule still owes would go out with the new arguments, so they are missed."""
    assert row.definition is not None
    kept, present = [], (row.definition.schedule, row.definition.timezone)
    pending = tuple(send.cancel() if send.trigger == Trigger.SCHEDULE else send for send in row.pending)
    row = row._replace(pending=pending)
    for span in row.backlog:
        if span.trigger != Trigger.SCHEDULE or not span.schedule or (span.schedule, span.timezone) == present:
            kept.append(span)
        elif (first := span.first()) is not None and (last := span.last(span.until)) is not None:
            ticks = TickRange(first, last, span.count_to(last))
            row = with_unsent(row, SendStatus.MISSED, ticks, _OTHER_ARGUMENTS, now)
    return with_times(row._replace(backlog=tuple(kept)), now)


def _digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:16]
