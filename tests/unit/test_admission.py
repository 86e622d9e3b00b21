"""The worker's choice for a scheduled message, and how it words a run's end."""

import pytest

from celery_mongobeat.runs.admission import Action, decide
from celery_mongobeat.runs.records import Attempt, LeaseAnswer, Mark, Record
from celery_mongobeat.ticks.rows import Lease
from celery_mongobeat.worker.endings import MAX_TRACEBACK, traceback_of

NOW, TICK = 5000, 1000
ATTEMPT = Attempt("mine", "job", "run", TICK, "schedule", "run", 0, "w1")
WON = LeaseAnswer(Lease("mine", "run", 9000, NOW, "w1"))
HELD = LeaseAnswer(Lease("theirs", "another run", 9000, 0, "w2"))
HELD_BY_OWN_RUN = LeaseAnswer(Lease("theirs", "run", 9000, 0, "w2"))
HELD_BY_SIBLING = LeaseAnswer(Lease("theirs", "another run", 9000, 0, "w2", TICK, takes_turns=True))
REPLACED = LeaseAnswer(None, replaced_before=TICK + 1)


def mark(attempt="mine", status="running", *, has_begun=False, **fields):
    return Mark(Record("run", "job", 0, status, attempt=attempt, **fields), NOW, has_begun)


@pytest.mark.parametrize("overlap", ["allow", "skip", "wait", "replace"])
@pytest.mark.parametrize(
    ("status", "retries", "alive_until", "acks_late", "action", "run_is_over"),
    [
        ("running", 0, NOW + 1, False, Action.DROP, False),
        ("running", 0, NOW - 1, False, Action.DROP, False),
        ("running", 0, NOW, True, Action.PUT_OFF, False),
        ("running", 0, NOW - 1, True, Action.TAKE_LAPSED_MARK, False),
        ("running", 1, NOW - 1, True, Action.DROP, False),
        ("retrying", 0, None, True, Action.DROP, False),
        ("sent", 1, None, True, Action.DROP, False),
        ("lost", 0, None, False, Action.DROP, True),
        *[(end, 0, None, True, Action.DROP, True) for end in ("ok", "error", "aborted", "skipped")],
    ],
)
def test_a_copy_never_starts(overlap, status, retries, alive_until, acks_late, action, run_is_over):
    theirs = mark("theirs", status, retries=retries, alive_until=alive_until)
    decision = decide(ATTEMPT._replace(acks_late=acks_late), overlap, theirs)
    assert (decision.action, decision.run_is_over) == (action, run_is_over)


@pytest.mark.parametrize(
    ("overlap", "answer", "if_fresh", "if_begun"),
    [
        ("allow", None, Action.START, Action.START),
        *[(each, None, Action.TAKE_LEASE, Action.TAKE_LEASE) for each in ("skip", "wait", "replace")],
        *[(each, WON, Action.START, Action.START) for each in ("skip", "wait", "replace")],
        *[(each, HELD_BY_OWN_RUN, Action.PUT_OFF, Action.PUT_OFF) for each in ("skip", "wait", "replace")],
        ("skip", HELD, Action.SKIP, Action.PUT_OFF),
        ("skip", HELD_BY_SIBLING, Action.PUT_OFF, Action.PUT_OFF),
        ("skip", LeaseAnswer(HELD_BY_SIBLING.lease._replace(tick=TICK - 1)), Action.SKIP, Action.PUT_OFF),
        ("skip", LeaseAnswer(None), Action.SKIP, Action.PUT_OFF),
        ("wait", HELD, Action.PUT_OFF, Action.PUT_OFF),
        ("wait", HELD._replace(replaced_before=TICK + 1), Action.PUT_OFF, Action.PUT_OFF),
        ("replace", HELD._replace(replaced_before=TICK), Action.PUT_OFF, Action.PUT_OFF),
        ("replace", REPLACED, Action.SKIP, Action.ABORT),
    ],
)
def test_the_holder_of_the_mark_follows_the_overlap_policy(overlap, answer, if_fresh, if_begun):
    assert decide(ATTEMPT, overlap, mark(), answer).action is if_fresh
    assert decide(ATTEMPT, overlap, mark(has_begun=True), answer).action is if_begun
    assert decide(ATTEMPT._replace(retries=1), overlap, mark(retries=1), answer).action is if_begun


def test_a_long_traceback_keeps_its_last_frames_and_no_password():
    def ping(depth):
        return pong(depth)

    def pong(depth):
        if not depth:
            raise OSError("redis://user:hunter2@cache/0 \ud800" + "x" * 100_000)
        return ping(depth - 1)

    with pytest.raises(OSError, match="hunter2") as caught:
        ping(200)
    text = traceback_of(caught.value)
    assert len(text) <= MAX_TRACEBACK
    assert text.startswith("…\n")
    assert "in pong" in text
    assert "OSError: redis://user:**@cache/0 \\ud800xxx" in text
    assert "hunter2" not in text
