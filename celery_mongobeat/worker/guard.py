"""Lets each scheduled run start once, under its overlap policy, and records how it ends."""

import secrets
import time
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

from celery.exceptions import Ignore

from ..errors import LeaseHeld, StoreUnavailable
from ..facts import Attempt, Outcome
from ..log import fields, logger
from ..message import Stamp
from ..text import describe, printable
from . import context
from .execution import Execution, worker_name
from .lease import holding, refusal

_LAPSE_GRACE_SECONDS = 2.5
_RETRY_SECONDS = 1.0


class _Later(Exception):
    """The run may neither start now nor be dropped."""


def guarded(task: Any, stamp: Stamp, body: Callable[[], Any]) -> Any:
    """Run the body, or raise `Ignore` if the message is a copy, is skipped, or has been put off."""
    execution = _admit(task, stamp)
    keeps_place = stamp.overlap != "allow"
    token = context.guarding.set(execution)
    try:
        execution.begin()
        with holding(execution.run) if execution.run else nullcontext():
            result = body()
    except BaseException as error:
        execution.end(None, error, keeps_place=keeps_place)
        raise
    finally:
        context.guarding.reset(token)
    execution.end(result, None, keeps_place=keeps_place)
    return result


def _admit(task: Any, stamp: Stamp) -> Execution:
    store, request = context.store_for(task.app), task.request
    earlier, extra = list(stamp.earlier), fields(stamp.job, stamp.tick)
    outages = 0
    while True:
        # A new id each time: a put-off message that failed may have gone out, naming the last one.
        attempt = Attempt(
            secrets.token_hex(6),
            stamp.job,
            stamp.run,
            stamp.tick,
            stamp.trigger,
            request.id,
            request.retries or 0,
            worker_name(request),
        )
        execution = Execution(store, attempt, stamp.lease or store.connection.settings.lease)
        try:
            _start(execution, stamp, earlier, redeliverable=bool(task.acks_late))
            return execution
        except _Later as reason:
            logger.info("Put off a run of %r: %s.", stamp.job, printable(str(reason)), extra=extra)
        except StoreUnavailable as error:
            outages += 1
            if outages == 2:
                logger.warning("Put off a run of %r: %s", stamp.job, error, extra=extra)
        earlier.append(attempt.id)
        if outages == 1 and len(earlier) == len(stamp.earlier) + 1:
            continue  # Try once more first: an election, or a lost reply, is over in a moment.
        try:
            context.put_off(task, earlier)
        except Exception as error:  # The message is acknowledged, so this worker has the only copy.
            logger.warning(
                "Cannot put off a run of %r: %s", stamp.job, printable(describe(error)), extra=extra
            )
            time.sleep(_RETRY_SECONDS)
        else:
            raise Ignore


def _start(execution: Execution, stamp: Stamp, earlier: list[str], *, redeliverable: bool) -> None:
    attempt = execution.attempt
    how = {"once": True, "earlier": earlier, "redeliverable": redeliverable}
    record, now = execution.mark(**how)
    is_unfinished = record.retries == attempt.retries and record.status == "running"
    if record.attempt != attempt.id and redeliverable and is_unfinished and (record.alive_until or 0) < now:
        # After an outage every heartbeat has lapsed. Give a worker that is alive the time to say so.
        time.sleep(_LAPSE_GRACE_SECONDS)
        record, now = execution.mark(**how, take_lapsed=True)
    if record.attempt != attempt.id:
        if redeliverable and record.retries == attempt.retries and record.status == "running":
            raise _Later("it may still be running elsewhere")
        logger.info("Dropped a copy of a run of %r.", stamp.job, extra=fields(stamp.job, stamp.tick))
        raise Ignore
    if stamp.overlap != "allow":
        _take_lease(execution, stamp, earlier)


def _take_lease(execution: Execution, stamp: Stamp, earlier: list[str]) -> None:
    replaces = stamp.overlap == "replace"
    row = execution.acquire(stamp.lease, None, earlier=earlier, replaceable=replaces)
    if execution.run is not None:
        return
    is_own = row.lease is not None and row.lease.run == stamp.run
    if replaces and row.cutoff > stamp.tick:
        reason = "a later tick replaced it"
    elif stamp.overlap == "skip" and not is_own and not execution.attempt.retries:
        reason = refusal(row)
    else:
        execution.finish(Outcome("sent", reason=f"it waits, as {refusal(row)}"))
        raise _Later(refusal(row))
    execution.finish(Outcome("skipped", reason=reason))
    logger.info("Skipped a run of %r: %s.", stamp.job, printable(reason), extra=fields(stamp.job, stamp.tick))
    raise LeaseHeld(reason)
