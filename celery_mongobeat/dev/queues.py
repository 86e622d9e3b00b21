"""Has a worker take every queue that holds a task, whichever job, route or task chose that queue."""

import threading
import time
from contextlib import suppress
from typing import Any

from pymongo import MongoClient
from pymongo.errors import PyMongoError

_POLL_SECONDS = 0.5
#: Among the documents of kombu's MongoDB transport. Events and replies to `celery inspect` are no tasks.
_HAS_A_TASK = {"payload": {"$regex": '"(task|mongobeat_job)": "'}}


def take_every_queue(consumer: Any, url: str) -> None:
    threading.Thread(target=_watch_queues, args=(consumer, url), name="queues", daemon=True).start()


def _watch_queues(consumer: Any, url: str) -> None:
    messages = MongoClient[dict[str, Any]](url).get_default_database().messages
    taken = set(consumer.app.amqp.queues.consume_from)
    while True:
        with suppress(PyMongoError):  # The worker reports an outage of its broker itself.
            for queue in messages.distinct("queue", {"queue": {"$nin": list(taken)}, **_HAS_A_TASK}):
                taken.add(queue)
                # On the consumer's own thread, which alone may use its channel.
                consumer.call_soon(consumer.add_task_queue, queue)
        time.sleep(_POLL_SECONDS)
