"""Tells the log and the signals what became of ticks."""

from collections.abc import Iterable

from .. import signals
from ..log import fields, logger
from ..model.facts import Record
from ..model.rows import run_id
from ..schedules import from_ms, iso
from ..text import printable
from .sender import Job

_WORDS = {
    "skipped": "Skipped",
    "missed": "Missed",
    "unconfirmed": "Could not confirm",
    "error": "Could not send",
}


def report_ticks(jobs: Iterable[Job], namespace: str, node: str) -> None:
    for row, item in jobs:
        if item.kind == "send" or (item.kind == "sent" and not signals.tick_sent.receivers):
            continue
        task_id = (row.definition and row.definition.task_id) or run_id(namespace, row.name, item.id)
        about = {"sender": row.name, "job": row.name, "tick": from_ms(item.tick)}
        if item.kind == "sent":
            signals.tick_sent.send(**about, task_id=task_id)
            continue
        which = f"the tick at {iso(item.tick)}"
        if item.first is not None:
            which = f"{item.count_} ticks from {iso(item.first)} to {iso(item.tick)}"
        log = {"skipped": logger.info, "missed": logger.warning}.get(item.kind, logger.error)
        reason = printable(item.reason or "")
        log(
            "%s %s of %r: %s",
            _WORDS[item.kind],
            which,
            row.name,
            reason,
            extra=fields(row.name, item.tick, node),
        )
        if item.kind in ("skipped", "missed"):
            signals.tick_skipped.send(**about, task_id=None, reason=item.reason)


def report_lost(run: Record, node: str) -> None:
    worker = printable(run.worker or "")
    logger.error(
        "Lost a run of %r: %s stopped answering.", run.job, worker, extra=fields(run.job, run.tick, node)
    )
