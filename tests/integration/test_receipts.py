"""Without the guard, a tick gets one message: two nodes take their steps in turn, on real servers."""

import contextlib
import itertools
import time
import uuid
from datetime import UTC, datetime, timedelta

import kombu
import pytest
from botocore.awsrequest import AWSResponse
from celery import Celery
from kombu import Exchange, Queue
from redis import Redis as RedisClient

from celery_mongobeat import Scheduler
from celery_mongobeat.beat.claimer import Claimer
from celery_mongobeat.beat.membership import Membership
from celery_mongobeat.beat.pacing import BatchLimit
from celery_mongobeat.beat.pool_turns import PoolTurns
from celery_mongobeat.beat.publish import PublishStatus, open_publisher, sessions
from celery_mongobeat.beat.sender import Sender
from celery_mongobeat.beat.user_code.calls import UserCode
from celery_mongobeat.celery_compat.amqp_channels import TransactionChannel
from celery_mongobeat.celery_compat.publishing import CapturingProducer
from celery_mongobeat.runs.history import History
from celery_mongobeat.runtime import SYSTEM
from celery_mongobeat.ticks.confirmations import Confirmations
from harness import Link, Redis, drain, wait_for
from tests.stage import Stage


class Node:
    """The steps of beat's loop, one at a time."""

    def __init__(self, stage, url, options=None, scheduler=Scheduler, **settings):
        self.db, self.app = stage.connection, Celery(broker=url, set_as_current=False)
        self.app.conf.update(mongobeat_enabled=False, broker_transport_options=options or {}, **settings)
        may_fan_out = scheduler is not Scheduler
        user_code = UserCode(scheduler(self.app, lazy=True), "default", SYSTEM, may_fan_out=may_fan_out)
        self.publisher = open_publisher(self.app, SYSTEM)
        self.membership = Membership(self.db, user_code, self.publisher)
        pools, limit = PoolTurns(self.db, self.membership), BatchLimit(SYSTEM)
        self.claimer = Claimer(self.db, self.membership, user_code, self.publisher, pools, limit)
        self.sender = Sender(self.db, self.membership, user_code, self.publisher, limit)

    def claim(self, *jobs):
        self.membership.join()
        self.membership.keep_up()
        wait_for(self.publisher.ready, what="the broker")
        return self.claimer.claim(self.claimer.decide(self.claimer.read(jobs), 100)).batch

    def send(self, batch):
        return self.sender.send(batch)

    def confirm(self, batch):
        if batch:
            History(self.db).write(batch, self.membership.id)
            Confirmations(self.db).write(batch)

    def finish(self, *jobs):
        """Take over, without the wait for the owner's time to pass."""
        where = {"_id": {"$in": list(map(self.db.key, jobs))}, "pending.0": {"$exists": True}}

        def turn():
            self.db.locks.update_many(where, {"$set": {"pending.$[].until": self.db.now() - 1000}})
            self.confirm(self.send(self.claim(*jobs)))
            return not self.db.locks.count_documents(where)

        wait_for(turn, what="the sends to be finished")


@pytest.fixture(scope="module")
def shared_stage(mongo):
    made = Stage(mongo.fresh_url())
    yield made
    made.close()


@pytest.fixture
def stage(shared_stage):
    return shared_stage.cleared()


@pytest.fixture
def node(stage, monkeypatch):
    monkeypatch.setattr(Membership, "trusts_silence", True)
    with contextlib.ExitStack() as stack:

        def make(*args, **kwargs):
            made = Node(stage, *args, **kwargs)
            stack.callback(made.publisher.close)
            return made

        yield make


def name():
    return f"q{uuid.uuid4().hex[:8]}"


def due(stage, *jobs, queue="celery"):
    for job in jobs:
        stage.store_job(job, datetime.now(UTC) + timedelta(days=1), args=[job], options={"queue": queue})
        stage.client.run_now(job)


def statuses(stage, *jobs):
    return [stage.client.job(job).last_status for job in jobs]


def received(url, queue="celery", options=None):
    return sorted(message.body[0][0] for message in drain(url, queue, options))


@pytest.fixture(params=["redis", "prefixed redis", "rabbitmq", "quorum queue"])
def place(request):
    """A server, a URL on it, a queue, and how to make a node."""
    queue, settings = name(), {}
    if "redis" in request.param:
        server = request.getfixturevalue("redis")
        options = {"global_keyprefix": "shop:"} if "prefixed" in request.param else {}
        return server, server.fresh_url(), queue, {"options": options}
    if request.param == "quorum queue":
        arguments = {"x-queue-type": "quorum"}
        settings = {"task_queues": [Queue(queue, Exchange(queue, "topic"), "a.#", queue_arguments=arguments)]}
    server = request.getfixturevalue("rabbitmq")
    return server, server.url, queue, settings


def test_survivor_sends_what_a_dead_node_had_not_published_and_nothing_else(stage, node, place):
    _, url, queue, settings = place
    due(stage, "published", "claimed", queue=queue)
    dead, survivor = node(url, **settings), node(url, **settings)
    dead.send(dead.claim("published"))
    late = dead.claim("claimed")
    dead.publisher.close()
    survivor.finish("published", "claimed")
    dead.confirm(dead.send(late))  # It was only frozen.
    assert received(url, queue, settings.get("options")) == ["claimed", "published"]
    assert statuses(stage, "published", "claimed") == ["sent", "sent"]


@pytest.mark.parametrize("lost", ["request", "answer"])
def test_publish_without_an_answer_is_repeated_only_if_the_broker_lacks_it(
    stage, node, place, lost, monkeypatch
):
    server, url, queue, settings = place
    due(stage, "job", queue=queue)
    with Link(server.port) as link:
        ours = node(link.url(url), **settings)
        batch, commit = ours.claim("job"), TransactionChannel.commit

        def lose():
            link.swallow_requests, link.swallow_replies = lost == "request", lost == "answer"
            SYSTEM.spawn("cut", lambda: time.sleep(0.3) or link.cut())

        with monkeypatch.context() as patch:
            patch.setattr(TransactionChannel, "commit", lambda channel: lose() or commit(channel))
            if server.name == "redis":
                lose()
            (unanswered,) = batch = ours.send(batch)
        link.swallow_requests = link.swallow_replies = False
        ours.confirm(batch)
        # A node of the last release would repeat a send that has no owner.
        assert (unanswered.send.is_pending, unanswered.send.owner) == (True, unanswered.claim)
        ours.finish("job")
        ours.publisher.close()
    assert received(url, queue, settings.get("options")) == ["job"]
    assert statuses(stage, "job") == ["sent"]


def test_rabbitmq_send_is_left_alone_while_its_owner_is_connected(stage, node, rabbitmq):
    queue = name()
    due(stage, "job", queue=queue)
    frozen, other = node(rabbitmq.url), node(rabbitmq.url)
    batch = frozen.claim("job")
    stage.db.cron_lock.update_many({}, {"$set": {"pending.$[].until": stage.now() - 1000}})
    assert other.claim("job") == ()
    assert 0 < frozen.publisher._amqp.heartbeat * 3 < 30
    frozen.confirm(frozen.send(batch))
    assert received(rabbitmq.url, queue) == ["job"]


@pytest.mark.parametrize("fault", ["restart", "eviction", "another broker"])
def test_no_receipt_proves_nothing_if_redis_may_have_lost_it(stage, node, redis_url, fault):
    due(stage, "job")
    with Redis(durable=True) as server:
        node(server.url).claim("job")
        if fault == "restart":
            server.kill()
            server.start()
        elif fault == "eviction":
            with server.client() as client:
                client.flushdb()
        node(redis_url if fault == "another broker" else server.url).finish("job")
        assert received(server.url) == received(redis_url) == []
    assert statuses(stage, "job") == ["unconfirmed"]


def test_redis_that_restarts_between_claim_and_publish_costs_no_tick(stage, node, own_redis):
    due(stage, "job")
    ours = node(own_redis.url)
    batch = ours.claim("job")
    own_redis.kill()
    ours.confirm(ours.send(batch))
    own_redis.start()
    ours.finish("job")
    assert received(own_redis.url) == ["job"]


@pytest.mark.parametrize(("saved", "rollbacks"), [("before the send", 1), ("after the send", 0)])
def test_redis_that_restarts_from_a_snapshot_is_seen_to_lack_the_later_sends(stage, node, saved, rollbacks):
    due(stage, "job")
    with Redis() as server, server.client() as client:
        ours = node(server.url)
        batch = ours.claim("job")
        client.save()
        ours.confirm(ours.send(batch))
        if saved == "after the send":
            client.save()
        server.kill()
        server.start()
        wait_for(ours.publisher.ready)
        assert (ours.publisher.rollbacks, len(received(server.url))) == (rollbacks, 1 - rollbacks)


def test_no_receipt_proves_nothing_if_its_rabbitmq_queue_has_failed(stage, node, rabbitmq):
    queue = name()
    due(stage, "job", queue=queue)
    dead = node(rabbitmq.url)
    dead.claim("job")
    receipts = f'rabbit_misc:r(<<"/">>, queue, <<"mongobeat.receipts.{dead.publisher.session}">>)'
    dead.publisher.close()
    rabbitmq.ctl("eval", f"{{ok, Q}} = rabbit_amqqueue:lookup({receipts}), exit(amqqueue:get_pid(Q), kill).")
    node(rabbitmq.url).finish("job")
    assert statuses(stage, "job") == ["unconfirmed"]


def test_sessions_expire_and_are_removed_when_nobody_needs_them(node, redis_url, monkeypatch):
    monkeypatch.setattr(sessions, "_SESSION_SECONDS", 0)
    publisher = node(redis_url).publisher
    with RedisClient.from_url(redis_url) as client:
        for _ in range(3):
            assert publisher.ready()
        (key,) = client.keys()
        assert 0 < client.ttl(key) <= 3600
        publisher.end_sessions()
        wait_for(lambda: client.keys() == [])


@pytest.fixture(params=["redis without scripts", "mongo", "sqs"])
def plain_place(request):
    """A broker that keeps no sessions: a URL, and the transport's options."""
    if request.param == "sqs":
        sqs = request.getfixturevalue("sqs")
        return sqs.url, sqs.fresh_options()
    if request.param == "mongo":
        return request.getfixturevalue("mongo").fresh_url(), {}
    redis, user = request.getfixturevalue("redis"), name()
    with redis.client() as client:
        client.execute_command("ACL", "SETUSER", user, "on", ">password", "+@all", "-@scripting", "~*")
    return redis.fresh_url().replace("//", f"//{user}:password@"), {}


def test_on_other_brokers_only_what_was_in_flight_is_unconfirmed(stage, node, plain_place):
    due(stage, "published", "claimed")
    dead, survivor = node(*plain_place), node(*plain_place)
    dead.send(dead.claim("published"))
    late = dead.claim("claimed")
    survivor.finish("published", "claimed")
    dead.confirm(dead.send(late))
    assert received(plain_place[0], options=plain_place[1]) == ["claimed", "published"]
    assert statuses(stage, "published", "claimed") == ["unconfirmed", "sent"]
    assert dead.publisher.delivery != "exactly-one"


@pytest.mark.parametrize(("moved", "status"), [(False, "sent"), (True, "unconfirmed")])
def test_fifo_send_is_repeated_only_to_the_queue_that_drops_the_copy(stage, node, sqs, moved, status):
    options = sqs.fresh_options()
    others = sqs.fresh_options() if moved else options
    due(stage, "job", queue="jobs.fifo")
    dead = node(sqs.url, options)
    dead.send(dead.claim("job"))
    node(sqs.url, others).finish("job")
    assert statuses(stage, "job") == [status]
    assert received(sqs.url, "jobs.fifo", options) == ["job"]


def fanning_out(queues):
    class FansOut(Scheduler):
        def apply_entry(self, entry, producer=None):
            for queue in queues():
                entry.options["queue"] = queue
                self.apply_async(entry, producer=producer)

    return FansOut


@pytest.mark.parametrize("is_confirmed", [False, True], ids=["node dies", "node lives"])
@pytest.mark.parametrize("order", ["same", "another"])
def test_of_a_fanned_out_tick_only_the_missing_messages_are_repeated(
    stage, node, redis_url, order, is_confirmed
):
    orders = itertools.chain(["abc"], itertools.repeat("abc" if order == "same" else "bac"))
    scheduler = fanning_out(lambda: next(orders))
    due(stage, "job")
    first = node(redis_url, scheduler=scheduler)
    with RedisClient.from_url(redis_url) as client:
        client.set("b", "a key of another type")
        batch = first.send(first.claim("job"))
        client.delete("b")
    first.confirm(batch if is_confirmed else ())
    node(redis_url, scheduler=scheduler).finish("job")
    counts = [len(received(redis_url, queue)) for queue in "abc"]
    expected = ([1, 1, 1], ["sent"]) if order == "same" else ([1, 0, 1], ["unconfirmed"])
    assert (counts, statuses(stage, "job")) == expected


def test_redis_gives_a_message_to_all_of_its_queues_or_to_none(stage, node, redis_url):
    exchange = Exchange("both", "topic")
    ours = node(redis_url, task_queues=[Queue(queue, exchange, "key") for queue in "ab"])
    with ours.app.connection_for_write() as connection:
        Queue("b", exchange, "key")(connection).declare()
    due(stage, "job", queue="a")
    with RedisClient.from_url(redis_url) as client:
        client.set("b", "a key of another type")
        ours.confirm(ours.send(ours.claim("job")))
        client.delete("b")
    ours.finish("job")
    assert received(redis_url, "a") == received(redis_url, "b") == ["job"]


def test_tick_that_the_app_publishes_by_itself_is_never_repeated(stage, node, redis_url):
    class OwnProducer(Scheduler):
        def apply_entry(self, entry, producer=None):
            self.app.send_task(entry.task, entry.args)

    due(stage, "published", "claimed")
    dead = node(redis_url, scheduler=OwnProducer)
    dead.send(dead.claim("published"))
    late = dead.claim("claimed")
    node(redis_url, scheduler=OwnProducer).finish("published", "claimed")
    dead.confirm(dead.send(late))
    assert received(redis_url) == ["claimed", "published"]
    assert statuses(stage, "published", "claimed") == ["unconfirmed", "sent"]


# One queue's trouble.


def deliver(node, *queues):
    producer = CapturingProducer(node.app)
    for queue in queues:
        node.app.send_task("task", [queue], producer=producer, queue=queue)
    return [result.status for result in node.publisher.deliver(producer.take(), 60)]


def test_quorum_queue_that_confirms_nothing_holds_up_only_its_own_messages(node, rabbitmq):
    well, silent, exchange = name(), name(), Exchange(name(), "topic")
    queues = [
        Queue(each, exchange, each, queue_arguments={"x-queue-type": "quorum"}) for each in (well, silent)
    ]
    ours = node(rabbitmq.url, task_queues=queues)
    assert deliver(ours, silent, well) == [PublishStatus.ACCEPTED] * 2
    rabbitmq.ctl("eval", f"sys:suspend('%2F_{silent}').")
    try:
        assert deliver(ours, silent, well) == [PublishStatus.UNANSWERED, PublishStatus.ACCEPTED]
        assert deliver(ours, silent, well) == [PublishStatus.REFUSED, PublishStatus.ACCEPTED]
        assert ours.publisher.problem is None
    finally:
        rabbitmq.ctl("eval", f"sys:resume('%2F_{silent}').")
    wait_for(lambda: ours.publisher.ready() and deliver(ours, silent) == [PublishStatus.ACCEPTED])


def test_tick_that_a_topic_exchange_routes_nowhere_is_sent_again_to_a_new_queue(stage, node, rabbitmq):
    queue = Queue(name(), Exchange(name(), "topic"), "key")
    ours = node(rabbitmq.url, task_queues=[queue])
    assert deliver(ours, queue.name) == [PublishStatus.ACCEPTED]
    with kombu.Connection(rabbitmq.url) as connection:
        queue(connection).delete()
    due(stage, "job", queue=queue.name)
    ours.confirm(batch := ours.send(ours.claim("job")))
    assert "no queue" in batch[0].send.reason
    ours.finish("job")
    assert received(rabbitmq.url, queue.name) == ["job"]


def test_job_shows_as_failing_while_its_queue_keeps_refusing(stage, node, redis_url):
    due(stage, "job")
    ours = node(redis_url)
    with RedisClient.from_url(redis_url) as client:
        client.set("celery", "a key of another type")
        for _ in range(5):
            ours.confirm(ours.send(ours.claim("job")))
            stage.db.cron_lock.update_many({}, {"$set": {"pending.$[].until": 0}})
        assert stage.client.job("job").trouble == "failing"
        client.delete("celery")
    ours.finish("job")
    assert (stage.client.job("job").trouble, statuses(stage, "job")) == (None, ["sent"])


def test_sqs_bad_key_and_throttled_entry_cost_only_their_messages_a_try(node, sqs):
    bad, throttled, good = queues = name(), name(), name()
    predefined = {each: {"url": sqs.client().create_queue(QueueName=each)["QueueUrl"]} for each in queues}
    ours = node(sqs.url, {**sqs.fresh_options(), "queue_name_prefix": "", "predefined_queues": predefined})
    wait_for(ours.publisher.ready)
    # Moto checks no keys and throttles nobody, so boto's own hook gives these answers.
    answers = {
        bad: (403, {"Error": {"Code": "InvalidClientTokenId"}, "ResponseMetadata": {"HTTPStatusCode": 403}}),
        throttled: (200, {"Failed": [{"Id": "0", "SenderFault": True, "Code": "ThrottlingException"}]}),
    }
    for queue, (status, answer) in answers.items():
        reply = AWSResponse("", status, {}, None), answer
        events = ours.publisher._channel._client(queue=queue).meta.events
        events.register("before-call.sqs", lambda reply=reply, **_: reply)
    assert ours.publisher.ready()
    assert deliver(ours, bad, throttled, good) == [PublishStatus.REFUSED] * 2 + [PublishStatus.ACCEPTED]
    assert ours.publisher.problem is None
