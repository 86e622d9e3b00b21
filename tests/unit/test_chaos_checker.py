"""The chaos run's checker finds each violation, and blames mongobeat for nothing else."""

import itertools
from collections import Counter

import pytest

from chaos.checker import Fate, Rule, check
from chaos.evidence import Backfill, Entry, Evidence, Fault, Message, read_journal
from chaos.jobs import Job, Window
from chaos.report import report
from chaos.workflows import WorkflowRun, Workflows

WINDOW = Window(origin=0, start=1000, end=9000)
TICK = 5000
WITHDRAWN = "the job was paused or unregistered before the send was repeated"
ONE, TWO = 101, 102  # Workers.


class Story:
    """One job's ticks, a second apart. All went well, but for TICK, whose story a test tells.

    Here the monotonic clock and the wall clock agree.
    """

    def __init__(self, **options):
        self.job = Job("job", 1000, **options)
        self.lines, self.messages, self.faults, self.history = [], [], [], []
        self.backfills = []
        self.ids = map(str, itertools.count())
        for tick in self.job.ticks(WINDOW):
            if tick != TICK:
                self.run(tick / 1000, tick=tick, worker=0).says("ok", tick=tick)

    def note(self, at, event, /, **fields):
        self.lines.append({"monotonic": at, "time": at, "event": event, **fields})

    def publish(self, place="acknowledged", *, tick=TICK, retries=0, worker=None):
        self.messages.append(Message(next(self.ids), "job", tick, retries, place))
        if worker is not None:
            self.note(tick / 1000, "received", message=self.messages[-1].id, worker=worker)
        return self

    def enter(self, at, *, tick=TICK, retries=0, worker=ONE, same_message=False):
        if not same_message:
            self.publish(tick=tick, retries=retries)
        self.delivery, message = next(self.ids), self.messages[-1].id
        self.note(at, "received", message=message, worker=worker)
        about = {"job": "job", "tick": tick, "retries": retries, "message": message, "worker": worker}
        self.note(at, "entered", delivery=self.delivery, **about)
        return self

    def drop(self, at, **how):
        self.enter(at, **how).note(at, "returned", delivery=self.delivery, state="IGNORED")
        return self

    def run(self, at, outcome="done", *, seconds=0.1, returns_after=0.01, token=None, held=None, **how):
        """With no outcome, or no `returns_after`, its worker died first."""
        self.enter(at, **how).note(at, "started", delivery=self.delivery)
        for look in (held or (at, at + seconds)) if token else ():
            self.note(look, "held", delivery=self.delivery, lease="lease", token=token, at=look)
        if outcome:
            self.note(at + seconds, "ended", delivery=self.delivery, outcome=outcome)
        if outcome and returns_after is not None:
            state = "RETRY" if outcome == "retry" else "SUCCESS"
            self.note(at + seconds + returns_after, "returned", delivery=self.delivery, state=state)
        return self

    def fault(self, kind, began, healed=None, *, worker=ONE):
        self.faults.append(Fault(kind, "worker", "worker1", began, healed or began + 1, worker))
        return self

    def outage(self, began, healed):
        self.faults.append(Fault("kill", "mongodb", "primary", began, healed))
        return self

    def pause(self, began, healed, *, job="job"):
        """Each of the two calls takes a tenth of a second."""
        self.faults.append(Fault("pause", "job", job, began, healed, in_force=(began + 0.1, healed - 0.1)))
        return self

    def backfill(self, ticks, *, answer, runs):
        self.backfills.append(Backfill("job", ticks, answer))
        story = Story().forget(*self.job.ticks(WINDOW))
        story.ids, story.messages = self.ids, []
        for tick in runs:
            story.run(20, tick=tick)
        for tick in set(runs):
            story.says("ok", tick=tick)
        name = "job (backfill)"
        self.lines += [line | {"job": name} for line in story.lines]
        self.history += [entry._replace(job=name) for entry in story.history]
        return self

    def says(self, status, reason=None, *, tick=TICK, first=None, count=1, at=None):
        self.history.append(Entry("job", status, first or tick, tick, count, at or tick, reason))
        return self

    def forget(self, *ticks):
        """Take back the runs of other ticks."""
        gone = {line["delivery"] for line in self.lines if line.get("tick") in ticks}
        self.lines = [line for line in self.lines if line.get("delivery") not in gone]
        self.history = [entry for entry in self.history if entry.last not in ticks]
        return self

    def evidence(self):
        facts = read_journal(self.lines), self.messages, self.faults, self.history
        return Evidence([self.job], WINDOW, *facts, backfills=self.backfills)


def late(**options):
    return Story(acks_late=True, **options)


def killed_midway(story):
    return story.run(5, None).fault("kill", 5.05)


SOUND = {
    "one run": (Story().run(5).says("ok"), Fate.STARTED),
    "a copy dropped": (Story().run(5).drop(6).says("ok"), Fate.STARTED),
    "a failure": (Story().run(5, "failed").says("error"), Fate.STARTED),
    "a retry": (Story().run(5, "retry").run(6, retries=1).says("ok"), Fate.STARTED),
    "a run lost with its worker": (killed_midway(Story()).says("lost"), Fate.STARTED),
    "redelivery after a kill": (killed_midway(late()).run(14, worker=TWO).says("ok"), Fate.STARTED),
    "redelivery during a freeze": (
        late().run(5, seconds=12).fault("freeze", 5.05, 16).run(14, worker=TWO).says("ok"),
        Fate.STARTED,
    ),
    "redelivery when the end could not be written": (
        late().run(5).outage(4, 9).fault("kill", 7).run(14, worker=TWO).says("ok"),
        Fate.STARTED,
    ),
    "an end that could not be written": (
        Story().run(5, returns_after=3).fault("restart", 9).says("lost"),
        Fate.STARTED,
    ),
    "refused by lease()": (Story(lease="lease").run(5, "refused").says("skipped", "held"), Fate.STARTED),
    "a retry put off by its own lease": (
        Story(lease="lease").run(5, "retry").run(5.1, "refused", retries=1).run(7, retries=1).says("ok"),
        Fate.STARTED,
    ),
    "a retry that Redis lost": (
        Story().run(5, "retry").publish("popped", retries=1).says("retrying"),
        Fate.STARTED,
    ),
    "a retry that a later tick replaced": (
        Story(overlap="replace").run(5, "retry").drop(6, retries=1).says("aborted", "replaced"),
        Fate.STARTED,
    ),
    "skipped by policy": (Story(overlap="skip").says("skipped", "running"), Fate.SKIPPED),
    "missed for a later tick": (Story().says("missed", "late", at=6000), Fate.MISSED),
    "missed by its deadline": (Story(catchup="all", deadline=500).says("missed", "late"), Fate.MISSED),
    "skipped during a pause": (Story().pause(4.5, 5.5).says("skipped", "paused", at=5500), Fate.PAUSED),
    "owed when a pause began": (Story().pause(5.3, 5.8).says("skipped", "paused", at=5350), Fate.PAUSED),
    "claimed, and still unpublished when a pause began": (
        Story().pause(7.2, 7.8).says("skipped", WITHDRAWN),
        Fate.PAUSED,
    ),
    "claimed, and unpublished through an outage until a pause": (
        Story().outage(6, 25).pause(30, 31).says("skipped", WITHDRAWN),
        Fate.PAUSED,
    ),
    "claimed while pause() was under way": (Story().pause(4.95, 5.5).run(5).says("ok"), Fate.STARTED),
    "never published": (Story().says("error", "refused"), Fate.UNSENT),
    "killed after the ack": (Story().publish(worker=ONE).fault("kill", 5).says("sent"), Fate.KILLED),
    "killed after the start mark": (
        Story().enter(5).fault("kill", 5).drop(14, worker=TWO, same_message=True).says("lost"),
        Fate.KILLED,
    ),
    "popped and never filed": (late().publish("popped").says("sent"), Fate.DROPPED),
}

BROKEN = {
    "two starts": (Story().run(5).run(5.5).says("ok"), Rule.TWICE),
    "two starts without acks_late, despite a kill": (
        killed_midway(Story()).run(14, worker=TWO).says("ok"),
        Rule.TWICE,
    ),
    "redelivery of a finished run": (late().run(5).run(14).says("ok"), Rule.TWICE),
    "redelivery of a finished run whose worker died later": (
        late().run(5).fault("kill", 7).run(14, worker=TWO).says("ok"),
        Rule.TWICE,
    ),
    "redelivery of a finished run after an outage alone": (
        late().run(5).outage(4, 9).run(14, worker=TWO).says("ok"),
        Rule.TWICE,
    ),
    "redelivery before the mark could lapse": (late().run(5, seconds=2).run(6).says("ok"), Rule.TWICE),
    "a retry started twice": (
        Story().run(5, "retry").run(6, retries=1).run(7, retries=1).says("ok"),
        Rule.TWICE,
    ),
    "a retry that nobody asked for": (Story().run(5).run(6, retries=1).says("ok"), Rule.TWICE),
    "a second start after a refusal": (Story(lease="lease").run(5, "refused").run(7).says("ok"), Rule.TWICE),
    "early": (Story().run(4.998).says("ok"), Rule.EARLY),
    "off the grid": (Story().run(5).says("ok").run(5.5, tick=5500), Rule.STRAY),
    "after the end": (Story().run(5).says("ok").run(10, tick=10_000), Rule.STRAY),
    "started during a pause": (Story().pause(4.5, 5.5).run(5.6).says("ok"), Rule.PAUSED),
    "no trace of a paused tick": (Story().pause(4.5, 5.5), Rule.VANISHED),
    "skipped after the pause": (Story().pause(4.2, 4.8).says("skipped", "paused"), Rule.VANISHED),
    "skipped before the pause": (Story().pause(7.2, 7.8).says("skipped", "paused"), Rule.VANISHED),
    "withdrawn with no pause": (Story().says("skipped", WITHDRAWN), Rule.VANISHED),
    "withdrawn after the pause": (Story().pause(4.2, 4.8).says("skipped", WITHDRAWN), Rule.VANISHED),
    "withdrawn long after its claim": (Story().pause(30, 31).says("skipped", WITHDRAWN), Rule.VANISHED),
    "withdrawn, though the broker got it": (
        Story().publish().pause(7.2, 7.8).says("skipped", WITHDRAWN),
        Rule.VANISHED,
    ),
    "skipped for another job's pause": (
        Story().pause(4.5, 5.5, job="other").says("skipped", "paused"),
        Rule.VANISHED,
    ),
    "no trace": (Story(), Rule.VANISHED),
    "no reason": (Story(overlap="skip").says("skipped"), Rule.VANISHED),
    "ok without a start": (Story().drop(5).says("ok"), Rule.VANISHED),
    "skipped against the policy": (Story(overlap="wait").says("skipped", "running"), Rule.VANISHED),
    "missed while it was the latest": (Story().says("missed", "late", at=5999), Rule.VANISHED),
    "missed against catchup": (Story(catchup="all").says("missed", "late", at=60_000), Rule.VANISHED),
    "sent, though the broker never had it": (Story().fault("kill", 5).says("sent"), Rule.VANISHED),
    "sent, and dropped by the guard": (Story().drop(5).fault("kill", 6).says("sent"), Rule.VANISHED),
    "sent, and dropped after a redelivery": (
        Story().enter(5).fault("kill", 5).drop(14, worker=TWO, same_message=True).says("sent"),
        Rule.VANISHED,
    ),
    "sent, and another worker was killed": (
        Story().publish(worker=TWO).fault("kill", 5).says("sent"),
        Rule.VANISHED,
    ),
    "sent, and its worker only restarted": (
        Story().publish(worker=ONE).fault("restart", 5).says("sent"),
        Rule.VANISHED,
    ),
    "acks_late, and lost before the body": (
        late().enter(5).fault("kill", 5).drop(14, worker=TWO, same_message=True).says("lost"),
        Rule.VANISHED,
    ),
    "a redelivery dropped": (killed_midway(late()).drop(14, worker=TWO).says("lost"), Rule.ABANDONED),
    "a retry dropped": (Story().run(5, "retry").drop(6, retries=1).says("retrying"), Rule.ABANDONED),
    "a retry put off for ever": (
        Story(lease="lease").run(5, "retry").run(5.1, "refused", retries=1).says("sent"),
        Rule.ABANDONED,
    ),
    "started and skipped": (Story(overlap="skip").run(5).says("skipped", "running"), Rule.DENIED),
    "started and missed": (Story().run(5).says("missed", "late", at=6000), Rule.DENIED),
    "started, and not in history": (Story().run(5), Rule.MISRECORDED),
    "in history twice": (Story().run(5).says("ok").says("ok"), Rule.MISRECORDED),
    "a failure recorded as ok": (Story().run(5, "failed").says("ok"), Rule.MISRECORDED),
    "running for ever": (killed_midway(Story()).says("running"), Rule.MISRECORDED),
    "lost, though it ended": (Story().run(5).fault("kill", 7).says("lost"), Rule.MISRECORDED),
    "lost, though its worker thawed": (
        Story().run(5, returns_after=9).fault("freeze", 5, 14).says("lost"),
        Rule.MISRECORDED,
    ),
    "a span that counts wrong": (
        Story().forget(4000).says("missed", "late", first=4000, count=3, at=6000),
        Rule.MISRECORDED,
    ),
    "a process that ended by itself": (Story().run(5).says("ok").fault("exit", 7), Rule.EXIT),
    "most ticks missed": (
        Story().forget(1000, 2000, 3000, 4000).says("missed", "late", first=1000, count=5, at=6000),
        Rule.STALLED,
    ),
}


def rules(evidence):
    return [violation.rule for violation in check(evidence).violations]


@pytest.mark.parametrize(("story", "fate"), SOUND.values(), ids=SOUND)
def test_sound_story_passes_with_the_ticks_fate(story, fate):
    verdict = check(story.evidence())
    assert verdict.violations == []
    assert verdict.fates == Counter([Fate.STARTED] * 8 + [fate])


@pytest.mark.parametrize(("story", "rule"), BROKEN.values(), ids=BROKEN)
def test_broken_story_violates_just_its_rule(story, rule):
    assert rules(story.evidence()) == [rule]


def test_span_accounts_for_each_of_its_ticks():
    story = Story().forget(3000, 4000).says("missed", "late", first=3000, count=3, at=6000)
    assert check(story.evidence()) == (Counter({Fate.STARTED: 6, Fate.MISSED: 3}), [])


def test_span_must_not_cover_a_tick_that_started():
    story = Story().says("missed", "late", first=4000, count=2, at=6000)
    assert rules(story.evidence()) == [Rule.MISRECORDED]


@pytest.mark.parametrize(
    ("answer", "runs", "expected"),
    [
        (2, [2000, 3000], []),
        (None, [2000, 3000], []),
        (None, [], []),
        (2, [], [Rule.VANISHED] * 2),
        (None, [2000], [Rule.VANISHED]),
        (2, [2000, 3000, 3000], [Rule.TWICE]),
        (2, [2000, 3000, 4000], [Rule.STRAY]),
        (1, [2000, 3000], [Rule.MISRECORDED]),
    ],
)
def test_backfill_runs_each_of_its_ticks_once_more(answer, runs, expected):
    story = Story().run(5).says("ok").backfill([2000, 3000], answer=answer, runs=runs)
    assert rules(story.evidence()) == expected


def test_hung_or_damaged_job_may_lose_a_tick_but_not_start_one_twice():
    assert Rule.VANISHED not in rules(Story(victim_of="hang").evidence())
    assert Rule.TWICE in rules(Story(victim_of="hang").run(5).run(5.5).evidence())


def after_a_silence(seconds, *faults, reaches_broker=True, **options):
    """For that long from the tenth second on, nothing was published. Every tick started in the end."""
    story = Story(catchup="all", **options).forget(*range(1000, 10_000, 1000))
    story.faults += faults
    window = Window(origin=0, start=1000, end=60_000)
    for tick in story.job.ticks(window):
        at = tick / 1000 if tick < 10_000 else max(tick / 1000, 10 + seconds)
        story.note(at, "published", job="job", tick=tick)
        story.run(at, tick=tick).says("ok", tick=tick)
        if not reaches_broker:
            story.note(tick / 1000, "published", job="job", tick=tick + 1)
    return rules(story.evidence()._replace(window=window))


def during(kind, part, target, began=10, healed=35):
    return Fault(kind, part, target, began, healed, in_force=(began, began))


@pytest.mark.parametrize(
    "faults",
    [
        [],
        [during("hang", "job", "other")],
        [during("damage", "job", "other")],
        [during("pause", "job", "other")],
        [during("slow", "link", "all nodes to mongodb")],
        [during("kill", "mongodb", "secondary")],
        [during("kill", "worker", "worker1"), during("kill", "worker", "worker2")],
        [during("kill", "node", "node1"), during("freeze", "node", "node2")],
        [during("kill", "node", f"node{n}", 10 * n, 10 * n + 2) for n in (1, 2, 3)],
        [during("kill", "broker", "broker", 20, 22), during("kill", "mongodb", "primary", 20, 22)],
    ],
)
def test_healthy_job_that_goes_silent_fails_though_it_catches_up(faults):
    assert after_a_silence(25, *faults) == [Rule.SILENT]


@pytest.mark.parametrize(
    "faults",
    [
        [during("kill", "broker", "broker")],
        [during("freeze", "mongodb", "secondaries")],
        [during("pause", "job", "job")],
        [during("kill", "node", f"node{n}") for n in (1, 2, 3)],
        [during("kill", "broker", "broker", 10, 12), during("kill", "mongodb", "primary", 25, 27)],
    ],
)
def test_outage_or_its_own_pause_excuses_a_silence(faults):
    assert after_a_silence(25, *faults) == []


def test_only_slow_links_on_every_node_excuse_a_job_with_a_deadline():
    assert after_a_silence(25, during("slow", "link", "all nodes to mongodb"), deadline=2000) == []
    assert after_a_silence(25, during("slow", "link", "node1 to mongodb"), deadline=2000) == [Rule.SILENT]


def test_silence_is_allowed_only_up_to_its_limit():
    assert after_a_silence(14) == after_a_silence(29, overlap="wait") == []
    assert after_a_silence(16) == after_a_silence(31, overlap="wait") == [Rule.SILENT]


def test_silence_to_the_end_of_the_run_fails():
    assert after_a_silence(100) == [Rule.SILENT]


def test_publish_that_never_reached_the_broker_breaks_no_silence():
    assert after_a_silence(25, reaches_broker=False) == [Rule.SILENT]


def test_hung_job_may_itself_be_silent():
    assert Rule.SILENT not in after_a_silence(25, victim_of="hang")


def test_cluster_that_never_drains_fails():
    assert rules(Story().run(5).says("ok").evidence()._replace(drained=False)) == [Rule.STALLED]


@pytest.mark.parametrize(
    ("holders", "expected"),
    [
        ([(1, (7.0, 7.5)), (2, (7.6, 8.0)), (3, (9.0,))], []),
        ([(1, (7.0, 7.7)), (2, (7.6, 8.0)), (3, (9.0,))], [Rule.OVERLAP]),
        ([(1, (7.0, 9.5)), (2, (7.6, 8.0)), (3, (9.0,))], [Rule.OVERLAP, Rule.OVERLAP]),
        ([(2, (7.0, 7.5)), (2, (7.6, 8.0)), (3, (9.0,))], [Rule.TOKEN]),
        ([(1, (7.0, 7.5)), (3, (7.6, 8.0)), (2, (9.0,))], [Rule.TOKEN]),
    ],
)
def test_lease_is_judged_by_when_its_holders_saw_it_unaborted(holders, expected):
    story = Story(overlap="wait").forget(6000, 7000)
    for tick, (token, held) in zip((5000, 6000, 7000), holders, strict=True):
        # The bodies all overlap, as when a frozen run wakes up and finds itself aborted.
        story.run(7, "aborted", seconds=5, tick=tick, token=token, held=held).says("aborted", tick=tick)
    assert rules(story.evidence()) == expected


def test_report_counts_and_names_a_violation():
    evidence = Story().run(5).run(5.5).says("ok").evidence()
    lines = [" ".join(line.split()) for line in report(evidence, check(evidence)).splitlines()]
    assert {"Ticks 9", "Starts of a task 10", "Ticks started twice 1", "Ticks started early 0"} <= set(lines)
    assert lines[-1] == "job at 00:00:05.000 (5000): try 0 started again after 0.500 s. History: ok"


def without_the_guard(story, status):
    evidence = story.says(status, "why").evidence()
    history = [entry._replace(status="sent") if entry.status == "ok" else entry for entry in evidence.history]
    return {
        violation.rule for violation in check(evidence._replace(history=history, guarded=False)).violations
    }


def test_without_the_guard_a_tick_gets_one_message_unless_the_broker_restarted():
    assert without_the_guard(Story().run(5), "sent") == set()
    assert without_the_guard(Story().run(5).run(6, same_message=True), "sent") == set()
    assert without_the_guard(Story().run(5).publish(), "sent") == {Rule.SECOND_MESSAGE}
    assert without_the_guard(Story().run(5), "missed") == {Rule.MISRECORDED}
    assert without_the_guard(Story(), "sent") == {Rule.VANISHED}
    assert without_the_guard(Story(), "unconfirmed") == {Rule.LOST}
    for kind, rules in (("kill", set()), ("freeze", {Rule.LOST})):
        story = Story()
        story.faults.append(Fault(kind, "broker", "broker", 5, 6))
        assert without_the_guard(story, "unconfirmed") == rules


def rules_broken_by_steps(*steps):
    """A step is its run's tick, its name, and its start. It takes a second. Run 1 is ok at second 10."""
    lines = [
        {"event": event, "job": "flow-children", "tick": tick, "name": name, "at": at, "time": at}
        for tick, name, began in steps
        for event, at in (
            ("step started", began),
            ("step held", began),
            ("step held", began + 1),
            ("step done", began + 1),
        )
    ]
    workflows = Workflows(lines, [WorkflowRun("flow-children", 1, "ok", 0, 10_000)])
    evidence = Story().run(5).says("ok").evidence()._replace(workflows=workflows)
    return {violation.rule for violation in check(evidence).violations}


def test_a_step_that_repeats_overlaps_or_is_not_done_in_time_is_found():
    a, b, c = (1, "a", 2), (1, "b", 4), (1, "c", 4)
    assert rules_broken_by_steps(a, b, c, (2, "a", 11)) == set()
    assert rules_broken_by_steps(a, b, c, (1, "c", 6)) == {Rule.STEP_TWICE}
    assert rules_broken_by_steps(a, b, c, (2, "a", 4.5)) == {Rule.STEPS_OVERLAP}
    assert rules_broken_by_steps(a, b) == {Rule.FALSE_OK}
    assert rules_broken_by_steps(a, b, (1, "c", 11)) == {Rule.FALSE_OK}
