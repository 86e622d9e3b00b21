"""What history says when the app's code fails while a node makes a tick's message."""

from tests.nodes import every, stepped_nodes


def test_a_failure_before_celerys_publish_is_an_error_and_no_skip(mongo_url, redis_url, monkeypatch):
    def get(name):
        raise RuntimeError("the registry is broken")

    with stepped_nodes(mongo_url, redis_url, monkeypatch) as nodes:
        app = nodes.app({"job": every("50ms")})
        app.tasks.get = get
        nodes.start(app=app)
        sends = nodes.until(lambda: [each for each in nodes.client.history("job") if each.tick])
        assert {each.status for each in sends} <= {"error", "missed"}
        assert "the registry is broken" in nodes.client.job("job").last_error
