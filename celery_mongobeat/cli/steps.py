"""A run's steps, in words."""

from ..client.reports import HistoryEntry
from .common import plural

_WORDS = {"sent": "queued", "error": "failed", "pending": "not sent yet"}


def describe_steps(run: HistoryEntry) -> str:
    """Such as "7 of 12 steps done, 4 running, 1 not sent yet". Empty for a run that has sent no task."""
    parts = (
        [f"{run.steps.get('ok', 0):,} of {plural(sum(run.steps.values()), 'step')} done"] if run.steps else []
    )
    parts += [
        f"{count:,} {_WORDS.get(status, status)}" for status, count in run.steps.items() if status != "ok"
    ]
    parts += [f"{plural(run.unfollowed, 'task')} sent and not followed"] if run.unfollowed else []
    return ", ".join(parts)
