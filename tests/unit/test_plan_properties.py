"""Any order of looks, crashes, runs and edits accounts for each tick once."""

import random
from collections import Counter

import pytest

from celery_mongobeat.model import edits
from celery_mongobeat.model.jobs import define
from celery_mongobeat.model.plan import Turn, decide
from celery_mongobeat.model.rows import MAX_BACKLOG, MAX_PENDING, Lease, Row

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
        self.row = edits.register(
            self.row, definition, "", self.now, replace=True, paused=False, last_run=None
        )

    def wait(self):
        then, self.now = self.now, self.now + self.random.choice([1, 300, 1000, 1000, 6000, 40_000])
        if not self.row.paused:
            self.expected += range((then // self.period + 1) * self.period, self.now + 1, self.period)

    def look(self, room=None):
        turn = Turn(self.now, str(self.random.random()), "", 4000, 10**9, guarded=self.guarded)
        known = {item.id for item in self.row.pending}
        row, again = decide(self.row, turn, room=room or self.random.choice([0, 1, 50]))
        for item in row.pending:
            if item.id not in known and item.kind == "send":
                assert item.tick + row.definition.offset("job") <= self.now
                assert not row.paused
                assert item.overlap == "allow" or not row.held(self.now)
                self.claims[item.tick] += 1
        assert row.mark >= self.row.mark
        assert len(row.pending) <= MAX_PENDING + 2
        assert len(row.backlog) <= MAX_BACKLOG
        assert row.paused or (again is not None and row.wake is not None), "nothing would bring it back"
        self.row = row
        return turn.claim

    def look_and_confirm(self, room=None):
        claim = self.look(room)
        self.ended += [item for item in self.row.pending if item.owner == claim]
        self.row = self.row._replace(pending=tuple(item for item in self.row.pending if item.owner != claim))

    def start_run(self):
        if self.row.place:
            self.row = self.row._replace(place=None, lease=Lease("holder", "run", self.now + 4000, self.now))

    def end_run(self):
        self.row = self.row._replace(lease=None)

    def toggle(self):
        self.row = (edits.resume if self.row.paused else edits.pause)(self.row, self.now)

    def drain(self):
        self.row = edits.unregister(self.row, self.now)
        self.ended += self.row.pending


@pytest.mark.parametrize("first_seed", range(0, 400, 100))
def test_every_tick_is_claimed_or_accounted_for_exactly_once(first_seed):
    for seed in range(first_seed, first_seed + 100):
        life = Life(seed)
        steps = [life.wait, life.look_and_confirm, life.look, life.start_run, life.end_run]
        for step in life.random.choices([*steps, life.redefine, life.toggle], [9, 9, 2, 3, 3, 1, 0.5], k=200):
            step()
        life.drain()

        assert max(life.claims.values(), default=1) == 1, seed
        assert max(Counter(item.id for item in life.ended).values(), default=1) == 1, seed
        assert sum(item.count_ for item in life.ended) == len(life.expected), seed
        single = {item.tick for item in life.ended if item.count_ == 1}
        spans = [(item.first, item.tick) for item in life.ended if item.count_ > 1]
        assert single <= set(life.expected), seed
        assert all(any(a <= tick <= b for a, b in spans) for tick in set(life.expected) - single), seed
