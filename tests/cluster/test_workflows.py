"""Runs with steps, on real nodes and workers. The tasks' own journal is the judge."""

from itertools import groupby

import pytest
from celery import chord, signature

from celery_mongobeat import Client
from harness import Cluster, wait_for
from tests.runs import history, wait_for_survey

NEVER = "0 0 29 2 *"
APP = """
    import os
    import time

    from celery import Celery, chain, chord, group
    from celery.exceptions import Ignore

    import celery_mongobeat as mongobeat
    from harness import record

    app = Celery("app", backend=os.environ["BACKEND"])
    app.conf.result_chord_retry_interval = 0.2
    app.conf.mongobeat_pools = {"one": 1}
    if not os.environ.get("WITHOUT_GUARD"):
        mongobeat.install(app)

    def note(event, **fields):
        tick = mongobeat.current_tick()
        record(event=event, job=tick and tick.job, tick=tick and tick.scheduled_at, **fields)

    @app.task(name="work")
    def work(*results, name="", seconds=0):
        note("start", name=name, results=results)
        time.sleep(seconds)
        note("end", name=name)
        return name

    @app.task(name="fail")
    def fail(*_, password=None):
        raise RuntimeError(f"the warehouse refuses {password}")

    @app.task(name="ignores")
    def ignores():
        raise Ignore

    @app.task(name="takes nothing")
    def takes_nothing():
        note("start")

    @app.task(name="errback")
    def errback(task_id):
        record(event="errback")

    @app.task(name="tell")
    def tell(request, error, traceback):
        record(event="told", error=type(error).__name__)

    @app.task(name="flaky", bind=True)
    def flaky(self):
        if not self.request.retries:
            raise self.retry(countdown=0.2)

    @app.task(name="replaces", bind=True)
    def replaces(self):
        return self.replace(group(work.si(name="a"), work.si(name="b")) | work.s(name="c"))

    @app.task(name="spawns", bind=True)
    def spawns(self):
        if self.request.retries:
            return
        chord([work.si(name="a", seconds=0.5), flaky.si()], work.si(name="b")).delay()
        raise self.retry(countdown=0)

    @app.task(name="holds")
    def holds():
        with mongobeat.lease() as run:
            note("holds", lease=run.name)
            note("aborted", aborted=run.wait(600))

    @app.task(name="hangs")
    def hangs():
        time.sleep(600)

    @app.task(name="dies", acks_late=True, reject_on_worker_lost=True)
    def dies(again, sends=False):
        note("dies")
        if sends:
            work.apply_async(kwargs={"name": "sent"}, task_id=again, countdown=0.5)
        if not os.path.exists(again):
            open(again, "w").close()
            os.kill(os.getpid(), 9)

    def job(task, **options):
        return {"task": task, "schedule": "0 0 29 2 *", "overlap": "skip", **options}

    doomed = [fail.si(password="hunter2!"), work.si(name="slow", seconds=4)]
    frozen = work.si(name="a", seconds=0.2) | work.s(name="b", seconds=0.2)
    frozen.freeze()
    app.add_periodic_task(0.15, frozen, name="frequent", overlap="skip", max_runs=3)
    app.conf.beat_schedule |= {
        "chord": job(chord([work.si(name="a"), work.si(name="b")], work.s(name="c"))),
        "group": job(group(work.si(name=name) for name in "ab")),
        "replaces": job(replaces),
        "links": job("flaky", options={"link": work.si(name="a")}),
        "children": job("spawns", follow="children"),
        "no children": job("spawns"),
        "own task": job(work.si(name="a") | work.si(name="b"), follow="task"),
        "fails": job(chord(doomed, work.si(name="c")).on_error(errback.s())),
        "unfit body": job(chord([work.si(name="a"), work.si(name="b")], takes_nothing.s())),
        "ignored": job(chord([ignores.si() | work.si(name="a"), work.si(name="b")], work.si(name="c"))),
        "foreign": job(work.si(name="a") | app.signature("elsewhere.work").set(queue="elsewhere")),
        "unguarded": job(work.si(name="a") | work.si(name="old").set(queue="old")),
        "stalls": job(work.si(name="a") | work.si(name="b").set(queue="nobody"), stall_after="1s"),
        "released": job(holds.si() | work.si(name="b").on_error(tell.s())),
        "hangs": job(work.si(name="a") | hangs.si(), max_hold="2s", lease_seconds=2),
        "hangs alone": job("hangs", max_hold="1s", overlap="allow"),
        "pooled": job(work.si(name="a") | work.si(name="b", seconds=1), pool="one", overlap="allow"),
        "pooled too": job(work.si(name="a") | work.si(name="b", seconds=1), pool="one", overlap="allow"),
        "downstream": {"task": work.si(name="a"), "schedule": "@after pooled"},
    }
"""
REQUESTED = [
    *("chord", "group", "replaces", "links", "children", "no children", "own task", "fails", "foreign"),
    *("unguarded", "stalls", "released", "hangs", "hangs alone", "pooled", "pooled too"),
    *("unfit body", "ignored"),
]


def start(mongo, redis, backend):
    env = {"MONGOBEAT_URL": mongo.fresh_url(), "CELERY_BROKER_URL": redis.fresh_url(), "BACKEND": backend}
    cluster = Cluster(env)
    cluster.write_app(APP)
    return cluster


def request(client, names):
    wait_for(lambda: {job.name for job in client.jobs()} >= set(names), what="the jobs")
    for name in names:
        client.run_now(name)


@pytest.fixture(scope="module")
def cluster(mongo, redis):
    with start(mongo, redis, redis.fresh_url()) as cluster:
        cluster.worker("-Q", "old", env={"WITHOUT_GUARD": "1"})
        cluster.worker(concurrency=16)
        wait_for_survey(cluster.env["MONGOBEAT_URL"])
        cluster.beat()
        yield cluster


@pytest.fixture(scope="module")
def client(cluster):
    with Client(url=cluster.env["MONGOBEAT_URL"]) as client:
        request(client, REQUESTED)
        yield client


def runs(client, job):
    return [entry for entry in history(client, job) if entry.started_at and entry.status != "skipped"]


def ended(client, job):
    (run,) = wait_for(lambda: [run for run in runs(client, job) if run.ended_at], what=f"the end of {job}")
    wait_for(lambda: client.job(job).lease is None, what=f"the lease of {job}")
    return run


def names(cluster, job, event="start"):
    return [line["name"] for line in cluster.records(job=job, event=event)]


@pytest.mark.parametrize(
    ("job", "started", "steps"),
    [
        ("chord", "abc", 3),
        ("group", "ab", 2),
        ("replaces", "abc", 4),
        ("links", "a", 2),
        ("children", "ab", 4),
    ],
)
def test_a_run_is_ok_when_its_last_step_has_ended(cluster, client, job, started, steps):
    run = ended(client, job)
    assert (run.status, run.steps, run.unfollowed) == ("ok", {"ok": steps}, 0)
    assert sorted(names(cluster, job, "end")) == list(started)
    assert client.job(job).last_success == run.ended_at
    if started == "abc":
        assert cluster.records(job=job, event="start", name="c")[0]["results"] == [["a", "b"]]


def test_runs_do_not_overlap_between_their_steps_and_each_has_ids_of_its_own(cluster, client):
    wait_for(lambda: [run.status for run in runs(client, "frequent")] == ["ok"] * 3, what="three runs")
    by_tick = groupby(cluster.records(job="frequent"), key=lambda line: line["tick"])
    assert ["".join(line["name"] for line in lines) for _, lines in by_tick] == ["aabb"] * 3
    assert client.job("frequent").skipped_count >= 2


@pytest.mark.parametrize(
    ("job", "steps", "unfollowed"),
    [("no children", {}, 2), ("own task", {}, 1), ("foreign", {"ok": 1}, 1), ("unguarded", {"ok": 1}, 1)],
)
def test_what_would_not_report_back_is_counted_and_blocks_nothing(client, job, steps, unfollowed):
    wait_for(lambda: client.job(job).last_success, what=job)
    run = ended(client, job)
    assert (run.status, run.steps, run.unfollowed) == ("ok", steps, unfollowed)


def test_a_failed_step_fails_the_run_and_the_other_steps_keep_the_lease(cluster, client):
    run = ended(client, "fails")
    assert (run.status, run.steps) == ("error", {"ok": 1, "error": 1})
    assert run.error == "step fail: RuntimeError: the warehouse refuses **"
    assert "in fail" in run.traceback
    assert "hunter2" not in run.traceback
    assert run.duration_ms >= 4000
    assert (client.job("fails").fail_count, client.job("fails").trouble) == (1, "failing")
    wait_for(lambda: cluster.records(event="errback"), what="the errback")
    assert "c" not in names(cluster, "fails")


def test_a_step_that_nobody_takes_up_stalls_its_job_until_it_is_released(cluster, client):
    job = wait_for(lambda: (job := client.job("stalls")).trouble == "stalled" and job, what="the stall")
    assert "step work has waited in the queue 'nobody'" in job.trouble_hint
    assert "1 of 2 steps done, 1 queued" in cluster.mongobeat("status", "stalls").stdout
    assert not client.run_now("stalls").acquired
    assert client.release("stalls")
    assert ended(client, "stalls").status == "aborted"
    wait_for(lambda: client.job("stalls").trouble == "failing", what="the monitor to end the stall")


def test_a_step_joins_the_lease_and_an_aborted_runs_further_steps_fail_in_celery(cluster, client):
    assert wait_for(lambda: cluster.records(event="holds"), what="the step")[0]["lease"] == "released"
    client.release("released")
    assert ended(client, "released").status == "aborted"
    assert cluster.records(event="aborted")[0]["aborted"]
    assert wait_for(lambda: cluster.records(event="told"), what="the errback")[0]["error"] == "LeaseLost"
    assert not names(cluster, "released")


def test_past_max_hold_a_run_is_aborted_though_its_task_hangs_on(client):
    for job in ("hangs", "hangs alone"):
        wait_for(lambda job=job: client.job(job).trouble == "failing", what=job)
        (run,) = runs(client, job)
        assert (run.status, "max_hold" in run.error) == ("aborted", True)
    assert ended(client, "hangs").status == "aborted"


def test_a_pools_slot_and_a_downstream_job_wait_for_the_last_step(cluster, client):
    ended(client, "pooled too")
    wait_for(lambda: names(cluster, "downstream"), what="the downstream job")
    jobs = [line["job"] for line in cluster.records() if line.get("job", "") in ("pooled", "pooled too")]
    assert [len(list(lines)) for _, lines in groupby(jobs)] == [4, 4]
    order = [line["job"] for line in cluster.records() if line.get("job") in ("pooled", "downstream")]
    assert order[:5] == [*["pooled"] * 4, "downstream"]


def test_stored_workflows_on_a_backend_that_polls_and_a_process_that_dies(mongo, redis, tmp_path):
    with (
        start(mongo, redis, mongo.fresh_url()) as cluster,
        Client(url=cluster.env["MONGOBEAT_URL"]) as client,
    ):
        cluster.worker(pool="prefork", concurrency=2)
        cluster.beat()
        work = signature("work", immutable=True)
        steps = [work.clone(kwargs={"name": name}) for name in "ab"]
        client.register(
            "stored", chord(steps, signature("work", kwargs={"name": "c"})), NEVER, overlap="skip"
        )
        dies = signature("dies", [str(tmp_path / "died")], immutable=True)
        client.register("dies", dies | work, NEVER, overlap="skip")
        sender = signature("dies", [str(tmp_path / "sender died"), True])
        client.register("sender dies", sender, NEVER, overlap="skip", follow="children")
        request(client, ["stored", "dies", "sender dies", "fails"])

        assert (ended(client, "stored").steps, ended(client, "stored").status) == ({"ok": 3}, "ok")
        assert ended(client, "fails").status == "error"
        wait_for(lambda: cluster.records(event="errback"), what="the errback")
        wait_for(lambda: client.job("dies").last_success, what="the redelivered step")
        run = ended(client, "dies")
        assert (run.status, run.steps, len(cluster.records(event="dies", job="dies"))) == ("ok", {"ok": 2}, 2)
        assert client.job("dies").fail_count == 0
        wait_for(lambda: client.job("sender dies").last_success, what="the redelivered first task")
        assert (ended(client, "sender dies").steps, names(cluster, "sender dies")) == ({"ok": 2}, ["sent"])


@pytest.mark.parametrize(
    ("job", "error"), [("unfit body", "body, takes nothing, was not sent"), ("ignored", "it raised Ignore")]
)
def test_a_chord_that_never_gets_to_its_body_has_failed(client, job, error):
    [run] = wait_for(lambda: [run for run in runs(client, job) if run.ended_at], what="the run's end")
    assert (run.status, error in run.error) == ("error", True)
