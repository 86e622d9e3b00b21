"""Two kinds of query that work on a replica set, and go wrong only on a sharded cluster."""

import re
from pathlib import Path

import pytest

import celery_mongobeat

PACKAGE = Path(celery_mongobeat.__file__).parent


@pytest.mark.parametrize(
    ("pattern", "advice"),
    [
        (r"\$\$NOW", "that is the router's clock: use NOW, from db/connection.py"),
        (r"\.(locks|runs)\.(update|delete)_many\(", "that misses a chunk that moves: use db/many.py"),
    ],
)
def test_no_query_bypasses_the_shards_clock_or_misses_a_moving_chunk(pattern, advice):
    sources = (path for path in PACKAGE.rglob("*.py") if path.name != "shard_clock.py")
    assert [path for path in sources if re.search(pattern, path.read_text())] == [], advice
