"""Tells the log and the signals what became of ticks."""

import logging
from collections.abc import Iterable
from functools import partial

from .. import signals
from ..log import fields, logger
from ..runs.records import Record
from ..schedules import from_ms, iso
from ..states import SendStatus
from ..text import printable
from ..ticks.rows import ClaimedSend
from ..ticks.sends import Send, run_id
from .user_code.calls import UserCode

_LOG_LINES = {
    SendStatus.SKIPPED: (logging.INFO, "Skipped"),
    SendStatus.MISSED: (logging.WARNING, "Missed"),
    SendStatus.UNCONFIRMED: (logging.ERROR, "Could not confirm"),
    SendStatus.ERROR: (logging.ERROR, "Could not send"),
}


def report_sends(
    sends: Iterable[ClaimedSend], user_code: UserCode, node: str, *, found: bool = False
) -> None:
    """With `found`, the sends were finished when this node claimed them."""
    for row, _, send in sends:
        if send.status in _LOG_LINES:
            _log(row.name, send, node)
        if send.status is SendStatus.SENT and signals.tick_sent.receivers and not found:
            task_id = (row.definition and row.definition.task_id) or run_id(
                user_code.namespace, row.name, send.id
            )
            tell = partial(signals.tick_sent.send, task_id=task_id)
        elif send.status in (SendStatus.SKIPPED, SendStatus.MISSED) and signals.tick_skipped.receivers:
            tell = partial(signals.tick_skipped.send, task_id=None, reason=send.reason)
        else:
            continue
        user_code.signals.add(row.name, partial(tell, sender=row.name, job=row.name, tick=from_ms(send.tick)))


def report_lost(run: Record, node: str) -> None:
    extra = fields(run.job_name, run.tick, node)
    logger.error(
        "Lost a run of %r: %s stopped answering.", run.job_name, printable(run.worker or ""), extra=extra
    )


def _log(job: str, send: Send, node: str) -> None:
    level, words = _LOG_LINES[send.status]
    which = f"the tick at {iso(send.tick)}"
    if send.first_tick is not None:
        which = f"{send.tick_count} ticks from {iso(send.first_tick)} to {iso(send.tick)}"
    reason = printable(send.reason or "")
    logger.log(level, "%s %s of %r: %s", words, which, job, reason, extra=fields(job, send.tick, node))
