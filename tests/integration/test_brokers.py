"""Each kind of broker against its real server: what it says of a message is what became of it."""

import base64
import contextlib
import json
import threading
import time
import uuid
from datetime import UTC, datetime, timedelta

import kombu
import pytest
from celery import Celery
from kombu import Exchange, Queue
from kombu.common import Broadcast
from kombu.transport import memory
from pymongo import MongoClient
from redis import Redis as RedisClient

from celery_mongobeat import timing
from celery_mongobeat.beat.publish import PublishStatus, open_publisher
from celery_mongobeat.celery_compat.amqp_channels import TransactionChannel
from celery_mongobeat.celery_compat.publishing import CapturingProducer
from celery_mongobeat.runtime import SYSTEM, Runtime
from harness import Link, Port, Redis, Sentinel, drain, wait_for

ACCEPTED, REFUSED, REJECTED, UNANSWERED, NOT_TRIED = PublishStatus
CALL_SECONDS = timing.BROKER_CALL_MS / 1000
SLACK = 4


class Sender:
    """An app, its outbox and its broker. A task's one argument tells its messages apart."""

    def __init__(self, url, options=None, runtime=SYSTEM, **settings):
        self.url, self.options = url, options or {}
        self.app = Celery(broker=url, set_as_current=False)
        self.app.conf.update(broker_transport_options=self.options, **settings)
        self.outbox, self.broker = CapturingProducer(self.app), open_publisher(self.app, runtime)

    def make(self, *values, **options):
        for value in values:
            self.app.send_task("task", [value], producer=self.outbox, **options)

    def deliver(self, seconds=60):
        self.deliveries = self.broker.deliver(self.outbox.take(), seconds)
        return [delivery.status for delivery in self.deliveries]

    def send(self, *values, **options):
        self.make(*values, **options)
        return self.deliver()

    def received(self, queue="celery", url=None):
        return [message.body[0][0] for message in drain(url or self.url, queue, self.options)]

    def wait_until_ready(self):
        wait_for(self.broker.ready, what="the broker")
        assert self.broker.problem is None


@pytest.fixture
def sender():
    with contextlib.ExitStack() as stack:

        def make(*args, connect=True, **kwargs):
            made = Sender(*args, **kwargs)
            stack.callback(made.broker.close)
            if connect:
                made.wait_until_ready()
            return made

        yield make


@pytest.fixture(scope="module")
def virtual_host(rabbitmq):
    return rabbitmq.fresh_url()


@pytest.fixture
def amqp_url(virtual_host):
    """Making a virtual host takes seconds, so the tests share one."""
    drain(virtual_host)
    return virtual_host


@pytest.fixture(params=["redis", "rabbitmq", "mongo", "sqs"])
def place(request):
    """A server, a URL on it, and the transport's options."""
    server = request.getfixturevalue(request.param)
    if request.param == "sqs":
        return server, server.url, server.fresh_options()
    url = request.getfixturevalue("amqp_url") if request.param == "rabbitmq" else server.fresh_url()
    return server, url, {}


def name():
    return f"q{uuid.uuid4().hex[:8]}"


def same(place, received, expected):
    """SQS keeps no order."""
    return (sorted(received) if place[0].name == "sqs" else received) == list(expected)


# Every broker.


def test_messages_are_those_that_celery_itself_publishes(place, sender):
    _, url, options = place
    topic = Queue(name(), Exchange(name(), type="topic"), routing_key="reports.#")
    ours = sender(url, options, task_queues=[Queue("celery"), topic], task_send_sent_event=True)
    tomorrow = datetime.now(UTC) + timedelta(days=1)
    variants = [
        {},
        {"priority": 6, "expires": tomorrow},
        {"headers": {"tenant": "é"}, "compression": "zlib", "delivery_mode": "transient"},
        {"queue": topic.name, "routing_key": "reports.daily"},
    ]

    def published():
        messages = drain(url, "celery", options) + drain(url, topic.name, options)
        for message in messages:
            message.properties.pop("delivery_tag", None)
            message.properties.pop("expiration", None)  # It counts from the moment of the publish.
            for key in ("sqs_message", "sqs_queue"):
                message.properties.get("delivery_info", {}).pop(key, None)
        return sorted(messages, key=lambda message: message.headers["id"])

    for index, variant in enumerate(variants):
        ours.make(index, task_id=str(index), **variant)
    assert ours.deliver() == [ACCEPTED] * 2 * len(variants), ours.deliveries
    through_broker = published()
    with ours.app.connection_for_write() as connection:
        for index, variant in enumerate(variants):
            ours.app.send_task("task", [index], task_id=str(index), connection=connection, **variant)
    assert len(through_broker) == len(variants)
    assert through_broker == published()
    assert ours.broker.caveat is None


def test_header_that_cannot_be_written_costs_only_its_message(place, sender):
    ours = sender(*place[1:])
    ours.make(0)
    ours.make("bad", headers={"lock": object()})
    ours.make(1)
    assert ours.deliver() == [ACCEPTED, REJECTED, ACCEPTED]
    assert "object" in ours.deliveries[1].reason
    assert same(place, ours.received(), [0, 1])


def test_nothing_is_tried_once_the_time_is_up(place, sender):
    ours = sender(*place[1:])
    assert ours.send(0) == [ACCEPTED]
    ours.make(1, 2)
    assert ours.deliver(seconds=0) == [NOT_TRIED] * 2
    assert ours.received() == [0]


def test_distant_broker_takes_a_batch_in_one_exchange(place, sender):
    server, url, options = place
    count = 30 if server.name == "sqs" else 300
    # Redis and RabbitMQ declare within the exchange too.
    queues = [name() for _ in range(15)] if server.name in ("redis", "rabbitmq") else []
    with Link(server.port) as link:
        ours = sender(link.url(url), options)
        assert ours.send(-1) == [ACCEPTED]
        link.rtt_seconds = 0.7
        assert ours.broker.ready()
        assert ours.broker.round_trip_ms >= 350
        ours.make(*range(count))
        for queue in queues:
            ours.make(queue, queue=queue)
        # The first answer comes after this time, so a second exchange would not start.
        assert set(ours.deliver(seconds=0.69)) == {ACCEPTED}
        ours.broker.close()
    assert same(place, ours.received(url=url), range(-1, count))
    assert [ours.received(queue, url) for queue in queues] == [[queue] for queue in queues]


def test_lost_answer_is_never_called_a_success_or_repeated(place, sender):
    server, url, options = place
    with Link(server.port) as link:
        ours = sender(link.url(url), options)
        assert ours.send(0) == [ACCEPTED]
        link.swallow_replies = True
        began = time.monotonic()
        verdicts = ours.send(1, 2)
        assert time.monotonic() - began < CALL_SECONDS + SLACK
        assert ours.broker.problem.startswith("The broker is unavailable")
        assert ours.deliveries[0].reason == ours.broker.problem
        link.swallow_replies = False
        ours.wait_until_ready()
        assert ours.send(3) == [ACCEPTED]
        ours.broker.close()
    if server.name == "rabbitmq":  # It gets no commit before it has answered.
        assert (verdicts, ours.received(url=url)) == ([NOT_TRIED] * 2, [0, 3])
    else:
        assert verdicts == [UNANSWERED] * 2
        assert same(place, ours.received(url=url), range(4))


@pytest.mark.parametrize("scheme", ["redis", "amqp", "sentinel", "sqs"])
def test_broker_that_is_down_is_a_problem_without_secrets(scheme, sender):
    port = Port()
    options = {"master_name": "any", "is_secure": False} if scheme != "amqp" else {}
    ours = sender(f"{scheme}://user:hunter2secret@127.0.0.1:{port}/0", options, connect=False)
    assert not ours.broker.ready()
    assert ours.send(0) == [NOT_TRIED]
    port.release()
    assert "unavailable" in ours.broker.problem
    assert str(port) in ours.broker.identity
    assert "hunter2" not in f"{ours.broker.problem} {ours.broker.identity} {ours.deliveries}"


def test_failed_attempt_is_followed_by_a_pause(sender, redis):
    class Stopped(Runtime):
        now = 0.0

        def uptime(self):
            return self.now

    clock, port = Stopped(), Port()
    ours = sender(f"redis://127.0.0.1:{port}/0;{redis.fresh_url()}", runtime=clock, connect=False)
    assert not ours.broker.ready()
    assert not ours.broker.ready()
    clock.now += 1
    assert ours.broker.ready()
    port.release()


def test_failover_urls_use_their_own_credentials(sender, redis):
    with Redis(password="first-secret") as first, Redis(password="second-secret") as second:
        urls = [first.url, second.url, redis.fresh_url()]
        ours = sender(urls)
        for index, (server, url) in enumerate(zip([first, second, None], urls, strict=True)):
            ours.wait_until_ready()
            assert ours.send(index) == [ACCEPTED]
            assert ours.received(url=url) == [index]
            if server:
                server.kill()


def test_large_batch_on_a_narrow_link_is_cut_to_fit(sender, redis):
    url = redis.fresh_url()
    with Link(redis.port, bytes_per_second=2e6) as link:
        ours = sender(link.url(url))
        ours.make(*(f"{index:02}" + "x" * 200_000 for index in range(40)))
        verdicts = ours.deliver(seconds=1)
    sent = verdicts.count(ACCEPTED)
    assert 0 < sent < 40
    assert verdicts == [ACCEPTED] * sent + [NOT_TRIED] * (40 - sent)
    assert [int(value[:2]) for value in ours.received(url=url)] == list(range(sent))


# Redis.


def test_redis_key_of_another_type_refuses_only_its_queue(sender, redis_url):
    ours = sender(redis_url)
    with RedisClient.from_url(redis_url) as client:
        client.set("reports", "the app's cache wrote this")
        ours.make(0)
        ours.make("bad", queue="reports")
        ours.make(1)
        assert ours.deliver() == [ACCEPTED, REFUSED, ACCEPTED]
        assert "WRONGTYPE" in ours.deliveries[1].reason
        assert ours.broker.problem is None
        client.delete("reports")
    assert ours.send("again", queue="reports") == [ACCEPTED]
    assert (ours.received(), ours.received("reports")) == ([0, 1], ["again"])


def test_redis_that_answers_and_refuses_writes_is_a_problem(sender):
    nobody = Port()
    faults = {
        "read only": (f"REPLICAOF 127.0.0.1 {nobody}", "REPLICAOF NO ONE"),
        "maxmemory": ("CONFIG SET maxmemory 1", "CONFIG SET maxmemory 0"),
        "NOREPLICAS": ("CONFIG SET min-replicas-to-write 1", "CONFIG SET min-replicas-to-write 0"),
    }
    with Redis() as server, server.client() as client:
        ours, other = sender(server.url), sender(server.url)
        for cause, (begin, end) in faults.items():
            other.wait_until_ready()
            client.execute_command(*begin.split())
            assert client.ping()
            assert not other.broker.ready()
            assert cause in other.broker.problem
            client.execute_command(*end.split())

            ours.wait_until_ready()
            client.execute_command(*begin.split())
            assert ours.send(0, 1) == [NOT_TRIED] * 2
            assert cause in ours.broker.problem
            client.execute_command(*end.split())
        assert [key for key in client.scan_iter() if b"mongobeat.session" not in key] == []
        ours.wait_until_ready()
        assert ours.send(2) == [ACCEPTED]
        assert client.exists("_kombu.binding.celery")
        assert ours.received() == [2]
    nobody.release()


def test_redis_user_who_may_write_only_some_keys_can_send_to_those(sender, redis, redis_url):
    user = name()
    with redis.client() as client:
        client.execute_command("ACL", "SETUSER", user, "on", ">password", "+@all", "~*celery*")
    ours = sender(redis_url.replace("//", f"//{user}:password@"))
    ours.make(0)
    ours.make("bad", queue="other")
    assert ours.deliver() == [ACCEPTED, REFUSED]
    assert ours.received(url=redis_url) == [0]


def test_redis_follows_prefixes_expiring_queues_and_broadcasts(sender, redis_url):
    options = {"global_keyprefix": "shop:"}
    queues = [Queue("brief", expires=600), Broadcast("all")]
    ours = sender(redis_url, options, task_queues=queues)
    with RedisClient.from_url(redis_url) as client, ours.app.connection_for_read() as connection:
        ours.make(0, queue="brief")
        ours.make(1, queue="all")
        heard = []
        with kombu.Consumer(connection, queues[1:], callbacks=[lambda body, _: heard.append(body[0][0])]):

            def listen():
                with contextlib.suppress(TimeoutError):
                    connection.drain_events(timeout=0.05)

            wait_for(lambda: listen() or client.pubsub_numpat(), what="a subscription")
            assert ours.deliver() == [ACCEPTED] * 2
            assert wait_for(lambda: listen() or heard) == [1]
        assert {key[:5] for key in client.scan_iter()} == {b"shop:"}
    assert ours.received("brief") == [0]


def test_task_that_no_queue_is_bound_for_is_not_called_sent(sender, redis_url):
    exchange = Exchange("reports", type="topic")
    ours = sender(redis_url, task_queues=[Queue("daily", exchange, routing_key="daily.#")])
    assert ours.send(0, queue="daily", routing_key="weekly.sales") == [REFUSED]
    assert "weekly.sales" in ours.deliveries[0].reason
    with ours.app.connection_for_write() as connection:
        Queue("weekly", exchange, routing_key="weekly.#")(connection).declare()
    assert ours.send(1, queue="daily", routing_key="weekly.sales") == [ACCEPTED]
    assert ours.received("weekly") == [1]


def test_sentinel_is_followed_to_the_new_master_and_may_itself_hang(sender):
    with Sentinel() as sentinel:
        nobody = Port()
        url = sentinel.fresh_url()
        ours = sender(f"{url.replace(str(sentinel.port), str(nobody))};{url}", sentinel.transport_options)
        assert ours.send(0) == [ACCEPTED]
        sentinel.wait_for_replica()
        sentinel.fail_over()
        ours.wait_until_ready()
        assert ours.send(1) == [ACCEPTED]

        sentinel.freeze()
        began = time.monotonic()
        assert all(ours.broker.ready() for _ in range(5))
        assert ours.send(2) == [ACCEPTED]
        assert time.monotonic() - began < CALL_SECONDS + SLACK
        sentinel.thaw()
        assert ours.received(url=url) == [0, 1, 2]
        nobody.release()


# RabbitMQ.


def test_rabbitmq_refusals_belong_to_their_messages(sender, amqp_url):
    different = name()
    limited = Queue(name(), queue_arguments={"x-max-length": 2, "x-overflow": "reject-publish"})
    unknown_type = Queue(name(), Exchange(name(), type="x-no-such-type"), routing_key="any")
    ours = sender(amqp_url, task_queues=[Queue("celery"), Queue(different), limited, unknown_type])
    with kombu.Connection(amqp_url) as connection:
        Queue(different, max_priority=3)(connection).declare()
    cases = [
        ({"queue": different}, REJECTED, "inequivalent arg"),
        ({"queue": limited.name}, ACCEPTED, None),
        ({"queue": limited.name}, ACCEPTED, None),
        ({"queue": limited.name}, REFUSED, "full"),
        ({"exchange": name(), "routing_key": "any", "exchange_type": "topic"}, REJECTED, "no exchange"),
        ({"queue": "amq.reserved"}, REJECTED, "ACCESS_REFUSED"),
        ({"queue": "x" * 300}, REJECTED, ""),
        ({"user_id": "somebody"}, REJECTED, "user_id"),
        ({"expires": 10**9}, REJECTED, "expiration"),
        ({"headers": {"CC": 5}}, REJECTED, "CC"),
        ({"headers": {"large": "x" * 200_000}}, REJECTED, "headers"),
        ({"queue": unknown_type.name}, (REFUSED, REJECTED), "x-no-such-type"),
    ]
    for index, (options, _, _) in enumerate(cases):
        ours.make(index)
        ours.make(f"case {index}", **options)
    assert set(ours.deliver()[::2]) == {ACCEPTED}
    for (options, verdicts, cause), delivery in zip(cases, ours.deliveries[1::2], strict=True):
        assert delivery.status in (verdicts if isinstance(verdicts, tuple) else [verdicts]), (
            options,
            delivery,
        )
        assert delivery.reason is None if cause is None else cause in delivery.reason
    assert ours.broker.problem is None
    assert ours.received() == list(range(len(cases)))
    assert ours.received(limited.name) == ["case 1", "case 2"]


def test_rabbitmq_message_that_is_too_large_costs_only_itself(sender, amqp_url):
    ours = sender(amqp_url)
    assert ours.send(0, "x" * 2**24, 1, 2) == [ACCEPTED, REJECTED, ACCEPTED, ACCEPTED]
    assert "larger than" in ours.deliveries[1].reason
    assert ours.received() == [0, 1, 2]


def test_rabbitmq_queue_that_a_policy_limits_is_in_doubt_only_once(sender, rabbitmq, amqp_url):
    ours, queue, host = sender(amqp_url), name(), amqp_url.rpartition("/")[2]
    rabbitmq.ctl("set_policy", "-p", host, queue, queue, '{"max-length": 1, "overflow": "reject-publish"}')
    for verdicts in ([UNANSWERED] * 2, [ACCEPTED, REFUSED]):
        ours.make("healthy")
        ours.make(0, 1, queue=queue)
        assert ours.deliver() == [ACCEPTED, *verdicts]
        assert (ours.received(), ours.received(queue)) == (["healthy"], [0])


def test_rabbitmq_queue_or_exchange_that_was_deleted_is_declared_again(sender, amqp_url):
    plain, routed = Queue(name()), Queue(name(), Exchange(name(), type="topic"), routing_key="any")
    ours = sender(amqp_url, task_queues=[plain, routed])
    assert ours.send(0, queue=plain.name) + ours.send(0, queue=routed.name) == [ACCEPTED] * 2
    with kombu.Connection(amqp_url) as connection:
        plain(connection).delete()
        routed.exchange(connection).delete()
    assert ours.send(1, queue=plain.name) + ours.send(2, queue=plain.name) == [REFUSED, ACCEPTED]
    assert ours.send(1, queue=routed.name) == [ACCEPTED]
    assert (ours.received(plain.name), ours.received(routed.name)) == ([2], [0, 1])


def test_rabbitmq_user_who_may_write_to_one_exchange_can_send_there(sender, rabbitmq, amqp_url):
    user, host = name(), amqp_url.rpartition("/")[2]
    rabbitmq.ctl("add_user", user, "password")
    rabbitmq.ctl("set_permissions", "-p", host, user, ".*", f"^{user}$", ".*")
    allowed = Queue(user, Exchange(user, type="topic"), routing_key="any")
    ours = sender(amqp_url.replace("guest:guest", f"{user}:password"), task_queues=[allowed, Queue("celery")])
    assert ours.broker.ready()
    ours.make(0, queue=user)
    ours.make("bad")
    assert ours.deliver() == [ACCEPTED, REJECTED]
    assert "ACCESS_REFUSED" in ours.deliveries[1].reason
    assert (ours.received(user), ours.received(url=amqp_url)) == ([0], [])


def test_rabbitmq_commit_without_an_answer_leaves_its_messages_in_doubt(
    sender, rabbitmq, amqp_url, monkeypatch
):
    quorum = Queue(name(), queue_arguments={"x-queue-type": "quorum"})
    commit = TransactionChannel.commit
    with Link(rabbitmq.port) as link:
        ours = sender(link.url(amqp_url), task_queues=[quorum])
        assert ours.send(0, queue=quorum.name) == [ACCEPTED]

        def commit_unheard(channel):
            link.swallow_replies = True
            commit(channel)

        monkeypatch.setattr(TransactionChannel, "commit", commit_unheard)
        assert ours.send(1, 2, queue=quorum.name) == [UNANSWERED] * 2
    assert ours.received(quorum.name, amqp_url) == [0, 1, 2]


def test_rabbitmq_takes_more_routes_than_a_connection_has_channels(sender, amqp_url):
    queue = Queue(name(), Exchange(name(), type="topic"), routing_key="#")
    ours = sender(amqp_url, task_queues=[queue])
    for index in range(2100):
        ours.make(index, queue=queue.name, routing_key=str(index))
    assert set(ours.deliver()) == {ACCEPTED}
    with kombu.Connection(amqp_url) as connection:
        assert queue(connection).purge() == 2100


def test_rabbitmq_that_blocks_publishers_gets_no_message_later(sender, rabbitmq, amqp_url):
    ours, large, fresh = sender(amqp_url), sender(amqp_url), sender(amqp_url)
    assert ours.send(0) + large.send(1) == [ACCEPTED] * 2
    rabbitmq.ctl("set_vm_memory_high_watermark", "0.000001")
    try:
        wait_for(lambda: not fresh.broker.ready(), what="the alarm")
        assert ours.send("blocked") == [NOT_TRIED]
        assert large.send("x" * 12_000_000) == [NOT_TRIED]  # More than the sockets hold.
        for each in (ours, fresh):
            assert not each.broker.ready()
            assert "blocks publishers" in each.broker.problem
    finally:
        rabbitmq.ctl("set_vm_memory_high_watermark", "0.6")
    for index, each in enumerate((ours, large, fresh), 2):
        each.wait_until_ready()
        assert each.send(index) == [ACCEPTED]
    assert ours.received() == [0, 1, 2, 3, 4]


# MongoDB.


def test_mongodb_refusals_belong_to_their_messages(sender, mongo_url):
    with MongoClient(mongo_url) as client:
        client.get_default_database().create_collection("messages", validator={"queue": {"$ne": "closed"}})
    ours = sender(mongo_url)
    ours.make(0)
    ours.make("bad", queue="closed")
    ours.make(1, "x" * 13_000_000, 2)
    assert ours.deliver() == [ACCEPTED, REFUSED, ACCEPTED, REJECTED, ACCEPTED]
    assert ours.received() == [0, 1, 2]


def test_mongodb_far_away_is_reached_though_connecting_outlasts_a_call(sender, mongo, mongo_url):
    with Link(mongo.port, rtt_seconds=0.5) as link:
        ours = sender(link.url(mongo_url), connect=False)
        assert not ours.broker.ready()
        ours.wait_until_ready()
        assert ours.send(0) == [ACCEPTED]
    assert ours.received(url=mongo_url) == [0]


def test_mongodb_that_answers_and_takes_no_writes_is_a_problem(sender, own_mongo):
    ours = sender(own_mongo.fresh_url())
    assert ours.send(0) == [ACCEPTED]
    with MongoClient(ours.url) as client:
        data = {"failCommands": ["insert", "update"], "errorCode": 8000}
        client.admin.command("configureFailPoint", "failCommand", mode="alwaysOn", data=data)
        assert not ours.broker.ready()
        assert ours.send(1) == [NOT_TRIED]
        client.admin.command("configureFailPoint", "failCommand", mode="off")
    ours.wait_until_ready()
    assert ours.send(2) == [ACCEPTED]
    assert ours.received() == [0, 2]


# SQS.


def test_sqs_refusals_belong_to_their_messages(sender, sqs):
    options = sqs.fresh_options()
    ours, client = sender(sqs.url, options), sqs.client()
    assert ours.send(0, queue="deleted") == [ACCEPTED]
    client.delete_queue(
        QueueUrl=client.list_queues(QueueNamePrefix=options["queue_name_prefix"])["QueueUrls"][0]
    )
    ours.make(0, "x" * 1_100_000)
    ours.make(1, queue="deleted")
    ours.make(1)
    assert ours.deliver() == [ACCEPTED, REJECTED, REFUSED, ACCEPTED], ours.deliveries
    assert ours.send(2, queue="deleted") == [ACCEPTED]
    assert (sorted(ours.received()), ours.received("deleted")) == ([0, 1], [2])


def test_sqs_keeps_the_order_of_a_predefined_fifo_queue(sender, sqs):
    queue, client = f"{name()}.fifo", sqs.client()
    url = client.create_queue(QueueName=queue, Attributes={"FifoQueue": "true"})["QueueUrl"]
    options = {**sqs.fresh_options(), "queue_name_prefix": "", "predefined_queues": {queue: {"url": url}}}
    ours = sender(sqs.url, options)
    ours.make(*range(25), queue=queue)
    ours.make("bad", queue="undefined")
    assert ours.deliver() == [ACCEPTED] * 25 + [REJECTED]
    assert "predefined_queues" in ours.deliveries[-1].reason
    received = []
    while messages := client.receive_message(QueueUrl=url, MaxNumberOfMessages=10).get("Messages"):
        for message in messages:  # SQS holds the later ones back until these are deleted.
            received.append(json.loads(base64.b64decode(message["Body"]))["headers"]["argsrepr"])
            client.delete_message(QueueUrl=url, ReceiptHandle=message["ReceiptHandle"])
    assert received == [repr([index]) for index in range(25)]


# Any other transport.


def test_other_transport_sends_and_says_what_sent_means(sender, tmp_path):
    folders = dict.fromkeys(["data_folder_in", "data_folder_out", "control_folder"], str(tmp_path))
    ours = sender("filesystem://", folders)
    assert "filesystem" in ours.broker.caveat
    ours.make(0)
    ours.make("bad", headers={"lock": object()})
    assert ours.deliver() == [ACCEPTED, REJECTED]
    assert sum(b'"argsrepr": "[0]"' in file.read_bytes() for file in tmp_path.glob("*.celery.msg")) == 1


def test_other_transport_that_hangs_is_left_behind(sender):
    release = threading.Event()

    class Channel(memory.Channel):
        def _put(self, queue, message, **kwargs):
            release.wait(60)

    class Transport(memory.Transport):
        pass

    Transport.Channel = Channel
    ours = sender("memory://", broker_transport=Transport)
    began = time.monotonic()
    try:
        assert ours.send(0, 1) == [UNANSWERED, NOT_TRIED]
    finally:
        release.set()
    assert time.monotonic() - began < CALL_SECONDS + SLACK
    ours.wait_until_ready()
    assert ours.send(2) == [ACCEPTED]
