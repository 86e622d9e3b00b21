"""What history says when the app's code fails while a node makes a tick's message."""

from celery import shared_task

from tests.nodes import every, stepped_nodes


def test_a_failure_before_celerys_publish_is_an_error_and_no_skip(mongo_url, redis_url, monkeypatch):
    monkeypatch.setattr("celery._state._on_app_finalizers", set())
    shared_task(name="broken", base=int)(print)  # Celery builds it at the app's first use of its tasks.
    with stepped_nodes(mongo_url, redis_url, monkeypatch) as nodes:
        nodes.start({"job": every("50ms")})
        sends = nodes.until(lambda: [each for each in nodes.client.history("job") if each.tick])
        assert {each.status for each in sends} <= {"error", "missed"}
        assert "AttributeError" in nodes.client.job("job").last_error
