"""Real beats on Redis Sentinel and on SQS: they outlive an outage, say so, and repeat no tick."""

from collections import Counter
from contextlib import contextmanager

from celery_mongobeat import Client
from harness import Link, Sentinel, drain, wait_for
from harness.beats import SLACK, account, milliseconds, tells_of_outage, wait_until_confirmed, write_app

PERIOD_MS = 500


class Watched:
    """A beat with one job that makes up for every tick."""

    def __init__(self, cluster, mongo_url, broker_url, options):
        cluster.env.update(MONGOBEAT_URL=mongo_url, CELERY_BROKER_URL=broker_url)
        source = f"""
            app.conf.broker_transport_options = {options!r}
            app.conf.beat_schedule = {{"all": every("{PERIOD_MS}ms", catchup="all")}}
        """
        write_app(cluster, source)
        self.beat, self.client, self._options = cluster.beat(), Client(url=mongo_url), options

    def sent(self):
        return self.client.job("all").run_count

    def wait_for_sends(self):
        before = self.sent()
        self.beat.wait_until(lambda: self.sent() >= before + 3, 10 + SLACK, "three more sends")

    @contextmanager
    def outage(self):
        """The body starts a fault, calls the value to wait until beat has noticed, and ends the fault."""
        start = len(self.beat.log())

        def log():
            return self.beat.log()[start:]

        yield lambda: self.beat.wait_until(
            lambda: tells_of_outage(log(), "The broker"), 60, "the outage in the log"
        )
        self.beat.wait_until(lambda: "The broker is back" in log(), 60, "the recovery in the log")
        self.wait_for_sends()

    def stop_and_check(self, broker_url, secrets, outages):
        wait_until_confirmed(self.client, "all")
        assert self.beat.terminate() == 0
        assert not [text for text in ("Traceback", *secrets) if text in self.beat.log()]
        ticks = (message.headers["mongobeat_tick"] for message in drain(broker_url, options=self._options))
        queued = Counter(("all", milliseconds(tick)) for tick in ticks)
        fates = Counter(account(self.client, queued, "all", PERIOD_MS).values())
        # After a failover, and on a standard SQS queue, nothing shows what became of a publish in flight.
        assert fates.keys() <= {"sent", "unconfirmed"}
        assert fates["unconfirmed"] <= 2 * outages
        assert max(queued.values()) == 1


def test_sentinel_down_at_the_start_then_a_failover_then_a_frozen_master(cluster, mongo_url):
    with Sentinel() as sentinel:
        url = sentinel.fresh_url()
        sentinel.kill()
        node = Watched(cluster, mongo_url, url, sentinel.transport_options)
        with node.outage() as noticed:
            noticed()
            sentinel.start()

        old = sentinel.master()
        with node.outage() as noticed:
            # Redis answers before its replica has a message, and no client can save what a failover loses.
            node.beat.freeze()
            sentinel.wait_for_replica()
            old.kill()
            node.beat.thaw()
            noticed()
            wait_for(lambda: sentinel.master() is not old, what="the sentinel to fail over")

        master = sentinel.master()
        with node.outage() as noticed:
            master.freeze()
            noticed()
            master.thaw()
        node.stop_and_check(url, ["secret-of"], outages=2)


def test_sqs_unreachable_at_the_start_then_frozen(cluster, mongo_url, sqs):
    with Link(sqs.port) as link:
        link.swallow_requests = True
        node = Watched(cluster, mongo_url, link.url(sqs.url), sqs.fresh_options())
        with node.outage() as noticed:
            noticed()
            link.swallow_requests = False
            link.cut()

        with node.outage() as noticed:
            sqs.freeze()
            try:
                noticed()
            finally:
                sqs.thaw()
        node.stop_and_check(sqs.url, ["dummy-secret"], outages=1)
