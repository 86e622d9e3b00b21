"""What history says of the ticks that an outage has cost."""

from tests.nodes import every, stepped_nodes


def test_ticks_that_were_missed_without_a_broker_say_so(mongo_url, own_redis, monkeypatch):
    def reasons(name):
        return {entry.reason for entry in nodes.client.history(name, 1000) if entry.status == "missed"}

    with stepped_nodes(mongo_url, own_redis.fresh_url(), monkeypatch) as nodes:
        node = nodes.start({"latest": every("50ms"), "late": every("50ms", catchup="all", deadline=0.2)})
        nodes.until_sent(2)
        own_redis.kill()
        nodes.until(lambda: nodes.membership(node).problem)
        nodes.run(0.5)
        own_redis.start()
        nodes.until_sent(2)
        assert "the broker was unavailable, and a later tick was already due" in reasons("latest")
        assert "the broker was unavailable, and it was not sent within its deadline" in reasons("late")
