"""The operator's controls, with real nodes and a real worker."""

from datetime import UTC, datetime, timedelta
from functools import partial

from pymongo import MongoClient

from celery_mongobeat import Client
from harness import wait_for
from harness.beats import SLACK, write_app

APP = """
mongobeat.install(app)
app.conf.beat_schedule = {"timed/declared": every("1s", catchup="all"), "damaged": every("500ms")}

@app.task(name="gated")
def gated():
    tick = mongobeat.current_tick()
    record(event="gated", trigger=tick.trigger, tick=tick.scheduled_at.timestamp())
    while tick.trigger == "backfill" and not os.path.exists(os.environ["OPEN"]):
        time.sleep(0.02)
"""
SECOND = timedelta(seconds=1)


def entries_of(client, name, tick):
    return [entry for entry in client.history(name, 99) if entry.tick == tick]


def test_pauses_end_backfills_yield_and_a_reset_row_ticks_again(cluster, mongo_url, redis_url, tmp_path):
    cluster.env.update(MONGOBEAT_URL=mongo_url, CELERY_BROKER_URL=redis_url, OPEN=str(tmp_path / "open"))
    write_app(cluster, APP)
    cluster.beat()
    cluster.worker()
    with Client(url=mongo_url, timeout=30, actor="ann") as client, MongoClient(mongo_url) as connection:
        locks = connection.get_default_database().cron_lock
        wait_for(lambda: locks.count_documents({"runCount": {"$gt": 0}}) == 2, what="the declared jobs")
        locks.update_one({"_id": "default:damaged"}, {"$set": {"def.schedule": None}})

        # A live tick meets a rerun that holds the lease.
        client.register("busy", "gated", "1h", overlap="skip", paused=True)
        past = datetime(2020, 1, 1, tzinfo=UTC)
        client.rerun("busy", past)
        client.rerun("busy", past + SECOND)
        wait_for(lambda: cluster.records(event="gated"), what="the first rerun")
        client.resume("busy")
        live = datetime.now(UTC).replace(microsecond=0) + 3 * SECOND
        client.register("busy", "gated", live, overlap="skip", replace=True)

        # Meanwhile two pauses end, a moment before a tick.
        client.register("timed/stored", "ping", "1s", catchup="all")
        first_tick = datetime.now(UTC).replace(microsecond=0) + 4 * SECOND
        assert client.pause_many("timed/", "deploy", first_tick - SECOND / 100) == 2
        for name in ("timed/declared", "timed/stored"):
            (ran,) = wait_for(partial(entries_of, client, name, first_tick), what=name)
            assert timedelta(0) <= ran.at - first_tick < (1 + SLACK) * SECOND
            assert ran.status in ("sent", "running", "ok")
            (span,) = [entry for entry in client.history(name, 99) if entry.reason == "the job was paused"]
            assert (span.status, span.tick) == ("skipped", first_tick - SECOND)

        (tmp_path / "open").touch()
        wait_for(lambda: [each.status for each in client.history("busy")].count("ok") == 3, what="three runs")
        ticks = [each["tick"] for each in cluster.records(event="gated")]
        assert ticks == [each.timestamp() for each in (past, live, past + SECOND)]
        assert (client.job("busy").last_run, client.job("busy").skipped_count) == (live, 0)

        assert client.job("damaged").state == "invalid"
        client.reset("damaged")
        runs = client.job("damaged").run_count
        wait_for(lambda: client.job("damaged").run_count > runs + 1, what="runs after the reset")
