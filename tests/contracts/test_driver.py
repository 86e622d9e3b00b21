"""What mongobeat takes from pymongo's view of the servers."""

from contextlib import closing
from types import SimpleNamespace

import dns.name
import dns.resolver

from celery_mongobeat.db.connection import Connection
from celery_mongobeat.settings import load_settings


def test_a_load_balancer_that_only_dns_names_counts_as_a_sharded_cluster(mongo, monkeypatch):
    class Answer(list):
        rrset = None

    def resolve(name, kind, **options):
        if kind == "TXT":
            return Answer([SimpleNamespace(strings=[b"loadBalanced=true"])])
        return Answer([SimpleNamespace(target=dns.name.from_text("one.db.localhost"), port=mongo.port)])

    monkeypatch.setattr(dns.resolver, "resolve", resolve)
    with closing(Connection(load_settings(url="mongodb+srv://all.db.localhost/shop?tls=false"), 5)) as db:
        assert db.is_sharded()
