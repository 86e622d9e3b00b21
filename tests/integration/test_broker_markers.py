"""Markers in real brokers, and transports that allow none."""

import pytest
from celery import Celery
from kombu.transport import redis as stock
from kombu.utils.json import dumps
from redis import Redis as RedisClient

from celery_mongobeat.beat.publish import PublishStatus, open_publisher
from celery_mongobeat.celery_compat.publishing import CapturingProducer
from celery_mongobeat.runtime import SYSTEM
from harness import drain


@pytest.fixture
def publisher():
    opened = []

    def make(url, **settings):
        app = Celery(broker=url, set_as_current=False)
        app.conf.update(settings)
        opened.append(open_publisher(app, SYSTEM))
        return app, opened[-1]

    yield make
    for each in opened:
        each.close()


@pytest.mark.parametrize("server", ["redis", "rabbitmq"])
def test_marker_is_seen_by_every_publisher_on_its_broker(server, request, publisher):
    url = request.getfixturevalue(server).url
    (_, first), (_, second) = publisher(url), publisher(url)
    assert second.has_marker("seen") is False
    assert first.put_marker("seen", 60_000)
    assert first.put_marker("seen", 60_000)
    assert (second.has_marker("seen"), second.has_marker("other")) == (True, False)


def test_redis_marker_has_the_apps_prefix_expires_and_goes_with_the_data(publisher, redis_url):
    _, ours = publisher(redis_url, broker_transport_options={"global_keyprefix": "shop:"})
    assert ours.put_marker("a", 60_000)
    with RedisClient.from_url(redis_url) as client:
        (key,) = client.keys("shop:*marker*")
        assert 0 < client.pttl(key) <= 60_000
        client.flushdb()
    assert ours.has_marker("a") is False


def test_redis_user_without_the_right_has_no_markers_and_no_problem(publisher, redis, redis_url):
    with redis.client() as client:
        client.execute_command("ACL", "SETUSER", "markerless", "on", ">password", "+@all", "~*celery*")
    _, ours = publisher(redis_url.replace("//", "//markerless:password@"))
    assert (ours.put_marker("a", 60_000), ours.has_marker("a"), ours.problem) == (False, None, None)


def test_redis_transport_with_other_internals_gets_plain_publishes(publisher, redis_url):
    class Channel(stock.Channel):
        def _put(self, queue, message, **options):
            self.client.lpush(queue, dumps(message))

    transport = type("Transport", (stock.Transport,), {"Channel": Channel})
    app, ours = publisher(redis_url, broker_transport=transport)
    producer = CapturingProducer(app)
    app.send_task("task", producer=producer)
    assert [result.status for result in ours.deliver(producer.take(), 60)] == [PublishStatus.ACCEPTED]
    assert len(drain(redis_url)) == 1
    assert ours.has_marker("a") is None
    assert "not tested" in ours.caveat
