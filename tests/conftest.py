"""Real servers and processes as fixtures. A server starts when a test first asks for it."""

import os

import pytest
from celery import _state
from pymongo import MongoClient

from harness import Cluster, Mongo, RabbitMQ, Redis, ReplicaSet
from harness.cluster import is_setting
from harness.sqs import BOTO_ENV, SQS


def pytest_configure():
    # Before collection, since test modules may build a Celery app on import.
    for variable in list(filter(is_setting, os.environ)):
        del os.environ[variable]
    for variable in [name for name in os.environ if name.startswith("AWS_")]:
        del os.environ[variable]
    os.environ.update(BOTO_ENV)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    cluster = getattr(item, "funcargs", {}).get("cluster")
    if report.failed and report.when != "teardown" and isinstance(cluster, Cluster):
        report.sections.append(("Logs of the cluster", cluster.logs()))
    # Some tests log lone surrogates, which xdist cannot send.
    report.sections = [(title, text.encode(errors="replace").decode()) for title, text in report.sections]
    return report


@pytest.fixture(autouse=True)
def own_tasks():
    """Celery adds a task to every later app too, unless it has `shared=False`. Keep it to its test."""
    before = set(_state._on_app_finalizers)
    yield
    for add_task in _state._on_app_finalizers - before:
        if add_task.__qualname__.startswith("Celery.task."):
            _state._on_app_finalizers.remove(add_task)


@pytest.fixture(scope="session")
def mongo():
    with Mongo() as server:
        yield server


@pytest.fixture(scope="session")
def replica_set():
    with ReplicaSet() as servers:
        yield servers


@pytest.fixture(scope="session")
def redis():
    with Redis() as server:
        yield server


@pytest.fixture(scope="session")
def rabbitmq():
    with RabbitMQ() as server:
        yield server


@pytest.fixture(scope="session")
def sqs():
    with SQS() as server:
        yield server


@pytest.fixture
def mongo_url(mongo):
    """An empty database on the shared server."""
    url = mongo.fresh_url()
    yield url
    # Each collection and index is an open file, and a long run would use up the server's limit.
    with MongoClient(url) as client:
        client.drop_database(client.get_default_database())


@pytest.fixture
def redis_url(redis):
    """An empty database on the shared server."""
    return redis.fresh_url()


@pytest.fixture
def rabbitmq_url(rabbitmq):
    """An empty virtual host on the shared server."""
    return rabbitmq.fresh_url()


@pytest.fixture(params=["redis", "rabbitmq", "mongo"])
def broker_url(request):
    """Runs the test once with each broker."""
    return request.getfixturevalue(request.param).fresh_url()


@pytest.fixture
def own_mongo():
    """A server that the test may freeze, kill or give a fail point."""
    with Mongo() as server:
        yield server


@pytest.fixture
def own_redis():
    """A server that the test may freeze or kill. It keeps its messages."""
    with Redis(durable=True) as server:
        yield server


@pytest.fixture
def cluster():
    with Cluster() as processes:
        yield processes


def pytest_collection_modifyitems(items):
    """The longest tests go first, so that no core is idle while one of them ends the run."""
    longest = ("test_simulator.py", "test_chaos_run.py", "test_side_by_side.py")
    items.sort(key=lambda item: item.path.name not in longest)
