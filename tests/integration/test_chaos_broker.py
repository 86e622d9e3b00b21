"""The chaos run reads what became of each message from the log of a real Redis."""

import io

import redis
from kombu import Connection

from chaos.broker import Broker, read_commands


def test_log_tells_a_message_lost_on_its_way_from_one_that_a_worker_took():
    with Broker() as broker:
        with Connection(broker.url) as connection, redis.Redis.from_url(broker.url) as client:
            queue = connection.SimpleQueue("celery")
            for second in range(5):
                tick = f"1970-01-01T00:00:0{second}.000Z"
                queue.put("", headers={"mongobeat_job": "job", "mongobeat_tick": tick, "retries": 0})
            queue.get(timeout=30).ack()
            client.brpop(["celery"])  # As by a worker that dies with the reply.
            queue.get(timeout=30).requeue()
            queue.get(timeout=30).ack()
            queue.get(timeout=30)
            before = broker.messages()
        broker.kill()
        broker.start()
        after = broker.messages()
    assert sorted(m.place for m in before) == ["acknowledged", "acknowledged", "filed", "popped", "queued"]
    assert [m.tick for m in before if m.place == "popped"] == [1000]
    assert [m.tick for m in after if m.place == "popped"] == [1000]


def test_command_that_is_still_being_written_is_left_out():
    command = b"*2\r\n$4\r\nRPOP\r\n$6\r\ncelery\r\n"
    for length in range(len(command)):
        assert list(read_commands(io.BytesIO(command + command[:length]))) == [[b"RPOP", b"celery"]]
