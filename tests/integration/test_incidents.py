"""PagerDuty and Opsgenie, each played by a server on loopback."""

import threading
from contextlib import closing
from itertools import count

import pytest
from apprise.plugins.opsgenie import OPSGENIE_API_LOOKUP
from apprise.plugins.pagerduty import PAGERDUTY_API_LOOKUP

from celery_mongobeat.beat.deploys import moves
from celery_mongobeat.beat.deploys.mover import Mover
from celery_mongobeat.monitoring.alerts.notifier import Notifier
from celery_mongobeat.monitoring.alerts.outbox import Outbox
from celery_mongobeat.monitoring.alerts.receivers import url_receivers
from celery_mongobeat.monitoring.alerts.rules import Alert, AlertKind
from celery_mongobeat.monitoring.monitor import Monitor
from celery_mongobeat.nodes.declarations import Move
from celery_mongobeat.states import Trouble
from tests.receivers import TOKEN, Webhook
from tests.stage import MINUTE, Stage
from tests.watching import look

NO_WAITING = threading.Event()
NO_WAITING.set()
URLS = {"pagerduty": f"PagerDuty://key@{TOKEN}", "opsgenie": f"opsgenie://{TOKEN}"}


def open_incidents(hook):
    found = set()
    for (path, _), post in zip(hook.addressed, hook.posts, strict=True):
        if path.endswith("/close?identifierType=alias"):
            found.remove(path.split("/")[-2])
        elif post.get("event_action") == "resolve":
            found.remove(post["dedup_key"])
        else:
            found.add(post.get("dedup_key") or post["alias"])
    return len(found)


@pytest.mark.parametrize("service", URLS)
def test_an_incident_is_resolved_when_its_last_job_is_well_whichever_node_opened_it(
    mongo_url, monkeypatch, service
):
    with closing(Stage(mongo_url)) as stage, closing(Webhook()) as hook:
        hook.reply = b'{"requestId": "1"}'
        for addresses in (OPSGENIE_API_LOOKUP, PAGERDUTY_API_LOOKUP):
            for region in addresses:
                monkeypatch.setitem(addresses, region, f"http://{hook.address}/alerts")
        times = count(stage.now())

        def tell(*news, backfill_tick=None):
            (receiver,) = url_receivers([URLS[service]], "default")  # As a node that has just started.
            alerts = [
                Alert(str(at), name, AlertKind(event), Trouble.FAILING, at, "Boom.", backfill_tick)
                for (name, event), at in zip(news, times, strict=False)
            ]
            Outbox(stage.connection).post(alerts, [receiver.id])
            Notifier(stage.connection, "web-1", receiver, NO_WAITING).step()
            return open_incidents(hook)

        assert tell(("a", "trouble"), ("b", "trouble")) == 1
        assert tell(("c", "trouble"), ("a", "recovered")) == 2
        assert tell(("unknown", "recovered"), ("c", "closed")) == 1
        hook.status = 503
        assert tell(("b", "recovered")) == 1
        hook.status = 200
        assert tell() == 0
        assert tell(("a", "trouble"), ("a", "recovered")) == 0
        assert not stage.db.cron_node.count_documents({"incident": {"$exists": True}})
        assert tell(("a", "trouble"), backfill_tick=1) == tell(("a", "recovered")) == 1
        assert len(hook.posts) == 7
        assert all(TOKEN in authorization for _, authorization in hook.addressed)


@pytest.mark.parametrize("is_unnamed", [True, False], ids=["unnamed", "renamed"])
def test_an_open_alert_moves_with_its_job_and_ends_under_the_new_name(mongo_url, monkeypatch, is_unnamed):
    with closing(Stage(mongo_url)) as stage, closing(Webhook()) as hook:
        for region in PAGERDUTY_API_LOOKUP:
            monkeypatch.setitem(PAGERDUTY_API_LOOKUP, region, f"http://{hook.address}/alerts")
        (receiver,) = url_receivers([URLS["pagerduty"]], "default")

        def told(later=0):
            alerts = look(stage, later, Monitor(stage.connection, "web-1", lambda: [receiver.id]))
            Notifier(stage.connection, "web-1", receiver, NO_WAITING).step()
            return [(alert.job_name, alert.event) for alert in alerts], open_incidents(hook)

        old, mover = "sync('hunter2')", Mover(stage.connection)
        stage.node()
        stage.declare(old)
        stage.run(old, "error")
        assert told() == ([(old, "trouble")], 1)

        stage.edit(old, lambda row, now: moves.left(row, Move("sync", now, is_unnamed)))
        assert told() == ([], 1)
        mover.move([], [old], stage.now())
        assert told() == ([], 1)
        mover.finish([old], stage.now())
        assert told(MINUTE) == ([], 1)
        assert ("hunter2" in repr([*stage.db.cron_lock.find(), *stage.db.cron_node.find()])) != is_unnamed

        stage.run("sync")
        assert told() == ([("sync", "recovered")], 0)
