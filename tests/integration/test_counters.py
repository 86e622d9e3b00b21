"""What the ends of runs leave on a job's row, in any order and whatever the row held."""

import math
from contextlib import closing, suppress
from datetime import UTC, datetime
from itertools import count

import pytest
from bson import Decimal128

from celery_mongobeat.db.connection import Connection
from celery_mongobeat.runs.history import History
from celery_mongobeat.runs.leases import Leases
from celery_mongobeat.runs.outcomes import Outcomes
from celery_mongobeat.runs.records import Attempt, Outcome
from celery_mongobeat.runs.start_marks import StartMarks
from celery_mongobeat.settings import load_settings
from celery_mongobeat.states import RunStatus
from celery_mongobeat.ticks.schema import RESULTS
from celery_mongobeat.worker.lease_block import hold
from celery_mongobeat.worker.worker import Worker
from harness import wait_for

KEY = {"_id": "default:job"}


class Runs:
    def __init__(self, connection):
        self.connection, self.rows, self._numbers, self._records = connection, connection.locks, count(), {}

    def start(self, trigger="schedule", **fields):
        name = str(next(self._numbers))
        attempt = Attempt(name, "job", name, 1, trigger, name, 0, "w1")._replace(**fields)
        record = self._records[attempt] = StartMarks(self.connection).mark(attempt, 1).record
        wait_for(lambda: self.connection.now() > record.started, every=0.001)
        return attempt

    def end(self, attempt, status):
        started = self._records[attempt].started
        Outcomes(self.connection).finish(attempt, started, started + 1, Outcome(RunStatus(status)))
        return self.counts()

    def lose(self, attempt):
        assert Outcomes(self.connection).lose(self._records[attempt])
        return self.counts()

    def results(self):
        return RESULTS.read(self.rows.find_one(KEY))

    def counts(self):
        return self.results().fail_count, self.results().failures_in_a_row


@pytest.fixture
def runs(mongo_url, client):
    client.register("job", "task", "1d")
    connection = Connection(load_settings(url=mongo_url), 30)
    with closing(connection):
        yield Runs(connection)


def test_failures_in_a_row_count_each_run_once_and_end_with_a_success(runs):
    first = runs.start()
    assert [runs.end(first, "error"), runs.end(first, "error")] == [(1, 1), (1, 1)]
    assert runs.end(runs.start(), "skipped") == (1, 1)
    assert runs.end(runs.start(), "aborted") == (2, 2)
    lost = runs.start()
    assert [runs.lose(lost), runs.end(lost, "retrying")] == [(3, 3), (2, 2)]
    assert runs.end(runs.start(run_id=lost.run_id, retries=1), "error") == (3, 3)
    assert runs.end(runs.start(), "ok") == (3, 0)


def test_a_late_end_neither_begins_nor_ends_a_streak(runs):
    fails_late, succeeds_late, succeeds, fails = (runs.start() for _ in range(4))
    runs.end(succeeds, "ok")
    assert runs.end(fails_late, "error") == (1, 0)
    runs.end(fails, "error")
    assert runs.end(succeeds_late, "ok") == (2, 1)


def test_a_success_that_did_not_reset_the_streak_still_ends_it(runs):
    runs.end(runs.start(), "ok")
    runs.rows.update_one(KEY, {"$set": {"failuresInARow": 7}})
    assert runs.end(runs.start(), "error") == (1, 1)


def test_a_backfill_is_counted_and_never_becomes_the_last_run(runs):
    runs.end(runs.start(), "error")
    before = runs.results()
    runs.end(runs.start("backfill"), "ok")
    runs.lose(runs.start("backfill"))
    first = runs.start("backfill")
    runs.end(runs.start("backfill", run_id=first.run_id, retries=1), "error")
    runs.end(first, "retrying")
    assert runs.results() == before._replace(fail_count=3)


@pytest.mark.parametrize("keeps_the_list", [False, True], ids=["this release", "format 1"])
def test_a_lost_run_that_ends_well_after_its_job_was_registered_again_takes_nothing_back(
    runs, client, keeps_the_list
):
    lost = runs.start()
    runs.lose(lost)
    client.unregister("job")
    client.register("job", "task", "1d")
    if keeps_the_list:
        runs.rows.update_one(KEY, {"$set": {"failed": [lost.run_id]}})
    assert runs.end(lost, "ok") == (0, 0)


JUNK = [
    None,
    "text",
    True,
    -5,
    math.nan,
    math.inf,
    2**63 - 1,
    Decimal128("1.5"),
    [1],
    {"a": 1},
    datetime.now(UTC),
]
WRITTEN = [
    "failCount",
    "skippedCount",
    "failuresInARow",
    "failed",
    "token",
    "lease",
    "place",
    "ended",
    "skip",
]
READ = [
    "runCount",
    "lastSuccess",
    "cutoff",
    "revoked",
    "waiting",
    "wake",
    "source",
    "def",
    "expiresAt",
    "rev",
]
NESTED = ["lease.until", "lease.holder", "place.until", "ended.started", "def.lease", "def.maxHold"]


@pytest.mark.parametrize("fields", [WRITTEN + READ, NESTED], ids=["keys", "nested keys"])
def test_no_damage_to_a_row_makes_mongodb_refuse_a_workers_writes(runs, fields, caplog):
    sound, worker = runs.rows.find_one(KEY), Worker(runs.connection)

    def damage(junk):
        runs.rows.replace_one(KEY, sound)
        runs.rows.update_one(KEY, {"$set": dict.fromkeys(fields, junk)})

    for junk in JUNK:
        damage(junk)
        with suppress(KeyError), hold(worker, "job", length_ms=60_000) as run:
            assert Leases(runs.connection).renew(
                Attempt(runs.rows.find_one(KEY)["lease"]["holder"], "job", *[None] * 6), 1
            )
            raise KeyError
        row = runs.rows.find_one(KEY)
        assert (row["ended"]["status"], row["token"], "lease" in row) == ("error", run.token, False), junk
        assert row["failCount"] >= 1
        for outcome in ("ok", "skipped", "retrying", "lost"):
            damage(junk)
            attempt = runs.start()
            Outcomes(runs.connection).finish(attempt, 1, 2, Outcome(RunStatus(outcome), reserve_for_ms=5))
    assert "unavailable" not in caplog.text


def test_a_row_that_mongodb_refuses_is_no_outage_and_holds_up_no_other(runs, client, caplog):
    worker, lost = Worker(runs.connection), runs.start()
    with hold(worker, "job", length_ms=60_000):
        runs.rows.database.command(
            "collMod", "cron_lock", validator={"$or": [{"_id": {"$ne": KEY["_id"]}}, {"ended": None}]}
        )
    assert "MongoDB refused a request" in caplog.text
    assert "unavailable" not in caplog.text
    runs.lose(lost)
    assert History(runs.connection).lapsed(runs.connection.now(), 10) == []
    written = []
    worker.late_writes.add(lambda: written.append(True), 60)
    wait_for(lambda: written, what="the write behind the refused one")
    runs.rows.database.command("collMod", "cron_lock", validator={})
    wait_for(lambda: client.job("job").lease is None, what="the refused write")
