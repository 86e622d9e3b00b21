"""The claim and the confirmation, as MongoDB decides them."""

import re
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from pymongo import UpdateOne

from celery_mongobeat import Client, StoreUnavailable
from celery_mongobeat.control.requests import rerun
from celery_mongobeat.db.connection import Connection
from celery_mongobeat.runs.history import History
from celery_mongobeat.runs.leases import Leases
from celery_mongobeat.runs.outcomes import Outcomes
from celery_mongobeat.runs.records import Attempt, Outcome
from celery_mongobeat.runs.start_marks import StartMarks
from celery_mongobeat.schedules import from_ms
from celery_mongobeat.settings import load_settings
from celery_mongobeat.states import RunStatus, SendStatus
from celery_mongobeat.ticks.claims import Claims, Swap
from celery_mongobeat.ticks.confirmations import Confirmations
from celery_mongobeat.ticks.plan import decide
from celery_mongobeat.ticks.reading import Rows
from celery_mongobeat.ticks.rows import ClaimedSend
from celery_mongobeat.ticks.takeover import PlanContext
from celery_mongobeat.timing import OWNERSHIP_MS

HOUR = 3_600_000


class Node:
    """The steps of a node's loop, one at a time and at a time of the test's choosing."""

    def __init__(self, url, name):
        self.name, self.connection = name, Connection(load_settings(url=url), 30)

    def plan(self, names, now):
        context = PlanContext(now, self.name, now + OWNERSHIP_MS, "default", HOUR, HOUR)
        return [
            (row, decide(row, context, max_sends=1).row) for row in Rows(self.connection).read(names).values()
        ]

    def claim(self, plans):
        return Claims(self.connection).swap(plans, self.connection.now())

    def confirm(self, plans, sends="sent"):
        batch = tuple(
            ClaimedSend(row, self.name, send._replace(status=SendStatus(sends)) if send.is_pending else send)
            for _, row in plans
            for send in row.pending
        )
        assert History(self.connection).write(batch, self.name) == {}
        assert Confirmations(self.connection).write(batch) == {}


@pytest.fixture
def nodes(mongo_url):
    made = [Node(mongo_url, name) for name in "abc"]
    yield made
    for node in made:
        node.connection.close()


def first_tick(client):
    return round(client.register("job", "app.task", 3600).next_run.timestamp() * 1000)


def test_each_row_of_a_batch_has_one_winner(client, nodes):
    names = [f"job-{n}" for n in range(300)]
    client.register_many({"name": name, "task": "app.task", "schedule": 3600} for name in names)
    now, together = first_tick(client), threading.Barrier(3)

    def race(number):
        plans = nodes[number].plan(names[number * 100 :] + names[: number * 100], now)
        together.wait(60)
        results = nodes[number].claim(plans)
        return [row.name for (row, _), result in zip(plans, results, strict=True) if result == Swap.WON]

    with ThreadPoolExecutor(3) as pool:
        won = list(pool.map(race, range(3)))
    assert sorted(name for share in won for name in share) == sorted(names)
    owners = {name: row.pending[0].owner for name, row in Rows(nodes[0].connection).read(names).items()}
    assert owners == {name: node.name for node, share in zip(nodes, won, strict=True) for name in share}


@pytest.mark.parametrize("indexes", ["kept", "dropped"])
def test_a_slow_node_cannot_claim_a_tick_already_sent(client, nodes, indexes):
    now, (quick, slow, _) = first_tick(client), nodes
    if indexes == "dropped":
        quick.connection.locks.drop_indexes()
    late, plans = slow.plan(["job"], now), quick.plan(["job"], now)
    assert quick.claim(plans) == [Swap.WON]
    quick.confirm(plans)
    assert slow.claim(late) == [Swap.LOST]


@pytest.mark.parametrize("stop", [Client.pause, Client.unregister])
def test_a_claim_planned_before_a_stop_loses(client, nodes, stop):
    plans = nodes[0].plan(["job"], first_tick(client))
    stop(client, "job")
    assert nodes[0].claim(plans) == [Swap.LOST]
    assert [job.state for job in client.jobs()] == (["paused"] if stop is Client.pause else [])


def test_a_claim_on_a_deleted_row_wins_nothing_and_revives_no_job(client, nodes):
    plans = nodes[0].plan(["job"], first_tick(client))
    nodes[0].connection.locks.drop()
    assert nodes[0].claim(plans) == [Swap.GONE]
    assert list(client.jobs()) == []
    assert "expiresAt" in nodes[0].connection.locks.find_one()


def test_a_repeated_confirmation_counts_once(client, nodes):
    plans = nodes[0].plan(["job"], first_tick(client) + 3 * HOUR)
    nodes[0].claim(plans)
    for _ in range(2):
        nodes[0].confirm(plans)
        job = client.job("job")
        assert (job.run_count, job.missed_count, job.pending) == (1, 3, ())
        assert [(entry.status, entry.count) for entry in client.history("job")] == [
            ("sent", 1),
            ("missed", 3),
        ]


def test_confirming_several_sends_never_gives_a_row_the_same_revision_twice(client, nodes):
    client.register("job", "app.task", 3600, overlap="skip")
    plans = nodes[0].plan(["job"], nodes[0].connection.now() + 3 * HOUR)
    nodes[0].claim(plans)
    database = nodes[0].connection.locks.database
    database.command("profile", 2)
    nodes[0].confirm(plans, sends="error")
    database.command("profile", 0)
    writes = [op["command"]["u"] for op in database["system.profile"].find({"op": "update"})]
    values = [(write[0] if isinstance(write, list) else write)["$set"] for write in writes]
    revisions = [each["rev"] for each in values if "rev" in each]
    assert len(set(revisions)) == len(revisions) == 3


@pytest.mark.parametrize("last", ["owner", "successor"])
def test_an_owner_that_wakes_late_corrects_the_record(client, nodes, last):
    now, (owner, successor, _) = first_tick(client), nodes
    owner.claim(claimed := owner.plan(["job"], now))
    successor.claim(taken := successor.plan(["job"], now + OWNERSHIP_MS))
    if last == "owner":
        successor.confirm(taken)
        assert (client.job("job").last_status, client.job("job").fail_count) == ("unconfirmed", 1)
    owner.confirm(claimed)
    successor.confirm(taken)
    job = client.job("job")
    assert (job.last_status, job.run_count, job.fail_count) == ("sent", 1, 0)
    assert [(entry.status, entry.reason) for entry in client.history("job")] == [("sent", None)]


def test_a_write_concern_error_is_neither_a_win_nor_a_loss(own_mongo):
    url = own_mongo.fresh_url()
    node = Node(url, "a")
    with Client(url=url, timeout=30) as client:
        plans = node.plan(["job"], first_tick(client))
    problem = {"code": 100, "errmsg": "not enough members"}
    with own_mongo.fail_point(failCommands=["update"], writeConcernError=problem):
        for _ in range(2):  # The second meets the first's write, and gets a duplicate key error as well.
            with pytest.raises(StoreUnavailable, match="not enough members"):
                node.claim(plans)
    node.connection.close()


def test_a_purge_keeps_the_mark_that_stops_a_copy_and_nothing_of_the_job(client, nodes):
    client.register("secret-job", "app.task", 3600)
    connection, first = (
        nodes[0].connection,
        Attempt("first", "secret-job", "run", 1, "schedule", "run", 0, "worker"),
    )
    started = StartMarks(connection).mark(first, HOUR).record.started
    Outcomes(connection).finish(first, started, started, Outcome(RunStatus.ERROR, error="secret detail"))
    client.unregister("secret-job", purge=True)
    assert client.history("secret-job") == []
    assert "secret" not in repr(list(nodes[0].connection.runs.find()))
    assert StartMarks(connection).mark(first._replace(id="copy"), HOUR).record.attempt == "first"


def test_a_backfill_is_counted_and_is_never_the_last_send(client, nodes):
    now, node = first_tick(client), nodes[0]
    node.claim(plans := node.plan(["job"], now))
    node.confirm(plans)
    row = Rows(node.connection).read(["job"])["job"]
    node.claim([(row, rerun(row, now - 9 * HOUR, "request", now))])
    node.claim(plans := node.plan(["job"], now + 1000))
    node.confirm(plans)
    job = client.job("job")
    assert (job.run_count, job.last_run, job.last_sent_at) == (2, from_ms(now), from_ms(now))


def paths(value, path=()):
    """The path of every field, however deep."""
    for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
        yield (*path, str(key))
        if isinstance(inner, dict | list):
            yield from paths(inner, (*path, str(key)))


def test_a_row_with_any_one_field_damaged_is_usable_or_invalid_with_the_fields_name(client, nodes):
    options = {
        "deadline": "9h",
        "jitter": 1,
        "lease_seconds": 60,
        "start_at": "2020-01-01",
        "end_at": "2999-01-01",
    }
    client.register("job", "app.task", 3600, overlap="wait", catchup="all", **options)
    node, now, locks = nodes[0], nodes[0].connection.now(), nodes[0].connection.locks
    client.backfill("job", from_ms(now - 9 * HOUR), from_ms(now - HOUR))
    node.claim(plans := node.plan(["job"], now + 20 * HOUR))
    node.confirm(plans)
    node.claim(node.plan(["job"], now + 22 * HOUR))
    attempt = Attempt("attempt", "job", "run", now, "schedule", "run", 0, "worker")
    Leases(node.connection).acquire(attempt, HOUR, HOUR, earlier=(), replaceable=False)
    whole = locks.find_one()
    assert {"def", "pending", "backlog", "lease", "place", "sent", "skip", "runCount"} <= whole.keys()

    cases = [
        (path, value)
        for path in paths(whole)
        for value in (None, "text", 1.5, 2**62, True, [None], {"a": 1})
        if path != ("_id",) and (path, value) != (("ns",), [None])  # MongoDB refuses these itself.
    ]
    names = [f"job-{number}" for number in range(len(cases))]
    locks.insert_many({**whole, "_id": f"default:{name}"} for name in names)
    locks.bulk_write(
        [
            UpdateOne({"_id": f"default:{name}"}, {"$set": {".".join(path): value}})
            for name, (path, value) in zip(names, cases, strict=True)
        ]
    )
    rows, jobs = Rows(node.connection).read(names), {job.name: job for job in client.jobs()}
    context = PlanContext(now + 30 * HOUR, "claim", now + 31 * HOUR, "default", HOUR, HOUR, guarded=True)
    unnamed, usable = [], 0
    for name, (path, value) in zip(names, cases, strict=True):
        if rows[name].unreadable:
            assert jobs[name].state == "invalid"
        else:
            usable += 1
            assert decide(rows[name], context, max_sends=9).look_again_at is not None, (path, value)
        field = [part for part in path if not part.isdigit()][-1]
        if jobs[name].state == "invalid" and not re.search(
            rf"field \S*\b{field}\b|has format", jobs[name].error
        ):
            unnamed.append((path, value, jobs[name].error))
    assert unnamed == []
    assert 0 < usable < len(cases)
