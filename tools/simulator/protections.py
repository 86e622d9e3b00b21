"""Protections, each taken out by a patch from this side, to show that the checks notice."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

from pymongo import UpdateOne

from celery_mongobeat.beat.loop import Loop
from celery_mongobeat.beat.membership import Membership
from celery_mongobeat.runs.history import History
from celery_mongobeat.runs.leases import Leases
from celery_mongobeat.runs.start_marks import StartMarks
from celery_mongobeat.runs.workflows.records import Workflows
from celery_mongobeat.runs.workflows.steps import StepMarks, Steps
from celery_mongobeat.ticks.claims import Claims
from celery_mongobeat.ticks.confirmations import Confirmations
from celery_mongobeat.ticks.receipts import Receipts
from celery_mongobeat.ticks.rows import Batch
from celery_mongobeat.worker.execution import Execution
from celery_mongobeat.worker.lease_handle import Run
from simulator.rounds import Mode


def _without_revision_check() -> Any:
    """A claim is written whether or not the row has changed since it was read."""
    swap_one = Claims._swap_one

    def swap_blindly(*args: Any) -> Any:
        write = swap_one(*args)
        if isinstance(write, UpdateOne):
            del write._filter["rev"]
        return write

    return patch.object(Claims, "_swap_one", swap_blindly)


def _without_start_mark() -> Any:
    """The guard starts a message whether or not its run has started before."""
    mark = StartMarks.mark
    return patch.object(StartMarks, "mark", lambda *args, **options: mark(*args, **options | {"once": False}))


def _without_history_first() -> Any:
    """A node takes a send off its row, and only then writes it to history."""

    def confirm(loop: Loop, batch: Batch) -> Any:
        if not batch:
            return {}
        return Confirmations(loop._db).write(batch) | History(loop._db).write(batch, loop._membership.id)

    return patch.object(Loop, "_confirm", confirm)


def _without_wait_after_outage() -> Any:
    """A node takes others' silence for death as soon as MongoDB is back."""
    return patch.object(Membership, "trusts_silence", True)


def _without_holders_deadline() -> Any:
    """A holder counts on its lease until MongoDB says that it is lost."""
    never = property(lambda run: math.inf, lambda run, expires: None)
    return patch.object(Run, "_expires", never, create=True)


def _without_receipts() -> Any:
    """A node that takes a send over publishes it, whatever its owner has done."""
    return patch.object(Receipts, "settle", lambda receipts, send, run: send.found_unpublished())


def _without_slot_check() -> Any:
    """A worker starts a pooled run whether or not the run still has its slot."""
    return patch.object(Execution, "hold_slot", lambda execution, back_in_seconds: True)


def _without_step_mark() -> Any:
    """The guard starts a step whether or not it has started before."""
    mark = StepMarks.mark
    return patch.object(StepMarks, "mark", lambda *args, **options: mark(*args, **options | {"once": False}))


def _without_shared_lease() -> Any:
    """Steps and nodes take a run's lease for held, and do not renew it."""
    return patch.multiple(Leases, renew_for_run=lambda *args: 1, holder_for_run=lambda *args: "")


@contextmanager
def _without_step_failures() -> Iterator[None]:
    """A step's failure does not fail its run."""
    with (
        patch.object(Steps, "_first_failure", lambda *args: None),
        patch.object(Workflows, "_has_unseen_step", lambda *args: False),
    ):
        yield


def _without_owed_steps() -> Any:
    """A step counts only from its start, so a run looks over while its next step is in the queue."""
    return patch.object(Steps, "add", lambda *args: None)


PROTECTIONS = {
    "revision-check": _without_revision_check,
    "start-mark": _without_start_mark,
    "history-first": _without_history_first,
    "wait-after-outage": _without_wait_after_outage,
    "slot-check": _without_slot_check,
    "holders-deadline": _without_holders_deadline,
    "receipts": _without_receipts,
    "step-mark": _without_step_mark,
    "shared-lease": _without_shared_lease,
    "step-failures": _without_step_failures,
    "owed-steps": _without_owed_steps,
}
#: The rounds in which nothing else makes up for a protection.
NEEDS = {
    "revision-check": Mode(guarded=True),
    "start-mark": Mode(guarded=True),
    "wait-after-outage": Mode(guarded=True, broker_keeps_receipts=False),
    "receipts": Mode(guarded=False),
}
