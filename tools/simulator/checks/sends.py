"""What the broker got, against the schedules and against history."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import combinations

from celery_mongobeat.runs.records import Record
from simulator.checks.case import Case, Tick, Violation
from simulator.checks.guarantees import NOTHING_VANISHES, ONE_CLAIM, ONE_MESSAGE, OUTLIVES_FAULTS
from simulator.evidence import RUN_ID_END, Harm, Publish
from simulator.network import RECONNECT_SECONDS
from simulator.trace import moment

#: The documented time for which a claimed tick is its node's alone.
OWNERSHIP_MS = 5000
#: A node's idea of MongoDB's time drifts by up to this between two readings.
_DRIFT_MS = 10
_MAX_TRIES = 10
_STOPS = ("pause", "unregister")


def only_scheduled_ticks_go_out(case: Case) -> Iterator[Violation]:
    for tick in case.intact_ticks:
        if tick.expected is None:
            yield tick.violates(ONE_CLAIM, "it is on no schedule, and nobody asked for it")
        elif tick.publishes and not tick.expected.may_be_sent:
            yield tick.violates(ONE_CLAIM, "it was published, though the job was paused")
        elif tick.publishes and (early_ms := tick.due - tick.publishes[0].began) > _DRIFT_MS:
            yield tick.violates(ONE_CLAIM, f"it was published {early_ms:.0f} ms early")


def each_tick_has_one_claim(case: Case) -> Iterator[Violation]:
    """A second publish needs a cause: the first got no answer, or its node could not confirm it."""
    for tick in case.intact_ticks:
        if len(tick.publishes) < 2:
            continue
        if len({publish.run_id for publish in tick.publishes}) > 1:
            yield tick.violates(ONE_CLAIM, "it was published under two run ids")
        # Without the guard, `each_tick_has_one_message` is stricter.
        acknowledged = [each for each in tick.publishes if each.is_acknowledged and case.evidence.guarded]
        for first, second in combinations(acknowledged, 2):
            if not _may_repeat(case, tick, first, second):
                when = f"{first.node} at {moment(first.began)} and {second.node} at {moment(second.began)}"
                yield tick.violates(ONE_CLAIM, f"it was published by both {when}")
                break


def _may_repeat(case: Case, tick: Tick, first: Publish, second: Publish) -> bool:
    """An outage of MongoDB is no cause. The first node is alive, and confirms as soon as it is over."""
    if second.began < tick.due + OWNERSHIP_MS - _DRIFT_MS:
        return False
    # The later of the two may be the one that claimed first, and was held up.
    return any(case.is_disturbed(each.node, tick.due, second.began) for each in (first, second))


def each_tick_has_one_message(case: Case) -> Iterator[Violation]:
    """Without the guard there is no excuse for a second."""
    for tick in () if case.evidence.guarded else case.intact_ticks:
        if len(tick.arrivals) > 1:
            when = " and ".join(f"{each.node} at {moment(each.arrived)}" for each in tick.arrivals[:2])
            yield tick.violates(ONE_MESSAGE, f"the broker got a message from both {when}")


def history_accounts_for_each_tick(case: Case) -> Iterator[Violation]:
    for record in case.miscounted:
        if not case.was_damaged(case.evidence.jobs[record.job_name]):
            text = f"{record.job_name}: the record from {moment(record.first_tick)} to {moment(record.tick)}"
            text += f" counts {record.tick_count} ticks."
            yield Violation(NOTHING_VANISHES, record.job_name, text, record.first_tick, record.at)
    for tick in case.intact_ticks:
        if tick.expected is None:
            continue
        if len(tick.records) > 1:
            yield tick.violates(NOTHING_VANISHES, "it is in history more than once")
        elif tick.records:
            if problem := _untruth(case, tick, tick.records[0]):
                yield tick.violates(NOTHING_VANISHES, problem)
        elif tick.arrivals or tick.expected.is_certain:
            lack = tick.violates(
                NOTHING_VANISHES, f"it has no record, and the broker got it {len(tick.arrivals)} times"
            )
            # A tick that nobody sent may be claimed long after it was due, together with a later one.
            records = (each for each in case.evidence.history if each.job_name == tick.job.name)
            next_at = min((each.at for each in records if (each.tick or 0) > tick.at), default=tick.due)
            yield lack._replace(seen_at=max(lack.seen_at, next_at))


def _untruth(case: Case, tick: Tick, record: Record) -> str | None:
    if record.node is None:
        return "only a worker has recorded it, so history does not say who sent it"
    if record.attempt or record.status == "sent":
        return None if tick.arrivals else "the broker never got it"
    if not (record.reason or record.error):
        return "its record gives no reason"
    if record.status == "unconfirmed":
        return _why_not_unconfirmed(case, tick, record)
    if tick.arrivals:
        return "the broker got it"
    return None if _may_go_unsent(case, tick, record) else "nothing in the job's options allows for that"


def _why_not_unconfirmed(case: Case, tick: Tick, record: Record) -> str | None:
    lives = case.evidence.lives
    if any(each.is_acknowledged and lives[each.node].ended == float("inf") for each in tick.publishes):
        return "a node that is still running knows that the broker got it"
    if not case.evidence.guarded:
        if case.evidence.broker_keeps_receipts:
            return "the broker's receipts show whether it has it"
        if record.id[-RUN_ID_END:] not in case.evidence.handed_over:
            return "it was never handed to the broker, so a node should have sent it"
        is_in_doubt = case.has_troubled_node(tick.due - OWNERSHIP_MS, float("inf"))
        return None if is_in_doubt else "no fault put it in doubt"
    return None if _may_give_up(case, tick, record) else "with the guard, a node should have sent it again"


def _may_give_up(case: Case, tick: Tick, record: Record) -> bool:
    return (
        tick.job.deadline_ms is not None
        or case.operator_did(_STOPS, tick.job.name, tick.at)
        or case.suffers(Harm.JOB, tick.due, record.at + OWNERSHIP_MS, tick.job.name)
        or len(tick.publishes) >= _MAX_TRIES
    )


def _may_go_unsent(case: Case, tick: Tick, record: Record) -> bool:
    job = tick.job
    if record.status == "skipped":
        is_stopped = tick.expected.may_be_paused or case.operator_did(_STOPS, job.name, tick.at)
        return is_stopped or (job.overlap == "skip" and tick.trigger == "schedule")
    if record.status == "missed":
        periods = {each.period_ms for stretch in job.timeline for each in stretch.settings if each.period_ms}
        next_tick = min(tick.at - tick.at % period + period for period in periods)
        if job.catchup == "latest" and record.at >= next_tick:
            return True
        if job.deadline_ms is None:
            return False
        # A tick that was claimed in time, and given back untried, keeps the time of its claim.
        deadline = tick.due + job.deadline_ms
        return record.at > deadline or case.has_troubled_node(record.at, deadline)
    return record.status == "error" and (
        bool(tick.publishes) or case.suffers(Harm.JOB, tick.due, record.at + OWNERSHIP_MS, job.name)
    )


def backlogs_keep_their_order(case: Case) -> Iterator[Violation]:
    """The ticks of `catchup: "all"`, and those of one backfill, first reach the broker oldest first."""
    series: dict[tuple[str, float], list[Tick]] = defaultdict(list)
    for tick in case.intact_ticks:
        if tick.arrivals and tick.trigger == "backfill":
            series[tick.job.name, tick.due].append(tick)
        elif tick.arrivals and tick.trigger == "schedule" and tick.job.catchup == "all":
            series[tick.job.name, 0].append(tick)
    for ticks in series.values():
        newest = None
        for tick in sorted(ticks, key=lambda tick: tick.arrivals[0].arrived):
            if newest is None or tick.at > newest.at:
                newest = tick
            elif not _was_given_up(case, tick, newest):
                yield tick.violates("order", f"tick {moment(newest.at)} reached the broker before it")


def _was_given_up(case: Case, tick: Tick, later: Tick) -> bool:
    """Nobody repeats an unconfirmed tick, and its own node may yet wake up and publish it."""
    late, overtaken_at = tick.arrivals[0], later.arrivals[0].arrived
    if case.evidence.guarded:
        return case.operator_did(_STOPS, tick.job.name, tick.due, overtaken_at)
    return not case.evidence.broker_keeps_receipts and case.is_disturbed(late.node, tick.due, overtaken_at)


def nothing_is_sent_without_mongodb(case: Case) -> Iterator[Violation]:
    outages = [fault for fault in case.evidence.faults if fault.harm is Harm.MONGODB]
    for tick in case.ticks:
        for outage in outages:
            if outage.began + _DRIFT_MS < tick.due and any(
                each.began < outage.ended - RECONNECT_SECONDS * 1000 for each in tick.publishes
            ):
                yield tick.violates(OUTLIVES_FAULTS, "it came due and was published while MongoDB was out")
