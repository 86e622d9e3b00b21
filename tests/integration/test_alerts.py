"""Messages and their delivery, to a real HTTP server and a real SMTP server."""

import logging
import threading
from contextlib import closing

import pytest
from celery import Celery
from celery.utils.collections import AttributeDict
from celery.worker.control import conf

from celery_mongobeat import ConfigError, signals
from celery_mongobeat.monitoring.alerts.messages import compose
from celery_mongobeat.monitoring.alerts.notifier import Notifier
from celery_mongobeat.monitoring.alerts.outbox import Outbox
from celery_mongobeat.monitoring.alerts.ping import Pinger
from celery_mongobeat.monitoring.alerts.receivers import SignalReceiver, UrlReceiver, url_receivers
from celery_mongobeat.monitoring.alerts.rules import Alert, AlertKind
from celery_mongobeat.settings import load_settings
from celery_mongobeat.states import Trouble
from tests.command_line import mongobeat
from tests.receivers import TOKEN, Mailbox, Webhook
from tests.stage import MINUTE, Stage

NO_WAITING = threading.Event()
NO_WAITING.set()
HOSTILE = (
    "<!channel> <@U1> @everyone <b>x</b> [pay](http://evil.test) <http://evil.test|pay>\r\nBcc: spy@evil.test"
)


@pytest.fixture(scope="module")
def shared_stage(mongo):
    with closing(Stage(mongo.fresh_url())) as stage:
        yield stage


@pytest.fixture
def stage(shared_stage):
    return shared_stage.cleared()


@pytest.fixture
def hook():
    with closing(Webhook()) as server:
        yield server


def alert(
    name="job", event=AlertKind.TROUBLE, at=1, message="Its last run failed: KeyError. Look at the log."
):
    return Alert(f"{name}/{event}", name, event, Trouble.FAILING, at, message)


def notifier(stage, receiver, node="web-1"):
    return Notifier(stage.connection, node, receiver, NO_WAITING)


def app_with(**settings):
    app = Celery(set_as_current=False, broker="memory://")
    app.conf.update({f"mongobeat_{name}": value for name, value in settings.items()})
    return app


def test_a_thousand_alerts_make_one_message_from_one_node(stage, hook):
    receiver, now = UrlReceiver(hook.url, 1, "shop"), stage.now()
    Outbox(stage.connection).post([alert(f"digest:{n}", at=now) for n in range(1000)], [receiver.id])
    first, second = notifier(stage, receiver), notifier(stage, UrlReceiver(hook.url, 1, "shop"), "web-2")
    first.step(), second.step()
    (post,) = hook.posts
    assert (post["title"], post["type"]) == ("mongobeat (shop): 1,000 jobs failing", "failure")
    assert "KeyError" in post["message"]
    assert "status --troubled" in post["message"]

    Outbox(stage.connection).post([alert("digest:1", AlertKind.RECOVERED, now + 1)], [receiver.id])
    second.step()
    assert len(hook.posts) == 1  # The first node still has the turn, so the gap between messages holds.
    first.step()
    assert (hook.posts[1]["title"], hook.posts[1]["type"]) == (
        "mongobeat (shop): 'digest:1' recovered",
        "success",
    )


def test_a_receiver_that_is_down_is_tried_again_and_no_log_has_its_url(stage, hook, caplog):
    caplog.set_level(1)
    receiver = UrlReceiver(hook.url, 1, "default")
    Outbox(stage.connection).post([alert(at=stage.now() - 5 * MINUTE)], [receiver.id])
    hook.status, carrier = 500, notifier(stage, receiver)
    waits = [carrier.step() for _ in range(6)]
    assert (waits, hook.tries) == ([2000, 4000, 8000, 16000, 30000, 30000], 6)
    assert (
        caplog.text.count("Could not deliver alerts to URL 1 of mongobeat_notify (JSON): it answered 500")
        == 1
    )
    assert any("test-alert" in warning for warning in stage.status().warnings)
    hook.status = 200
    carrier.step(), carrier.step()
    assert len(hook.posts) == 1
    assert not any("test-alert" in warning for warning in stage.status().warnings)
    assert TOKEN not in caplog.text + str(list(stage.db.cron_node.find()))

    logging.getLogger("apprise").warning("the app's own")
    assert "the app's own" in caplog.text


def test_mail_keeps_users_text_as_text():
    with closing(Mailbox()) as mailbox:
        UrlReceiver(f"{mailbox.url}&format=html", 1, "default").deliver([alert(HOSTILE, message=HOSTILE)])
    (mail,) = mailbox.mails
    assert (mailbox.recipients, mail["Bcc"]) == (["ops@shop.test"], None)
    assert "failing" in mail["Subject"]
    html = mail.get_body(("html",)).get_content()
    assert "&lt;b&gt;x" in html
    assert "<b>" not in html


@pytest.mark.parametrize("options", ["", "?blocks=yes", "?format=markdown"])
def test_slack_gets_no_mention_and_no_link(hook, monkeypatch, options):
    monkeypatch.setattr("apprise.plugins.slack.NotifySlack.webhook_url", f"http://{hook.address}")
    UrlReceiver(f"slack://T1/B2/C3/{options}", 1, "default").deliver([alert(HOSTILE, message=HOSTILE)])
    payload = str(hook.posts)
    assert "failing" in payload
    assert not [active for active in ("<!", "<@", "<http", "@everyone") if active in payload]


def test_a_message_mentions_nobody_hides_passwords_and_fits_any_receiver():
    message = compose([alert(HOSTILE, message=f"{HOSTILE} amqp://shop:hunter2@queue")], "default")
    for active in ("<!", "<@", "@U1", "@everyone", "](", "<http", "\n", "\r", "hunter2"):
        assert active not in message.title + message.body
    assert "'mail:ann@shop.test'" in compose([alert("mail:ann@shop.test")], "default").body
    many = [
        alert(f"{n}" * 300, event, message="x" * 900)
        for n in range(20)
        for event in list(AlertKind)[: n % 4 + 1]
    ]
    for most in (160, 1024, 3500):
        for alerts in (many[:1], many[:4], many):
            assert 0 < len(compose(alerts, "default", most).body) <= most
    assert (
        compose(many, "default").title
        == "mongobeat: 5 jobs failing, 5 jobs paused after failures, 5 jobs recovered, 5 jobs stopped"
    )


def test_the_signal_gets_each_alert_once_even_if_a_receiver_raises(stage):
    seen, now = [], stage.now()

    def receive(sender, job, event, trouble, message, **_):
        seen.append((sender, job, event, trouble))
        raise RuntimeError

    Outbox(stage.connection).post([alert(at=now), alert(event=AlertKind.RECOVERED, at=now + 1)], ["signal"])
    signals.job_alert.connect(receive)
    try:
        carrier = notifier(stage, SignalReceiver())
        carrier.step(), carrier.step()
    finally:
        signals.job_alert.disconnect(receive)
    assert seen == [("job", "job", "trouble", "failing"), ("job", "job", "recovered", None)]


def test_one_node_pings_and_only_if_it_can_send(stage, hook, caplog):
    url = f"http://ann:p%40ss@{hook.address}/{TOKEN}"

    def pinger(node, can_send):
        return Pinger(stage.connection, node, url, lambda: can_send, NO_WAITING)

    pinger("web-1", False).step()
    assert not hook.tries
    assert pinger("web-2", True).step() == 59_000
    pinger("web-3", True).step()
    assert hook.gets == [(f"/{TOKEN}", "Basic YW5uOnBAc3M=")]
    hook.status = 503
    assert pinger("web-2", True).step() == 15_000
    assert "it answered 503" in caplog.text
    assert TOKEN not in caplog.text


@pytest.mark.parametrize(
    "typed",
    [
        ["json://a/x?to=b,c", " JSON://d ", "", None],
        "json://a/x?to=b,c,JSON://d",
        " json://a/x?to=b,c ,\r\n JSON://d, json://a/x?to=b,c,\n",
    ],
)
def test_urls_may_be_a_list_or_one_string(typed):
    urls = load_settings(app_with(notify=typed), need_url=False).notify
    assert urls == ("json://a/x?to=b,c", "JSON://d")
    assert len(url_receivers(urls, "default")) == 2


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("notify", f"slak://{TOKEN}"),
        ("notify", f"slack://{TOKEN}"),
        ("notify", TOKEN),
        ("notify", {"url": TOKEN}),
        ("ping_url", f"ftp://{TOKEN}"),
        ("ping_url", f"https://host:{TOKEN}/"),
        ("ping_url", f"https://host/{TOKEN} x"),
    ],
)
def test_a_bad_url_is_refused_and_not_repeated(name, value, caplog):
    caplog.set_level(1)
    with pytest.raises(ConfigError, match=f"mongobeat_{name} is invalid") as refusal:
        url_receivers(load_settings(app_with(**{name: value}), need_url=False).notify, "default")
    assert TOKEN not in str(refusal.value) + caplog.text


def test_celery_shows_none_of_the_urls():
    app = app_with(notify=[f"json://a/{TOKEN}"], ping_url=f"https://a/{TOKEN}", url=f"mongodb://u:{TOKEN}@a")
    shown = [app.bugreport(), str(conf(AttributeDict(app=app)))]
    assert all("mongobeat_notify" in text for text in shown)
    assert TOKEN not in "".join(shown) + repr(load_settings(app))


def test_test_alert_tries_each_url_and_says_which_failed(hook, monkeypatch):
    assert "mongobeat_notify is not set" in mongobeat("test-alert", code=2).output
    with closing(Webhook()) as broken:
        broken.status = 403
        monkeypatch.setenv("MONGOBEAT_NOTIFY", f"{broken.url} {hook.url}")
        result = mongobeat("test-alert", code=1)
    assert result.output.splitlines() == [
        "Not delivered to URL 1 of mongobeat_notify (JSON): it answered 403.",
        "Delivered to URL 2 of mongobeat_notify (JSON).",
    ]
    assert [post["title"] for post in hook.posts] == ["mongobeat: test alert"]
    monkeypatch.setenv("MONGOBEAT_PING_URL", f"http://{hook.address}/ping")
    assert (mongobeat("test-alert", "--ping").exit_code, hook.gets) == (0, [("/ping", None)])
