"""What `celery_compat` relies on in Celery, kombu and py-amqp to make messages and to deliver them."""

import inspect
import socket
import threading

import amqp
import kombu
import pytest
from amqp import spec
from celery import Celery, signals
from kombu import Exchange, Queue
from kombu.common import Broadcast
from kombu.exceptions import EncodeError
from redis import Redis

from celery_mongobeat.celery_compat import transports
from celery_mongobeat.celery_compat.publishing import CapturingProducer
from harness import Port


@pytest.fixture
def nowhere(monkeypatch):
    """An address that nothing listens on. The test fails if anything tries to connect, there or elsewhere."""
    port, attempts = Port(), []

    def connect(self, address):
        attempts.append(address)
        raise RuntimeError("The test allows no connection")

    monkeypatch.setattr(socket.socket, "connect", connect)
    yield f"127.0.0.1:{port}"
    port.release()
    assert attempts == []


def make_app(broker="memory://", **settings):
    app = Celery(broker=broker, set_as_current=False)
    app.conf.update(settings)
    return app


def one_message(app, **options):
    outbox = CapturingProducer(app)
    app.send_task("task", producer=outbox, **options)
    (message,) = outbox.take()
    return message


def test_producer_hands_its_last_step_the_arguments_that_the_outbox_takes():
    theirs = list(inspect.signature(kombu.Producer._publish).parameters)
    ours = list(inspect.signature(CapturingProducer._publish).parameters)[:-1]
    assert theirs[: len(ours)] == ours


@pytest.mark.parametrize("scheme", ["redis", "amqp", "mongodb", "sqs", "sentinel"])
@pytest.mark.parametrize("backend", [None, "rpc://", "redis://{}/0"])
def test_publish_does_no_io_whatever_the_broker_and_the_backend(nowhere, scheme, backend):
    app = make_app(f"{scheme}://{nowhere}/0", result_backend=backend and backend.format(nowhere))

    @app.task(name="add", shared=False)
    def add(a, b):
        pass

    outbox = CapturingProducer(app)
    # Each thread has a result backend of its own.
    thread = threading.Thread(target=add.apply_async, args=[(1, 2)], kwargs={"producer": outbox})
    thread.start()
    thread.join()
    app.send_task("other", producer=outbox, countdown=5, retry=True)
    assert [message.headers["task"] for message in outbox.take()] == ["add", "other"]
    assert outbox.take() == []


def test_other_producers_still_subscribe_to_their_results(redis_url):
    app = make_app(redis_url, result_backend=redis_url)
    ours = app.send_task("task", producer=CapturingProducer(app))
    theirs = app.send_task("task")
    keys = app.backend.result_consumer.subscribed_to
    assert app.backend.get_key_for_task(theirs.id) in keys
    assert app.backend.get_key_for_task(ours.id) not in keys


def test_message_holds_what_delivery_needs():
    queue = Queue("daily", Exchange("reports", type="topic"), routing_key="daily.#")
    app = make_app(task_queues=[queue])
    message = one_message(app, args=[1], queue="daily", priority=3, expires=2, reply_to=Queue("replies"))
    assert (message.exchange, message.routing_key, message.declare) == ("reports", "daily.#", (queue,))
    assert kombu.serialization.loads(message.body, message.content_type, message.content_encoding)[0] == [1]
    assert message.priority == 3
    assert (message.properties["expiration"], message.properties["reply_to"]) == ("2000", "replies")


@pytest.mark.parametrize("protocol", [1, 2])
def test_event_is_told_apart_from_its_task(protocol):
    app = make_app(task_send_sent_event=True, task_protocol=protocol)
    outbox = CapturingProducer(app)
    app.send_task("task", kwargs={"type": "clock"}, producer=outbox)
    assert [(each.is_task, each.routing_key) for each in outbox.take()] == [
        (True, "celery"),
        (False, "task.sent"),
    ]


def test_arguments_that_cannot_be_serialized_fail_the_publish():
    app = make_app()
    outbox = CapturingProducer(app)
    with pytest.raises(EncodeError):
        app.send_task("task", [object()], producer=outbox)
    assert outbox.take() == []


def test_only_receivers_before_the_publish_change_the_headers():
    def before(headers, **_):
        headers["before"] = True

    def after(headers, **_):
        headers["after"] = True

    signals.before_task_publish.connect(before)
    signals.after_task_publish.connect(after)
    try:
        assert one_message(make_app()).headers.keys() & {"before", "after"} == {"before"}
    finally:
        signals.before_task_publish.disconnect(before)
        signals.after_task_publish.disconnect(after)


def test_celery_declares_nothing_for_a_broadcast():
    app = make_app(task_queues=[Broadcast("all")])
    message = one_message(app, queue="all")
    assert (message.exchange, message.declare) == ("all", ())
    assert [each.type for each in transports.broadcast_exchanges(app, "all")] == ["fanout"]


@pytest.mark.parametrize("separated", [False, True])
def test_each_failover_url_stands_alone(separated):
    urls = ["amqp://ann:one@127.0.0.1:1/shop", "amqp://bob:two@127.0.0.1:2/other", "amqp://127.0.0.1:3"]
    app = make_app(";".join(urls) if separated else urls)
    connections = [transports.failover_connection(app, turn) for turn in range(4)]
    assert [(each.userid, each.password, each.port, each.virtual_host) for each in connections] == [
        ("ann", "one", 1, "shop"),
        ("bob", "two", 2, "other"),
        (None, None, 3, "/"),
        ("ann", "one", 1, "shop"),
    ]


def test_redis_channel_writes_its_calls_down_and_makes_none(redis_url):
    app = make_app(redis_url)
    message = one_message(app, priority=3)
    with app.connection_for_write() as connection, Redis.from_url(redis_url) as client:
        channel = transports.RedisChannel(connection.default_channel)
        assert {call.method for call in channel.declare(message.declare[0])} == {"sadd"}
        (call,) = channel.publish(message)
        assert (call.method, call.args[0], len(call.args)) == ("lpush", "celery\x06\x163", 2)
        assert client.keys() == []
    assert "delivery_tag" not in message.properties


def test_mongodb_channel_writes_its_inserts_down_and_makes_none(mongo_url):
    app = make_app(mongo_url, task_queues=[Queue("celery"), Broadcast("all")])
    with app.connection_for_write() as connection:
        channel = transports.MongoChannel(connection.default_channel)
        channel.declare(app.amqp.queues["all"].exchange)
        for queue, collection in [("celery", "messages"), ("all", "messages.broadcast")]:
            (call,) = channel.publish(one_message(app, queue=queue))
            assert (call.method, call.target.name, call.args[0]["queue"]) == ("insert_one", collection, queue)
            assert call.args[0]["payload"].isascii()
            assert call.target.count_documents({}) == 0


def test_sqs_channel_writes_its_sends_down_and_makes_none(sqs):
    app = make_app(sqs.url, broker_transport_options=sqs.fresh_options())
    with app.connection_for_write() as connection:
        channel = transports.SqsChannel(connection.default_channel)
        (call,) = channel.publish(one_message(app))
        assert (call.method, call.kwargs.keys()) == ("send_message", {"QueueUrl", "MessageBody"})
        assert not call.target.receive_message(QueueUrl=call.kwargs["QueueUrl"]).get("Messages")
        assert call.kwargs["QueueUrl"] in connection.default_channel._queue_cache.values()


def test_py_amqp_hands_each_answer_to_a_callback_that_can_be_replaced():
    channel = amqp.Channel(amqp.Connection())  # Neither connects by itself.
    answers = [spec.Channel.Close, spec.Tx.SelectOk, spec.Tx.CommitOk, spec.Tx.RollbackOk, spec.Basic.Return]
    assert {*answers, spec.Basic.Ack, spec.Basic.Nack} <= channel._METHODS.keys()
    heard = []
    channel._callbacks[spec.Basic.Nack] = lambda *args: heard.append(args)
    channel.dispatch_method(spec.Basic.Nack, bytes(4) + amqp.serialization.dumps("Lb", (7, True)), None)
    assert heard == [(7, True)]
    assert isinstance(amqp.Message("", priority=1)._serialize_properties(), bytes)
