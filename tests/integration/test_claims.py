"""The claim and the confirmation, as MongoDB decides them."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from celery_mongobeat import Client, StoreUnavailable
from celery_mongobeat.model.facts import Attempt, Outcome
from celery_mongobeat.model.plan import OWNERSHIP, Turn, decide
from celery_mongobeat.model.rows import run_id
from celery_mongobeat.settings import load_settings
from celery_mongobeat.store import Store
from celery_mongobeat.store.runs import Entry

HOUR = 3_600_000


class Node:
    """The steps of a node's loop, one at a time and at a time of the test's choosing."""

    def __init__(self, url, name):
        self.name, self.store = name, Store(load_settings(url=url), 30)

    def plan(self, names, now):
        turn = Turn(now, self.name, "default", lease=HOUR, history=HOUR)
        return [(row, decide(row, turn, room=1).row) for row in self.store.locks.read(names).values()]

    def claim(self, plans):
        return self.store.locks.swap(plans, self.store.connection.now())

    def confirm(self, plans, sends="sent"):
        done = [
            (row.name, item._replace(kind=sends) if item.kind == "send" else item)
            for _, row in plans
            for item in row.pending
        ]
        entries = [Entry(name, item, run_id("default", name, item.id), item.at + HOUR) for name, item in done]
        self.store.runs.write(entries, self.name)
        self.store.locks.confirm(done)


@pytest.fixture
def nodes(mongo_url):
    made = [Node(mongo_url, name) for name in "abc"]
    yield made
    for node in made:
        node.store.connection.close()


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
        return [row.name for (row, _), result in zip(plans, results, strict=True) if result == "won"]

    with ThreadPoolExecutor(3) as pool:
        won = list(pool.map(race, range(3)))
    assert sorted(name for share in won for name in share) == sorted(names)
    owners = {name: row.pending[0].owner for name, row in nodes[0].store.locks.read(names).items()}
    assert owners == {name: node.name for node, share in zip(nodes, won, strict=True) for name in share}


@pytest.mark.parametrize("indexes", ["kept", "dropped"])
def test_a_slow_node_cannot_claim_a_tick_already_sent(client, nodes, indexes):
    now, (quick, slow, _) = first_tick(client), nodes
    if indexes == "dropped":
        quick.store.connection.locks.drop_indexes()
    late, plans = slow.plan(["job"], now), quick.plan(["job"], now)
    assert quick.claim(plans) == ["won"]
    quick.confirm(plans)
    assert slow.claim(late) == ["lost"]


@pytest.mark.parametrize("stop", [Client.pause, Client.unregister])
def test_a_claim_planned_before_a_stop_loses(client, nodes, stop):
    plans = nodes[0].plan(["job"], first_tick(client))
    stop(client, "job")
    assert nodes[0].claim(plans) == ["lost"]
    assert [job.state for job in client.jobs()] == (["paused"] if stop is Client.pause else [])


def test_a_claim_on_a_deleted_row_wins_nothing_and_revives_no_job(client, nodes):
    plans = nodes[0].plan(["job"], first_tick(client))
    nodes[0].store.connection.locks.drop()
    assert nodes[0].claim(plans) == ["gone"]
    assert list(client.jobs()) == []
    assert "expiresAt" in nodes[0].store.connection.locks.find_one()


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


def test_confirming_several_items_never_gives_a_row_the_same_revision_twice(client, nodes):
    client.register("job", "app.task", 3600, overlap="skip")
    plans = nodes[0].plan(["job"], nodes[0].store.connection.now() + 3 * HOUR)
    nodes[0].claim(plans)
    database = nodes[0].store.connection.locks.database
    database.command("profile", 2)
    nodes[0].confirm(plans, sends="error")
    database.command("profile", 0)
    writes = [op["command"]["u"] for op in database["system.profile"].find({"op": "update"})]
    revisions = [(write[0] if isinstance(write, list) else write)["$set"]["rev"] for write in writes]
    assert len(set(revisions)) == len(revisions) == 3


@pytest.mark.parametrize("last", ["owner", "successor"])
def test_an_owner_that_wakes_late_corrects_the_record(client, nodes, last):
    now, (owner, successor, _) = first_tick(client), nodes
    owner.claim(claimed := owner.plan(["job"], now))
    successor.claim(taken := successor.plan(["job"], now + OWNERSHIP))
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
    node.store.connection.close()


def test_a_purge_keeps_the_mark_that_stops_a_copy_and_nothing_of_the_job(client, nodes):
    client.register("secret-job", "app.task", 3600)
    work, first = (
        nodes[0].store.work,
        Attempt("first", "secret-job", "run", 1, "schedule", "run", 0, "worker"),
    )
    started = work.start(first, HOUR, once=True).record.started
    work.finish(first, started, started, Outcome("error", error="secret detail"))
    client.unregister("secret-job", purge=True)
    assert client.history("secret-job") == []
    assert "secret" not in repr(list(nodes[0].store.connection.runs.find()))
    assert work.start(first._replace(id="copy"), HOUR, once=True).record.attempt == "first"
