"""Decides when a pool is in trouble, and what to tell of it. No I/O."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ..schedules import iso
from ..timing import HOUR_MS
from .slots import Slot, SlotState

#: Ticks that miss their deadline within this time of an alert about that are part of the same trouble.
MISSED_QUIET_MS = HOUR_MS


class Patience(NamedTuple):
    """How long a job's run may hold a slot before something is wrong."""

    queued_ms: int
    running_ms: int


def why_stuck(slots: Sequence[Slot], patience: Mapping[str, Patience], now: int) -> str | None:
    """For a full pool at which ticks wait: the cause and the next step, if no holder is getting on."""
    if not all(_is_overdue(slot, patience[slot.job_name], now) for slot in slots):
        return None
    oldest = min(slots, key=lambda slot: slot.since)
    if oldest.state == SlotState.RUNNING:
        cause = f"has been running since {iso(oldest.since)}. See whether it hangs"
    else:
        cause = f"was sent at {iso(oldest.since)} and has not started. Look for a worker that takes its queue"
    held = "Ticks wait, and each of its slots is held by a run that is slow or has not started."
    return f"{held} That of {oldest.job_name!r} {cause}."


def _is_overdue(slot: Slot, patience: Patience, now: int) -> bool:
    return now - slot.since > (patience.running_ms if slot.state == SlotState.RUNNING else patience.queued_ms)
