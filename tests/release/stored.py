"""The database and the export that each released format stored, and all that a client reads from them.

A format's fixtures are written once, by its release, and never again.
"""

import dataclasses
import json
import re
from datetime import UTC, datetime

from bson import json_util
from pymongo import MongoClient

from celery_mongobeat import Client
from tests.command_line import mongobeat
from tests.release.golden import FIXTURES
from tests.release.scenario import NAMESPACE

#: Of each format's database. The highest format is the last release's.
NAMESPACES = {1: "default", 2: NAMESPACE}

#: These fields follow the clock and the live nodes, or are sentences for people.
_NOT_STORED = {"state", "definer", "next_run", "lease", "words", "warnings", "cursor"}
_NOT_STORED |= {"trouble", "trouble_since", "trouble_hint"}
_FAR_AHEAD = datetime(2999, 1, 1, tzinfo=UTC)


def load_database(number, url):
    with MongoClient(url) as connection:
        database = connection.get_default_database()
        for line in map(json_util.loads, _path("database", number).read_text(encoding="utf-8").splitlines()):
            database[line["collection"]].insert_one(line["document"])


def read_database(number, url):
    load_database(number, url)
    return _read_jobs(url, NAMESPACES[number], with_history=True)


def read_export(number, url):
    mongobeat("import", str(_path("export", number)), url=url)
    return _read_jobs(url, "default", with_history=False)


def write_new_format(url):
    """Dump the scenario's database, with host names and folders replaced, and expiry put off."""
    number = max(NAMESPACES)
    if _path("database", number).exists():
        return
    lines = []
    with MongoClient(url) as connection:
        database = connection.get_default_database()
        (host,) = database.cron_node.distinct("host")
        for collection in ("cron_lock", "cron_run", "cron_node"):
            for document in database[collection].find():
                document |= {"expiresAt": _FAR_AHEAD} if "expiresAt" in document else {}
                line = json_util.dumps({"collection": collection, "document": document}, ensure_ascii=False)
                line = re.sub(r'(?<=File \\")/[^"]*/', "/srv/shop/", line.replace(host, "web-1"))
                lines.append(re.sub(r"127\.0\.0\.1:\d+", "broker:6379", line) + "\n")
    _path("database", number).write_text("".join(lines), encoding="utf-8")
    exported = mongobeat(f"export --namespace {NAMESPACE}", url=url).stdout
    _path("export", number).write_text(exported, encoding="utf-8")


def _path(kind, number):
    return FIXTURES / f"{kind}-format-{number}.jsonl"


def _read_jobs(url, namespace, *, with_history):
    found = {}
    with Client(url=url, namespace=namespace, timeout=30) as client:
        for job in client.jobs():
            found[job.name] = facts = _fields(job)
            if job.schedule and not job.schedule.startswith("solar"):
                facts["ticks"] = client.next_runs(job.name, 3, datetime(2030, 1, 1, tzinfo=UTC))
            if with_history:
                facts["history"] = [_fields(entry) for entry in client.history(job.name, 100)]
    return json.loads(json.dumps(found, default=_text))


def _fields(report):
    return {key: value for key, value in dataclasses.asdict(report).items() if key not in _NOT_STORED}


def _text(value):
    return value.isoformat() if isinstance(value, datetime) else repr(value)
