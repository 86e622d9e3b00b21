"""The broker as seen from outside: how many messages have come, which, and when."""

import base64
import json
import re
import threading
import time
from datetime import datetime
from typing import Any, NamedTuple, Self

import redis
from kombu import Connection

from benchmarks.workload import JOBS, PULSE, READY
from harness import drain


class Sent(NamedTuple):
    key: str
    task_id: str
    pid: int  # Of the process that published it.


class Pulse(NamedTuple):
    arrived: float
    tick: float | None  # Only mongobeat says which tick a message is for.
    pid: int


def _pid(headers: dict[str, Any]) -> int:
    return int(re.split(r"gen|@", headers["origin"])[1])


class RedisBroker:
    """Empty at first."""

    def __init__(self, url: str) -> None:
        self.url = url
        self._client = redis.Redis.from_url(url)
        self._client.flushall()

    def length(self, queue: str) -> int:
        return self._client.llen(queue)

    def version(self) -> str:
        return self._client.info("server")["redis_version"]

    def sent(self) -> list[Sent]:
        # In one read: taking 100,000 messages off one by one would last as long as sending them.
        messages = map(json.loads, self._client.lrange(JOBS, 0, -1))
        return [
            Sent(json.loads(base64.b64decode(m["body"]))[0][0], m["headers"]["id"], _pid(m["headers"]))
            for m in messages
        ]

    def close(self) -> None:
        self._client.close()


class RabbitBroker:
    """Empty at first."""

    def __init__(self, url: str) -> None:
        self.url = url
        self._connection = Connection(url)
        self._channel = self._connection.channel()
        for queue in (JOBS, READY):
            self._channel.queue_delete(queue)
            self._channel.queue_declare(queue, durable=True, auto_delete=False)

    def length(self, queue: str) -> int:
        return self._channel.queue_declare(queue, passive=True).message_count

    def version(self) -> str:
        return self._connection.connection.server_properties["version"]

    def sent(self) -> list[Sent]:
        return [Sent(m.body[0][0], m.headers["id"], _pid(m.headers)) for m in drain(self.url, JOBS)]

    def close(self) -> None:
        self._connection.release()


Broker = RedisBroker | RabbitBroker


class Pulses:
    """Notes in `seen` when each message of a queue reaches Redis, and takes it off. It never polls."""

    def __init__(self, url: str, queue: str = PULSE) -> None:
        self.seen: list[Pulse] = []
        self._queue = queue
        self._client = redis.Redis.from_url(url, socket_timeout=None)
        self._thread = threading.Thread(target=self._listen, daemon=True)

    def _listen(self) -> None:
        while message := self._client.brpop([self._queue])[1]:
            arrived = time.time()
            headers = json.loads(message)["headers"]
            tick = headers.get("mongobeat_tick")
            self.seen.append(Pulse(arrived, tick and datetime.fromisoformat(tick).timestamp(), _pid(headers)))

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._client.lpush(self._queue, "")
        self._thread.join()
        self._client.close()


def lateness(pulses: list[Pulse]) -> dict[float, float]:
    """Seconds by tick. A tick that was passed over is late until the message of a later one comes."""
    first = min(pulse.tick for pulse in pulses)
    ticks = [round(first + n, 3) for n in range(round(max(pulse.tick for pulse in pulses) - first) + 1)]
    return {tick: min(p.arrived for p in pulses if p.tick > tick - 0.5) - tick for tick in ticks}
