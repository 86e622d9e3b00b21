"""Beat with this scheduler starts in the same ways as stock beat, and sends the same messages."""

from collections import Counter
from datetime import datetime

import psutil
import pytest
from pymongo import MongoClient

from celery_mongobeat import Client
from harness import Mongo, drain, wait_for
from harness.beats import gated_beat, open_gate, publishes, wait_at_gate, write_app

STOCK_APP = """
    from zoneinfo import ZoneInfo
    from celery.beat import BeatLazyFunc
    from celery.schedules import BaseSchedule, schedstate, solar

    LONG_AGO = datetime(2020, 1, 1, tzinfo=UTC)
    app.conf.task_routes = {"routed": {"queue": "other"}}
    app.conf.result_expires = 60

    @app.task(name="tuned", priority=3, time_limit=9, ignore_result=True)
    def tuned(*args):
        pass

    class Overdue(BaseSchedule):
        "Due once, with a delay that no clock can hold."

        def is_due(self, last_run_at):
            return schedstate(last_run_at.year == 2020, float("inf"))

    def in_tokyo():
        return datetime.now(ZoneInfo("Asia/Tokyo"))

    def due(schedule=3600, **more):
        return every(schedule, last_run_at=LONG_AGO, **more)

    app.conf.beat_schedule = {
        "plain": due(args=["plain"]),
        "crontab": due(crontab(minute=0, hour=3, day_of_month=1, month_of_year=1), args=["crontab"]),
        "relative": due(timedelta(days=1), relative=True, args=["relative"]),
        "solar": due(solar("sunrise", 48.1, 11.6), args=["solar"]),
        "nowfun": due(schedule(3600, nowfun=in_tokyo), args=["nowfun"]),
        "custom": due(Overdue(), args=["custom"]),
        "lazy": due(args=["lazy", BeatLazyFunc(str.upper, "a")], kwargs={"n": BeatLazyFunc(len, "abc")}),
        "headers": due(args=["headers"], options={"headers": {"tenant": "ü"}, "priority": 6, "shadow": "s"}),
        "times": due(args=["times"], options={"countdown": 100, "expires": 200, "soft_time_limit": 5}),
        "own id": due(args=["own id"], options={"task_id": "fixed", "link": tuned.s(1)}),
        "tuned": due(task="tuned", args=["tuned"]),
        "unknown": due(task="elsewhere", args=["unknown"], options={"compression": "gzip"}),
        "routed": due(task="routed", args=["routed"]),
        "queue": due(args=["queue"], options={"queue": "other"}),
    }

    @app.on_after_finalize.connect
    def add_more(sender, **_):
        sender.add_periodic_task(0.5, tuned.s("named"), name="named", expires=300)
        sender.add_periodic_task(0.5, tuned.s("unnamed", BeatLazyFunc(int, "7")).set(priority=0))

    @signals.beat_init.connect
    def hurry_the_cleanup(sender, **_):
        sender.scheduler.schedule["celery.backend_cleanup"].last_run_at = LONG_AGO

    @signals.after_task_publish.connect
    def note(body, **_):
        record(event="sent", label=(body[0] or ["cleanup"])[0])
"""
LABELS = 17


def comparable(message):
    """A message without what differs from one send to the next. Times become seconds from each other."""
    headers = {key: value for key, value in message.headers.items() if not key.startswith("mongobeat_")}
    properties = {key: value for key, value in message.properties.items() if key != "application_headers"}
    assert headers["id"] == headers["root_id"] == properties["correlation_id"]
    for key in ("id", "root_id", "origin"):
        headers[key] = headers[key] == "fixed"
    for key in ("correlation_id", "reply_to", "delivery_tag"):
        properties[key] = bool(properties.get(key))
    eta, expires = (headers[key] and datetime.fromisoformat(headers[key]) for key in ("eta", "expires"))
    headers["eta"], headers["expires"] = eta and round((expires - eta).total_seconds(), -1), bool(expires)
    return headers, properties, message.content_type, message.body


def by_label(url):
    messages = [(queue, message) for queue in ("celery", "other") for message in drain(url, queue)]
    return {(message.body[0] or ["cleanup"])[0]: (queue, message) for queue, message in messages}


@pytest.mark.parametrize("server", ["redis", "rabbitmq"])
def test_messages_equal_those_of_stock_beat(cluster, mongo_url, server, request):
    stock_url, our_url = (request.getfixturevalue(server).fresh_url() for _ in range(2))
    write_app(cluster, STOCK_APP)
    stock = cluster.beat(name="stock", scheduler=None, env={"CELERY_BROKER_URL": stock_url})
    ours = cluster.beat(name="ours", env={"CELERY_BROKER_URL": our_url, "MONGOBEAT_URL": mongo_url})
    for beat in (stock, ours):
        beat.wait_until(
            lambda name=beat.name: (
                len({line["label"] for line in cluster.records(event="sent", process=name)}) == LABELS
            ),
            60,
            "a message of each entry",
        )
        assert beat.terminate() == 0

    expected, actual = by_label(stock_url), by_label(our_url)
    assert len(actual) == LABELS
    for label, (queue, message) in expected.items():
        assert (actual[label][0], comparable(actual[label][1])) == (queue, comparable(message)), label
    for label, (_, message) in actual.items():
        stamp = {key: value for key, value in message.headers.items() if key.startswith("mongobeat_")}
        assert stamp.keys() - {"mongobeat_previous"} == {
            f"mongobeat_{key}" for key in ("job", "tick", "trigger", "run", "namespace", "follow")
        }
        assert message.headers["id"] == ("fixed" if label == "own id" else stamp["mongobeat_run"])
    assert " at 0x" not in actual["unnamed"][1].headers["mongobeat_job"]
    counts = Counter(line["label"] for line in cluster.records(event="sent", process="ours"))
    assert {label for label, count in counts.items() if count > 1} <= {
        "named",
        "unnamed",
        "relative",
        "solar",
    }
    assert "ERROR" not in ours.log()


def test_starts_from_the_setting_inside_a_worker_and_under_django(cluster, mongo_url, redis_url):
    cluster.env.update(CELERY_BROKER_URL=redis_url)
    write_app(
        cluster,
        f"""
        if ME == "django":
            os.environ["DJANGO_SETTINGS_MODULE"] = "site_settings"
            app.config_from_object("django.conf:settings", namespace="CELERY")
        else:
            app.conf.beat_scheduler = "celery_mongobeat.Scheduler"
            app.conf.beat_schedule = {{ME: every("100ms", args=[ME])}}
            app.conf.mongobeat_url = {mongo_url!r}
        """,
    )
    cluster.write_app(
        f"""
        CELERY_BEAT_SCHEDULER = "celery_mongobeat.Scheduler"
        CELERY_BEAT_SCHEDULE = {{"django": {{"task": "ping", "schedule": "100ms"}}}}
        CELERY_MONGOBEAT_URL = {mongo_url!r}
        CELERY_MONGOBEAT_NAMESPACE = "site"
        """,
        "site_settings",
    )
    processes = [
        cluster.beat(name="setting", scheduler=None),
        cluster.beat(name="django", scheduler=None),
        cluster.worker("-B", name="embedded", pool="prefork", concurrency=1, wait=False),
    ]
    for process in processes:
        process.wait_until(lambda job=process.name: cluster.records(event="start", job=job), 90, "a run")
    default, site = Client(url=mongo_url), Client(url=mongo_url, namespace="site")
    assert [job.name for job in default.jobs()] == ["embedded", "setting"]
    assert "django" in [job.name for job in site.jobs()]

    for process in processes:
        assert process.terminate() == 0
    assert default.nodes() == site.nodes() == []


def test_disabled_beat_lives_and_writes_nothing_and_an_idle_one_sleeps(cluster, mongo, mongo_url, redis_url):
    cluster.env.update(CELERY_BROKER_URL=redis_url)
    write_app(
        cluster,
        """
        app.conf.beat_schedule = {"often": every("10ms")} if ME == "off" else {}
        app.conf.beat_max_loop_interval = 300
        app.conf.mongobeat_heartbeat_file = ME + ".alive"
        """,
    )
    off = cluster.beat(name="off", env={"MONGOBEAT_URL": mongo_url, "MONGOBEAT_ENABLED": "False"})
    idle = cluster.beat(name="idle", loglevel="DEBUG", env={"MONGOBEAT_URL": mongo.fresh_url()})
    heartbeat = cluster.folder / "off.alive"
    for _ in range(2):
        wait_for(heartbeat.exists, what="a heartbeat")
        heartbeat.unlink()
    # Celery logs this before each sleep, and a loop that spins never sleeps.
    idle.wait_until(lambda: idle.log().count("beat: Waking up") > 3, 60, "an idle node's sleep")
    assert psutil.Process(off.pid).net_connections() == []
    assert off.terminate() == 0
    assert "mongobeat_enabled is false" in off.log()
    assert drain(redis_url) == []
    with MongoClient(mongo_url) as client:
        assert client.get_default_database().list_collection_names() == []


def test_bad_setting_ends_beat_with_one_line_that_names_it(cluster, mongo_url, redis_url):
    cluster.env.update(CELERY_BROKER_URL=redis_url)
    write_app(cluster, "")
    cases = [
        ("mongobeat_url is not set", {}),
        ("mongobeat_url is invalid", {"MONGOBEAT_URL": "mongodb://me:hunter2:@x@127.0.0.1:port/shop"}),
        ("mongobeat_lease_seconds is invalid", {"MONGOBEAT_URL": mongo_url, "MONGOBEAT_LEASE_SECONDS": "x"}),
        ("mongobeat_notify is invalid", {"MONGOBEAT_URL": mongo_url, "MONGOBEAT_NOTIFY": "slak://hunter2"}),
    ]
    beats = [cluster.beat(env=env) for _, env in cases]
    for beat, (message, _) in zip(beats, cases, strict=True):
        assert beat.wait(90) == 1
        (line,) = (line for line in beat.log().splitlines() if not line.startswith("celery beat v"))
        assert line.startswith(f"mongobeat: {message}")
        assert "hunter2" not in line


def test_no_password_reaches_the_log_or_the_status(cluster):
    with Mongo(auth=True) as server:
        url = server.fresh_url()
        wrong = url.replace(server.PASSWORD, "hunter2")
        write_app(cluster, 'app.conf.beat_schedule = {"often": every("100ms")}')
        cluster.env.update(CELERY_BROKER_URL=url)
        # With no URL of its own, a node borrows the broker's.
        beats = [
            cluster.beat(),
            cluster.beat(env={"MONGOBEAT_URL": wrong}),
            cluster.beat(env={"MONGOBEAT_URL": url, "CELERY_BROKER_URL": wrong}),
        ]
        publishes(cluster, 3)
        beats[1].wait_for_log("MongoDB refuses the user or the password")
        beats[2].wait_for_log("The broker is unavailable")
        shown = repr(Client(url=url).nodes()) + "".join(beat.log() for beat in beats)
    assert server.address in shown
    assert server.PASSWORD not in shown
    assert "hunter2" not in shown


def test_sentry_gets_one_check_in_for_each_tick_from_three_nodes(cluster, mongo_url, redis_url):
    cluster.env.update(MONGOBEAT_URL=mongo_url, CELERY_BROKER_URL=redis_url)
    write_app(
        cluster,
        """
        import sentry_sdk
        from sentry_sdk.integrations.celery import CeleryIntegration

        class Journal(sentry_sdk.transport.Transport):
            def capture_envelope(self, envelope):
                for item in envelope.items:
                    if item.type == "check_in":
                        record(event="check-in", **item.payload.json)

        sentry_sdk.init(
            dsn="http://key@127.0.0.1/1",
            transport=Journal,
            default_integrations=False,
            integrations=[CeleryIntegration(monitor_beat_tasks=True)],
        )
        owed = {"last_run_at": datetime.now(UTC) - timedelta(minutes=30), "catchup": "all"}
        app.conf.beat_schedule = {
            "crontab": every(crontab(), **owed),
            "string": every("* * * * *", **owed),
            "number": every(60, **owed),
        }
        """,
    )
    beats = [gated_beat(cluster, name) for name in ("one", "two", "three")]
    wait_at_gate(cluster, *beats)
    open_gate(cluster)
    wait_for(lambda: len(cluster.records(event="publish")) >= 90, what="the owed ticks")
    for beat in beats:
        assert beat.terminate() == 0

    check_ins, messages = cluster.records(event="check-in"), drain(redis_url)
    assert sorted((line["monitor_slug"], line["check_in_id"]) for line in check_ins) == sorted(
        (message.headers["mongobeat_job"], message.headers["sentry-monitor-check-in-id"])
        for message in messages
    )
    assert len({message.headers["mongobeat_run"] for message in messages}) == len(messages) >= 90
    assert {line["monitor_slug"]: line["monitor_config"]["schedule"] for line in check_ins} == {
        "crontab": {"type": "crontab", "value": "* * * * *"},
        "string": {"type": "crontab", "value": "* * * * *"},
        "number": {"type": "interval", "value": 1, "unit": "minute"},
    }
