"""A lease through two `mongos` whose clocks differ by more than its length."""

from contextlib import closing

import pytest

from celery_mongobeat import LeaseHeld
from celery_mongobeat.db.connection import Connection
from celery_mongobeat.runs.leases import Leases
from celery_mongobeat.runs.records import Attempt
from celery_mongobeat.settings import load_settings
from celery_mongobeat.worker.holder import hold
from celery_mongobeat.worker.worker import Worker
from harness import wait_for
from harness.sharded import ShardedCluster

SKEW_SECONDS = 120


def test_routers_with_different_clocks_agree_on_who_holds_a_lease():
    with ShardedCluster(SKEW_SECONDS) as cluster:
        right, ahead = (
            Connection(load_settings(url=each.database_url("app")), 30) for each in cluster.routers
        )
        with closing(right), closing(ahead):
            assert ahead.now() - right.now() > (SKEW_SECONDS - 30) * 1000

            with hold(Worker(right), "job", length_ms=60_000) as run:
                with pytest.raises(LeaseHeld), hold(Worker(ahead), "job"):
                    pass
                assert not run.aborted
            with hold(Worker(ahead), "job") as later:
                assert later.token > run.token

            # A holder that dies behind the fast router does not keep its lease for the skew as well.
            dead, heir = (
                Attempt(name, "job", name, None, "manual", None, 0, name) for name in ("dead", "heir")
            )
            assert Leases(ahead).acquire(dead, 500, 0).is_held_by(dead)
            assert Leases(ahead).renew(dead, 500)
            wait_for(lambda: Leases(right).acquire(heir, 500, 0).is_held_by(heir), 30, "the lease to lapse")
