import pytest

from celery_mongobeat import Client


@pytest.fixture
def client(mongo_url):
    with Client(url=mongo_url, timeout=30) as client:
        yield client
