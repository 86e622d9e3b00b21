"""Decides when a job's trouble, or its end, is worth an alert. No I/O.

The row's `AlertState` remembers what was told. Whoever replaces it has claimed the alert that goes with that.
"""

import hashlib
from collections.abc import Sequence
from enum import StrEnum
from typing import NamedTuple

from ...db.layout import FACTS
from ...jobs.labels import Labels
from ...runs.records import Record
from ...states import FAILED_RUNS, FAILED_SENDS, JobState, RunStatus, SendStatus, Trouble
from ...ticks.failures import FailureNote
from ...ticks.rows import POOL_DEADLINE
from ...timing import FLAP_CALM_MS, FLAP_MEMORY_MS, ORPHAN_CALM_MS, ORPHAN_RECHECK_MS
from ..summaries import AlertState, Review, Summary
from ..trouble import describe_note, hint, last_failure, look_at_log, troubled_since

#: A job that gets into trouble this many times, with no calm hour between, is flapping.
FLAPPING = 3
_SIGNS_OF_TROUBLE = {fact.name for fact in FACTS if fact.is_trouble}


class AlertKind(StrEnum):
    TROUBLE = "trouble"
    PAUSED = "paused"  # By `pause_after_failures`.
    RECOVERED = "recovered"
    CLOSED = "closed"  # The job was paused or removed, so nobody knows whether it would work.


class Alert(NamedTuple):
    id: str
    job_name: str
    event: AlertKind
    trouble: Trouble  # The one that has begun, or ended.
    at: int
    message: str
    #: Set if a backfill or a rerun has failed, at this tick. The job itself may be well, so no end is told.
    backfill_tick: int | None = None
    labels: Labels = ()
    is_of_pool: bool = False  # Then `job_name` is "pool:" and the pool's name.
    told_as: tuple[str, ...] = ()  # As in `AlertState`.

    @property
    def subject(self) -> str:
        return (
            f"Pool {self.job_name.removeprefix('pool:')!r}" if self.is_of_pool else f"Job {self.job_name!r}"
        )

    @property
    def is_bad_news(self) -> bool:
        return self.event in (AlertKind.TROUBLE, AlertKind.PAUSED)

    @property
    def predicate(self) -> str:
        """What follows the job's name, in the log and in a message."""
        if self.event == AlertKind.RECOVERED:
            return "has recovered"
        if self.backfill_tick is not None:
            return "has a failed backfill"
        if self.is_of_pool and self.trouble == Trouble.MISSED:
            return "is too slow for its deadlines"
        if self.trouble == Trouble.MISSED:
            return f"{'has' if self.is_bad_news else 'had'} missed a tick"
        return f"{'is' if self.is_bad_news else 'was'} {self.trouble}"


class Streak(NamedTuple):
    """A job's failures in a row."""

    failures: int = 0
    since: int | None = None


class Judgement(NamedTuple):
    alert_state: AlertState | None  # None if there is nothing left to remember.
    event: AlertKind | None = None
    trouble: Trouble | None = None
    message: str = ""


def job_digest(namespace: str, name: str) -> str:
    """Stands for a job in an incident. The name itself may be long, or have to be erased."""
    return hashlib.sha256(repr((namespace, name)).encode()).hexdigest()[:24]


def streak_of(newest_first: Sequence[Record], summary: Summary) -> Streak:
    """Count back to the last success or resume.

    History decides, since it also has failed sends, and the runs of workers that keep no count on the row.
    """
    failures, since, was_send = 0, None, False
    resumed_at, last = summary.row.resumed_at, last_failure(summary.results)
    if last is None or last.at <= resumed_at:
        return Streak()
    for record in newest_first:
        if record.at <= resumed_at:
            return Streak(failures, since)
        if not record.is_live:
            continue
        if record.status in (*FAILED_RUNS, *FAILED_SENDS):
            failures, since, was_send = failures + 1, record.ended or record.at, record.task_id is None
            was_send = was_send or record.status == SendStatus.UNCONFIRMED
        elif record.status in ("resumed", "unregistered"):  # A resume by 0.1.0 leaves only this record.
            return Streak(failures, since)
        elif record.status == RunStatus.OK or (was_send and record.status == SendStatus.SENT):
            return Streak(max(failures, 1), since)
    return Streak(max(failures, summary.results.failures_in_a_row, 1), since)


def failures_wanted(summary: Summary) -> int:
    """The longest streak that makes a difference to this job."""
    job = summary.row.definition
    return 1 if job is None else max(job.alert_after, job.pause_after_failures or 1)


def should_pause(summary: Summary, streak: Streak) -> bool:
    limit = summary.row.definition and summary.row.definition.pause_after_failures
    is_running = summary.trouble == Trouble.FAILING and summary.state == JobState.ACTIVE
    return bool(is_running and limit and streak.failures >= limit)


def backfill_alert(namespace: str, name: str, note: FailureNote, now: int) -> Alert:
    alert_id = hashlib.sha256(repr((namespace, name, note.id)).encode()).hexdigest()[:24]
    step = look_at_log(name, is_in_beat=note.is_in_beat)
    message = f"{describe_note(note)} Other failures of this backfill raise no alert. {step}"
    return Alert(alert_id, name, AlertKind.TROUBLE, Trouble.FAILING, now, message, note.tick or note.at)


def judge(summary: Summary, streak: Streak, now: int) -> Judgement:
    old = summary.alert_state
    if summary.trouble:
        judgement = _judge_trouble(summary, streak, now)
    elif summary.row.is_moving and old.told:  # The alert stays open, and goes with the job to its new row.
        judgement = Judgement(old._replace(trouble=None, look_at=None))
    # A node of 0.1.0 tells of the failures that it sees, and leaves their note on the row.
    elif summary.untold and old.told is None and not (old.episodes and old.review is None):
        judgement = _judge_passed_failure(summary, summary.untold, now)
    else:
        judgement = _judge_calm(summary, now)
    if judgement.alert_state is None and summary.facts.isdisjoint(_SIGNS_OF_TROUBLE):
        return judgement
    state = judgement.alert_state or AlertState(old.id)
    state = state._replace(review=_review_of(summary, state), told_as=old.told_as if state.told else ())
    return judgement._replace(alert_state=state)


def _review_of(summary: Summary, state: AlertState) -> Review:
    # Which of a failed send, a miss and a run came last, no index can tell.
    depends_on_order = not summary.facts.isdisjoint(("failedSend", "miss"))
    is_counting = state.trouble == Trouble.FAILING and state.look_at_failures is not None
    return Review(
        summary.facts,
        summary.is_orphaned,
        is_failed=summary.failing and summary.row.is_job,
        is_grave=summary.is_grave,
        wants_each_result=(depends_on_order or is_counting) and not summary.row.unreadable,
    )


def _judge_passed_failure(summary: Summary, note: FailureNote, now: int) -> Judgement:
    """A good run came before any node saw the job failing. The next look tells of the recovery."""
    old = summary.alert_state
    state = AlertState(old.id, since=now, told=Trouble.FAILING, episodes=old.episodes + 1, look_at=now)
    message = _with_count(
        f"{describe_note(note)} {look_at_log(summary.row.name, is_in_beat=note.is_in_beat)}", note.in_a_row
    )
    return Judgement(state, AlertKind.TROUBLE, Trouble.FAILING, _with_flapping(message, state))


def _judge_trouble(summary: Summary, streak: Streak, now: int) -> Judgement:
    row, old, trouble, results = summary.row, summary.alert_state, summary.trouble, summary.results
    alert_after = row.definition.alert_after if row.definition else 1
    is_failing = trouble == Trouble.FAILING
    is_paused = is_failing and row.paused
    in_a_row = streak.failures if is_failing else alert_after
    if trouble == Trouble.MISSED and row.miss:
        is_pools = row.miss.reason.startswith(POOL_DEADLINE)  # The pool has one alert for all of its jobs.
        in_a_row = 0 if is_pools else row.miss.in_a_row + results.failures_in_a_row
    event = None
    if is_paused and not old.is_paused:
        event = AlertKind.PAUSED
    elif old.told is None and (in_a_row >= alert_after or summary.untold):
        event = AlertKind.TROUBLE

    since = troubled_since(summary) or now
    alert_state = AlertState(
        id=old.id,
        trouble=trouble,
        since=min(since, streak.since or since),
        told=old.told or (trouble if event else None),
        episodes=old.episodes + (event is not None and old.told is None),
        is_paused=is_paused,
        is_damaged=row.unreadable,
        pause_after_failures=row.definition.pause_after_failures if row.definition else None,
    )
    if is_failing and not is_paused:
        # Come back when the job may have failed often enough for what is still to be done about it.
        limits = [None if alert_state.told else alert_after, alert_state.pause_after_failures]
        left = [max(limit - streak.failures, 1) for limit in limits if limit]
        alert_state = alert_state._replace(look_at_failures=results.fail_count + min(left) if left else None)
    if event is None:
        return Judgement(alert_state)
    message, failures = hint(summary, has_nodes=True) or "", streak.failures
    if (note := summary.untold) and (not is_failing or not summary.failing or note.in_a_row > failures):
        message, failures = f"{describe_note(note)} {message}", note.in_a_row
    message = _with_count(message, failures)
    return Judgement(
        alert_state, event, trouble, message if is_paused else _with_flapping(message, alert_state)
    )


def _with_count(message: str, failures: int) -> str:
    return f"It has failed {failures} times in a row. {message}" if failures > 1 else message


def _with_flapping(message: str, state: AlertState) -> str:
    if state.episodes < FLAPPING:
        return message
    return f"It is flapping, so the next alert comes once it stays well. {message}"


def _judge_calm(summary: Summary, now: int) -> Judgement:
    row, old, fail_count = summary.row, summary.alert_state, summary.results.fail_count
    if old.told is None:
        forget_at = old.look_at or now + FLAP_MEMORY_MS
        is_remembered = old.episodes and now < forget_at
        return Judgement(
            AlertState(old.id, episodes=old.episodes, look_at=forget_at) if is_remembered else None
        )

    if not row.is_job:
        event, message, calm_ms = AlertKind.CLOSED, "It was unregistered.", 0
    elif row.paused:
        event, message, calm_ms = AlertKind.CLOSED, "It was paused, and sends nothing until it is resumed.", 0
    elif summary.state == JobState.ORPHANED:
        # During a deploy, a job may be without a definer for a moment.
        event, message, calm_ms = AlertKind.CLOSED, "No live node declares it any more.", ORPHAN_CALM_MS
    else:
        event, message = (
            AlertKind.RECOVERED,
            "It no longer misses its ticks."
            if old.told == Trouble.MISSED
            else f"It is no longer {old.told}.",
        )
        calm_ms = FLAP_CALM_MS if old.episodes >= FLAPPING else 0
    # A failure that came and went between two looks shows only in the count.
    has_relapsed = old.look_at_failures is not None and fail_count >= old.look_at_failures
    calm_since = now if old.trouble or has_relapsed else old.since
    if now < calm_since + calm_ms:
        waiting = AlertState(old.id, since=calm_since, told=old.told, episodes=old.episodes)
        look_at = calm_since + calm_ms
        if (
            event == AlertKind.CLOSED
        ):  # Nothing else brings the monitor back if a node declares the job after all.
            look_at = min(look_at, now + ORPHAN_RECHECK_MS)
        return Judgement(waiting._replace(look_at=look_at, look_at_failures=fail_count + 1))
    closed = AlertState(old.id, episodes=old.episodes, look_at=now + FLAP_MEMORY_MS)
    return Judgement(closed, event, old.told, message)
