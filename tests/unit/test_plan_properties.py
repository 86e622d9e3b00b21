"""Any order of looks, crashes, runs and edits accounts for each tick once."""

import random
from collections import Counter

import pytest

from celery_mongobeat.control import definitions
from celery_mongobeat.control.pauses import every_pause, lift_ended, pause, resume, with_reason
from celery_mongobeat.control.removal import unregistered
from celery_mongobeat.jobs.definition import define
from celery_mongobeat.states import Catchup
from celery_mongobeat.ticks.plan import decide
from celery_mongobeat.ticks.rows import MAX_BACKLOG, MAX_PENDING, Lease, Row
from celery_mongobeat.ticks.sends import Send
from celery_mongobeat.ticks.takeover import PlanContext

START = 1_800_000_000_000


class Life:
    """One row, and beside it a plain list of the ticks that its schedules had."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.guarded = self.random.random() < 0.5
        self.now, self.row = START, Row("job")
        self.expected, self.ended, self.claims = [], [], Counter()
        self.redefine()

    def redefine(self):
        choice = self.random.choice
        self.period = choice([700, 1000, 3000])
        options = {
            "overlap": choice(["allow", "skip", "wait", "replace"]),
            "catchup": choice(["latest", "all"]),
            "deadline": choice([None, None, 2]),
            "jitter": choice([0, 0, 5]),
        }
        definition = define("job", "task", f"{self.period}ms", None, options, "UTC")[0]
        self.row = definitions.register(
            self.row, definition, "", self.now, replace=True, paused=False, last_run=None
        )

    def wait(self):
        then, self.now = self.now, self.now + self.random.choice([1, 300, 1000, 1000, 6000, 40_000])
        self.expected += range((then // self.period + 1) * self.period, self.now + 1, self.period)

    def look(self, max_sends=None):
        claim = str(self.random.random())
        context = PlanContext(self.now, claim, self.now + 5000, "", 4000, 10**9, guarded=self.guarded)
        known = {send.id for send in self.row.pending}
        row, again = decide(self.row, context, max_sends=max_sends or self.random.choice([0, 1, 50]))
        for send in row.pending:
            if send.id not in known and send.status == "send":
                if send.trigger == "schedule":
                    assert send.tick + row.definition.jitter_delay_ms("job") <= self.now
                    assert not row.paused
                assert send.overlap == "allow" or not row.is_leased(self.now)
                self.claims[send.tick] += 1
        assert row.watermark >= self.row.watermark
        assert len(row.pending) <= MAX_PENDING + 2
        assert len(row.backlog) <= MAX_BACKLOG
        assert row.paused or (again is not None and row.wake_at is not None), "nothing would bring it back"
        self.row = row
        return context.claim

    def look_and_confirm(self, max_sends=None):
        claim = self.look(max_sends)
        self.ended += [send for send in self.row.pending if send.owner == claim]
        self.row = self.row._replace(pending=tuple(send for send in self.row.pending if send.owner != claim))

    def start_run(self):
        if self.row.reservation:
            self.row = self.row._replace(
                reservation=None, lease=Lease("holder", "run", self.now + 4000, self.now)
            )

    def end_run(self):
        self.row = self.row._replace(lease=None)

    def toggle(self):
        reason = self.random.choice([None, "a", "b"])
        if self.row.paused and self.random.random() < 0.7:
            catchup = self.random.choice([None, *Catchup]) if len(self.row.backlog) < 8 else None
            self.row = resume(
                self.row, self.now, lifts=with_reason(reason) if reason else every_pause, catchup=catchup
            )
        else:
            until = self.random.choice([None, self.now + 2500])
            self.row = pause(self.row, self.now, reason=reason, until=until)

    def lift(self):
        self.row = lift_ended(self.row, self.now)

    def drain(self):
        for span in self.row.requests:
            while (tick := span.first()) is not None:
                self.ended.append(Send(str(tick), "send", tick, self.now))
                span = span.starting_after(tick)
        self.row = unregistered(self.row, self.now)
        self.ended += self.row.pending


@pytest.mark.parametrize("first_seed", range(0, 400, 100))
def test_every_tick_is_claimed_or_accounted_for_exactly_once(first_seed):
    for seed in range(first_seed, first_seed + 100):
        life = Life(seed)
        steps = [life.wait, life.look_and_confirm, life.look, life.start_run, life.end_run]
        for step in life.random.choices(
            [*steps, life.redefine, life.toggle, life.lift], [9, 9, 2, 3, 3, 1, 1, 1], k=200
        ):
            step()
        life.drain()

        assert max(life.claims.values(), default=1) == 1, seed
        assert max(Counter(send.id for send in life.ended).values(), default=1) == 1, seed
        assert sum(send.tick_count for send in life.ended) == len(life.expected), seed
        single = {send.tick for send in life.ended if send.tick_count == 1}
        spans = [(send.first_tick, send.tick) for send in life.ended if send.tick_count > 1]
        assert single <= set(life.expected), seed
        assert all(any(a <= tick <= b for a, b in spans) for tick in set(life.expected) - single), seed
