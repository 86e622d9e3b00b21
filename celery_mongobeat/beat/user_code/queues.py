"""Which queues a job's messages go to, found without calling any of the user's code."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from ...celery_compat.publishing import Message
from ...celery_compat.routing import fixed_queues, has_only_fixed_routes, queues_reached
from ...jobs.arguments import decode_call
from ...jobs.declared import Declared
from ...jobs.workflows import WORKFLOWS
from ...states import Source
from ...ticks.rows import Row
from .workflows import leading_step

_MAX_KEPT = 1000


class JobQueues:
    """The thread that makes messages calls `note`, and the loop's thread reads. Sets are replaced whole."""

    def __init__(self, app: Any, *, may_fan_out: bool) -> None:
        self._app, self._may_fan_out = app, may_fan_out
        self._by_task: dict[str, frozenset[str]] = {}
        self._routes_seen: set[tuple[str, str, str]] = set()

    def of(self, row: Row, declared: Mapping[str, Declared]) -> Collection[str]:
        """Where the app's own code picks the queue: all that the job's task has gone to from this node."""
        if row.definition is None:
            return ()
        if self._may_fan_out or not has_only_fixed_routes(self._app):
            return self._by_task.get(row.definition.task, ())
        own = declared.get(row.name) if row.source == Source.DECLARED else None
        try:
            task, call = row.definition.task, decode_call(row.arguments or "") if own is None else own.call
            if task in WORKFLOWS and (step := leading_step(self._app, task, call)):
                return fixed_queues(self._app, step["task"], step["options"])
            return fixed_queues(self._app, task, call.options)
        except (LookupError, TypeError, ValueError):  # The send fails too, and says why.
            return ()

    def note(self, task: str, messages: Sequence[Message]) -> None:
        for message in messages:
            route = (task, message.exchange, message.routing_key)
            if message.is_task and route not in self._routes_seen and len(self._routes_seen) < _MAX_KEPT:
                self._routes_seen.add(route)
                queues = queues_reached(self._app, message.exchange, message.routing_key, message.declare)
                self._by_task[task] = self._by_task.get(task, frozenset()).union(queues)

    def in_use(self) -> frozenset[str]:
        """All that this node has made a message for."""
        return frozenset().union(*list(self._by_task.values()))
