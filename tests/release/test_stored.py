"""What a release has stored opens whole: today's client reads from it all that the last release does."""

from datetime import UTC, datetime, timedelta

import pytest
from pymongo import MongoClient

from celery_mongobeat import Client
from tests.release import golden, stored


@pytest.mark.parametrize("number", stored.NAMESPACES)
@pytest.mark.parametrize(
    ("kind", "read"), [("database", stored.read_database), ("export", stored.read_export)]
)
def test_each_format_opens_whole(kind, read, number, mongo_url):
    old = golden.load("stored")[f"{kind}, format {number}"]
    assert len(old) >= 5
    golden.assert_none(golden.differences(old, read(number, mongo_url)))


def test_jobs_of_format_2_keep_their_meaning_and_their_format_through_an_edit(mongo_url):
    stored.load_database(2, mongo_url)
    with Client(url=mongo_url, namespace="shop", timeout=30) as client, MongoClient(mongo_url) as connection:
        rows = connection.get_default_database().cron_lock
        formats = {row["_id"]: row["v"] for row in rows.find()}
        assert (formats["shop:rule"], formats["shop:limited"], formats["shop:paused twice"]) == (2, 2, 1)

        client.pause_many("", reason="audit")
        client.resume_many("", reason="audit")
        client.resume("paused twice", reason="unpaid")

        assert {row["_id"]: row["v"] for row in rows.find()} == formats
        first = datetime(2090, 1, 5, 7, 15, tzinfo=UTC)
        assert client.next_runs("rule", 2) == [first, first + timedelta(weeks=2)]
        assert [tick.day for tick in client.next_runs("excluding", 3)] == [5, 9, 10]
        assert (client.job("limited").max_runs, client.job("limited").runs_left) == (3, 2)
        (pause,) = client.job("paused twice").pauses
        assert (pause.reason, pause.by, pause.until) == ("deploy", "ann", datetime(2091, 1, 1, tzinfo=UTC))
