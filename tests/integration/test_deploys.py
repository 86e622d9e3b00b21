"""Releases that differ in a job's schedule, its arguments, its name, or in having it at all."""

from datetime import UTC, datetime, timedelta
from itertools import pairwise

import pytest

from celery_mongobeat import StoreUnavailable
from celery_mongobeat.beat.deploys import mover, moves
from celery_mongobeat.beat.deploys.queries import DeployQueries
from celery_mongobeat.beat.resending.plan import LostRun, plan
from celery_mongobeat.client.health import Health
from celery_mongobeat.states import Trigger
from tests.nodes import every, stepped_nodes

SECRET = "hunter2-api-key"


@pytest.fixture
def nodes(mongo_url, redis_url, monkeypatch):
    with stepped_nodes(mongo_url, redis_url, monkeypatch) as stepped:
        yield stepped


def assert_each_tick_once(sent, period_ms):
    ticks = sorted(tick for _, tick, _ in sent)
    assert {later - earlier for earlier, later in pairwise(ticks)} == {period_ms}


def test_the_definition_that_appeared_last_wins_until_its_last_node_has_left(nodes):
    old = nodes.start({"poll": every("1h")})
    new = nodes.start({"poll": every("2h")})
    nodes.until(lambda: nodes.client.job("poll").schedule == "2h")

    nodes.stop(old)
    nodes.start({"poll": every("1h"), "other": every("5h")})
    nodes.until(lambda: "other" in nodes.names())
    nodes.run(0)
    assert nodes.client.job("poll").schedule == "2h"

    numbered = nodes.start({"poll": every("1h")}, mongobeat_deploy=1)
    nodes.until(lambda: nodes.client.job("poll").schedule == "1h")
    nodes.stop(numbered)
    nodes.until(lambda: nodes.client.job("poll").schedule == "2h")
    nodes.stop(new)
    nodes.until(lambda: nodes.client.job("poll").schedule == "1h")


def test_a_restarted_old_node_brings_no_size_of_a_pool_back(nodes):
    old, new = (nodes.start(mongobeat_pools={"crm": size}) for size in (5, 2))
    nodes.stop(old)
    old = nodes.start(mongobeat_pools={"crm": 5})
    assert nodes.membership(old).pool_sizes == {"crm": 2}
    nodes.stop(new)
    nodes.until(lambda: nodes.membership(old).pool_sizes == {"crm": 5})


def test_a_tick_never_has_the_arguments_of_a_release_with_another_schedule(nodes):
    old = nodes.start({"both": every("1h", 3600), "schedule": every("1h", 1), "args": every("50ms", "old")})
    new = nodes.start(
        {"both": every("50ms", 0.05), "schedule": every("50ms", 1), "args": every("50ms", "new")}
    )
    nodes.until(lambda: nodes.client.job("both").run_count, new)
    assert [args for job, _, args in nodes.sent() if job == "both"][-1] == [0.05]

    by_old = nodes.until_sent(8, old)
    assert {(job, *args) for job, _, args in by_old} == {("schedule", 1), ("args", "old")}

    # The ticks that the dead release owes are of its schedule, so the old one must not send them either.
    nodes.kill(new)
    nodes.until(lambda: nodes.client.job("both").missed_count and nodes.client.job("both").schedule == "1h")
    assert "both" not in [job for job, _, _ in nodes.sent()]
    assert "its schedule and its arguments were changed" in nodes.client.job("both").last_skip_reason


def test_a_lost_tick_is_not_sent_again_with_the_arguments_of_another_schedule(nodes):
    def deploy(*entries):
        node = nodes.start(dict(zip(names, entries, strict=True)))
        nodes.run(0)
        nodes.stop(node)
        return nodes.client._db.now()

    def go_again(sent_at, trigger=Trigger.SCHEDULE):
        lost, rows = [LostRun("run", 1, trigger, sent_at=sent_at)], map(nodes.client._reader.row, names)
        plans = [plan(row, lost, sent_at, has_later_send=False, cron_deadline_ms=None) for row in rows]
        return [each.row.name for each in plans if each.again]

    names, old, both = ["both", "in turn", "back", "schedule", "args"], every("1h", 1), every("2h", 2)
    before = deploy(*[old] * 5)
    between = deploy(both, every("2h", 1), both, every("2h", 1), every("1h", 2))
    deploy(both, both, old, every("3h", 1), every("1h", 3))

    assert go_again(before) == ["back", "schedule", "args"]
    assert go_again(between) == ["both", "in turn", "schedule", "args"]
    assert go_again(before, Trigger.MANUAL) == names


def test_a_release_that_cannot_send_yields_a_job_that_only_it_may_send(nodes, own_redis, monkeypatch):
    monkeypatch.setattr("celery_mongobeat.beat.deploys.releases.SILENCE_MS", 0)
    monkeypatch.setattr("celery_mongobeat.beat.membership.nodes_ahead", lambda *args, **kwargs: [])
    nodes.start({"both": every("1h", "old"), "schedule": every("1h")})
    nodes.start({"both": every("50ms", "new"), "schedule": every("2h")}, broker=own_redis.fresh_url())
    nodes.until(lambda: nodes.client.job("both").schedule == "50ms")
    own_redis.kill()
    nodes.until(lambda: nodes.client.job("both").schedule == "1h")
    nodes.run(0)
    assert [job.schedule for job in nodes.client.jobs()] == ["1h", "2h"]


def test_a_job_that_is_put_back_waits_for_its_next_tick(nodes):
    def owing(n, **more):
        return every(timedelta(hours=1), n, **more)

    jobs = {"out": owing(1), "all": owing(2, catchup="all"), "kept": owing(3)}
    nodes.stop(nodes.start(jobs))
    without = nodes.start({"kept": jobs["kept"]})
    nodes.until(lambda: nodes.db.cron_lock.count_documents({"orphanedAt": {"$exists": True}}) == 2)
    nodes.stop(without)
    earlier = dict.fromkeys(("anchor", "mark", "due"), -150 * 60_000)
    nodes.db.cron_lock.update_many({}, {"$inc": earlier})

    nodes.start(jobs)
    nodes.until(lambda: nodes.client.job("out").missed_count and nodes.client.job("all").run_count == 2)

    assert sorted(job for job, _, _ in nodes.sent()) == ["all", "all", "kept"]
    out = nodes.client.job("out")
    assert (out.missed_count, out.last_skip_reason) == (2, "missed: no live node declared the job")
    assert out.trouble is None
    assert timedelta(minutes=25) < out.next_run - datetime.now(UTC) < timedelta(minutes=31)


def test_a_renamed_job_is_one_job_through_a_deploy_and_its_rollback(nodes):
    def release(prefix):
        return {f"{prefix}charge": every("50ms", 42, catchup="all"), f"{prefix}held": every("1h", 7)}

    old = nodes.start(release(""))
    nodes.client.pause("held", reason="legal hold")
    new = nodes.start(release("billing."))
    sent = nodes.until_sent(4) + nodes.until_sent(2, new)
    assert nodes.names() == ["charge", "held"]

    nodes.stop(old)
    nodes.until(lambda: nodes.names() == ["billing.charge", "billing.held"])
    assert [pause.reason for pause in nodes.client.job("billing.held").pauses] == ["legal hold"]
    warning = "job 'billing.held' was renamed from 'held', and has kept the pause"
    nodes.until(lambda: any(warning in text for text in nodes.client.nodes()[0].warnings))

    old = nodes.start(release(""))
    sent += nodes.until_sent(4) + nodes.until_sent(2, old)
    nodes.kill(new)
    nodes.until(lambda: nodes.names() == ["charge", "held"])
    sent += nodes.until_sent(2)
    assert nodes.client.job("held").paused
    nodes.until(lambda: not nodes.db.cron_lock.count_documents({"movingTo": {"$exists": True}}))
    nodes.stop(old)
    sent += nodes.sent()
    assert_each_tick_once(sent, 50)
    assert nodes.client.job("charge").run_count == len(sent)
    assert sum(entry.status == "sent" for entry in nodes.client.history("charge", 10_000)) == len(sent)


@pytest.mark.parametrize(
    "change", [{"args": [8]}, {"schedule": "2h"}, {"options": {"queue": "b"}}, {"jitter": 5}]
)
def test_a_job_that_differs_in_more_than_its_name_is_another(nodes, change):
    nodes.stop(nodes.start({"old": every("1h", 7)}))
    nodes.client.pause("old")
    nodes.start({"new": every("1h", 7) | change})
    nodes.until(lambda: "new" in nodes.names())
    assert [(job.name, job.paused) for job in nodes.client.jobs()] == [("new", False), ("old", True)]


@pytest.mark.parametrize("status", ["sent", "running"])
def test_a_renamed_job_moves_only_when_its_run_has_ended(nodes, status):
    old = nodes.start({"old": every("1h")})
    nodes.until(lambda: "old" in nodes.names())
    run = {"_id": "run", "v": 1, "job": "default:old", "at": 1, "tick": 1, "status": status}
    nodes.db.cron_run.insert_many([run, run | {"_id": "earlier", "status": "ok", "attempt": "first"}])
    new = nodes.start({"new": every("1h")})
    nodes.stop(old)
    nodes.until(lambda: nodes.membership(new).presumes_gone)
    nodes.run(1.5)
    assert nodes.names() == ["old"]
    nodes.db.cron_run.update_one({"_id": "run"}, {"$set": {"status": "error"}})
    nodes.until(lambda: nodes.names() == ["new"])


def test_a_rename_is_known_after_a_deploy_that_changed_only_the_arguments(nodes):
    for argument in (1, 2):
        nodes.stop(nodes.start({"old": every("1h", argument)}))
    nodes.start({"new": every("1h", 2)})
    nodes.until(lambda: nodes.names() == ["new"])


def test_two_rows_that_were_made_at_one_moment_become_one(nodes, monkeypatch):
    with monkeypatch.context() as blind:
        blind.setattr(DeployQueries, "with_identities", lambda *args: [])
        first, second = (nodes.start({name: every("1h")}) for name in ("first", "second"))
    assert nodes.names() == ["first", "second"]
    nodes.turn(first, second)
    nodes.stop(nodes.start())  # Any change among the nodes has them look at their jobs.
    nodes.until(lambda: len(nodes.names()) == 1)


@pytest.mark.parametrize("heir", ["old", "new", "neither"])
@pytest.mark.parametrize("step", ["arrived", "cleared"])
def test_a_move_that_its_node_left_unfinished_loses_and_repeats_nothing(nodes, monkeypatch, step, heir):
    def die(*args):
        crashes.append(step)
        raise StoreUnavailable("the node dies here")

    job, crashes = every(timedelta(hours=1)), []
    nodes.stop(nodes.start({"old": job}))
    nodes.client.pause("old", reason="audit")
    nodes.client.run_now("old")
    next_tick = nodes.db.cron_lock.find_one()["due"]
    with monkeypatch.context() as crash:
        crash.setattr(mover.moves, step, die)
        doomed = nodes.start({"new": job})
        nodes.until(lambda: crashes)
        nodes.kill(doomed)

    nodes.start({} if heir == "neither" else {heir: job})
    name = "old" if heir == "old" else "new"
    nodes.until(
        lambda: nodes.names() == [name] and not nodes.db.cron_lock.find_one({"movingTo.at": {"$gt": 0}})
    )
    nodes.run(0)
    assert [pause.reason for pause in nodes.client.job(name).pauses] == ["audit"]
    assert nodes.db.cron_lock.find_one({"source": "declared"})["due"] == next_tick
    assert len(nodes.sent()) + len(nodes.client.job(name).pending) == 1


def test_a_job_moves_only_when_no_run_holds_its_lease(nodes):
    nodes.stop(nodes.start({"old": every("1h")}))
    lease = {"holder": "h", "run": "r", "since": 1, "until": 4 * 10**12}
    nodes.db.cron_lock.update_one({}, {"$set": {"lease": lease}})
    nodes.start({"new": every("1h")})
    nodes.run(0)
    assert [(job.name, job.state) for job in nodes.client.jobs()] == [("old", "active")]
    nodes.db.cron_lock.update_one({}, {"$unset": {"lease": 1}})
    nodes.until(lambda: nodes.names() == ["new"])
    assert moves.name_of_carried_pause(nodes.client._reader.row("new")) is None


def unnamed(nodes, *calls, schedule="50ms"):
    app = nodes.app()
    for task, *args in calls:
        app.add_periodic_task(schedule, app.signature(task, args), catchup="all")
    return app


def test_unnamed_entries_are_named_without_their_arguments(nodes):
    nodes.client.register("taken", "taken", "1h")
    calls = [("sync", SECRET, 1), ("sync", SECRET, 2), ("taken", SECRET)]
    for pod in ("pod-1", "pod-2"):
        app = unnamed(nodes, ("report", pod), *calls)
        app.add_periodic_task("61 * * * *", app.signature("broken", [SECRET]))
        nodes.start(app=app)
    sent = nodes.until_sent(20)

    broken, report, one, two, stored, taken = nodes.names()
    assert (broken, report, stored) == ("broken", "report", "taken")
    assert [name[:-8] for name in (one, two, taken)] == ["sync #", "sync #", "taken #"]
    for name in (report, one, two, taken):
        assert_each_tick_once([each for each in sent if each[0] == name], 50)
    assert SECRET not in nodes.dump()

    nodes.stop(*nodes.running)
    nodes.db.cron_node.drop()  # As in a backup that leaves it out.
    nodes.start(app=app)
    assert nodes.names() == [broken, report, one, two, stored, taken]

    # A task's other entry goes, and the one that stays takes the task's name with all that it had.
    nodes.stop(*nodes.running)
    nodes.client.pause(next(name for name, _, args in sent if args == [SECRET, 1]))
    nodes.start(app=unnamed(nodes, calls[0]))
    nodes.until(lambda: "sync" in nodes.names())
    assert nodes.client.job("sync").paused


def test_a_bad_option_that_0_1_0_has_stored_fails_health_long_before_its_tick(nodes, monkeypatch):
    monkeypatch.setattr("celery_mongobeat.beat.deploys.unchecked_jobs._WINDOW", 2)
    for name in ("a bad", "fine", "finished", "z bad"):
        nodes.client.register(name, "ping", "@yearly", options={"time_limit": 300})
    rows, call = nodes.db.cron_lock, '[[],{},{"time_limit":"5m"}]'
    rows.update_many({"_id": {"$ne": "default:fine"}}, {"$set": {"call": call, "claimed": True}})
    rows.update_one({"_id": "default:finished"}, {"$unset": {"due": 1, "wake": 1}})

    nodes.start()
    nodes.until(lambda: nodes.db.cron_node.count_documents({"event": "trouble"}) == 2)
    assert [job.name for job in nodes.client.jobs(state="invalid")] == ["a bad", "z bad"]
    assert "'z bad'" in " ".join(Health(nodes.client._db).of_cluster().problems)
    nodes.until(lambda: not nodes.db.cron_node.find_one({"uncheckedAfter": {"$type": "string"}}))


def test_an_upgrade_that_stops_every_node_knows_a_rename_only_where_it_is_plain(nodes):
    def leave_as_0_1_0(jobs):
        nodes.stop(nodes.start(jobs))
        nodes.db.cron_lock.update_many({}, {"$unset": {"declaration": 1, "orphanedAt": 1}})

    kept, by_call = {"kept": every("9h")}, f"ping({SECRET!r}, 1)"
    leave_as_0_1_0(kept | {"long gone": every("4h")})
    leave_as_0_1_0(kept | {"old": every("1h"), "eu": every("2h", 1), "us": every("2h", 2), "x": every("3h")})
    rows = nodes.db.cron_lock
    rows.insert_one(rows.find_one_and_delete({"_id": "default:x"}) | {"_id": f"default:{by_call}"})
    for name in ("old", "long gone", "eu", "us", by_call):
        nodes.client.pause(name)

    new = {"new": every("1h"), "a": every("2h", 1), "b": every("2h", 2), "unrelated": every("4h")}
    nodes.start(kept | new | {"named": every("3h", SECRET, 1)})
    nodes.until(lambda: {*new, "named"} <= set(nodes.names()) and SECRET not in nodes.dump())
    paused = [job.name for job in nodes.client.jobs(state="paused")]
    assert paused == ["eu", "long gone", "named", "new", "us"]
