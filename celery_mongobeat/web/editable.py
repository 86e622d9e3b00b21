"""Which jobs may be created, changed or removed over HTTP. Whoever can name a task can run code."""

from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase

from ..client.reports import JobInfo
from ..jobs.options import JOB_OPTIONS

#: Celery's own tasks that take the tasks to run as arguments.
_RUN_OTHER_TASKS = frozenset(
    f"celery.{name}" for name in ("chain", "chord", "chord_unlock", "chunks", "group", "map", "starmap")
)
#: As options or as headers: a worker builds its request from the headers, callbacks included.
_NAMING = frozenset(
    {
        *("task", "task_name", "task_type", "name", "shadow", "route_name", "router"),
        *("link", "link_error", "callbacks", "errbacks", "chain", "chord", "stamps", "stamped_headers"),
    }
)
#: Celery passes an option that it does not know on to kombu, where it can reshape the whole message.
#: So a request may set only those that are known to be harmless.
_HARMLESS = JOB_OPTIONS | {
    *("queue", "exchange", "routing_key", "priority", "delivery_mode", "serializer", "compression"),
    *("countdown", "eta", "expires", "time_limit", "soft_time_limit", "ignore_result", "retry"),
    *("task_id", "headers"),
}
#: They say which run a message is, or how to decode it.
_RESERVED_HEADERS = frozenset(
    {"id", "group", "args", "kwargs", "compression", "content_type", "content_encoding", "lang", "meth"}
)


class Editable:
    """Each `refusal_of` method returns why the answer is no, or None."""

    def __init__(self, patterns: Sequence[str]) -> None:
        self.patterns = patterns

    def refusal_of_all(self) -> str | None:
        if not self.patterns:
            return "editing is off: list the tasks that may be edited in mongobeat_editable_tasks"
        return None

    def refusal_of_task(self, task: str) -> str | None:
        if task in _RUN_OTHER_TASKS:
            return f"task {task!r} runs other tasks, so it cannot be edited here"
        if len(task) > 1000 or not any(fnmatchcase(task, pattern) for pattern in self.patterns):
            return f"task {task[:200]!r} is not listed in mongobeat_editable_tasks"
        return None

    def refusal_of_job(self, job: JobInfo) -> str | None:
        return self.refusal_of_call(job.task or "", job.options or {})

    def refusal_of_call(self, task: str, options: Mapping[str, object]) -> str | None:
        """For a job as it is stored. Code may have given it options that no request could."""
        return self.refusal_of_all() or self.refusal_of_task(task) or _naming(options)

    def locked_options(self, options: Mapping[str, object]) -> dict[str, object]:
        """Those of a stored job's options that no request could have set."""
        return {key: value for key, value in options.items() if self.refusal_of_options({key: value})}

    def refusal_of_options(self, options: Mapping[str, object]) -> str | None:
        if refusal := _naming(options):
            return refusal
        for key, value in options.items():
            if key not in _HARMLESS and value is not None:
                return f"the option {key[:100]!r} cannot be set here, as it might name another task"
        for key in _headers(options):
            if key.lower() in _RESERVED_HEADERS or key.lower().startswith("mongobeat"):
                return f"the header {key[:100]!r} belongs to Celery or mongobeat, so it cannot be set here"
        return None


def _naming(options: Mapping[str, object]) -> str | None:
    for key, value in options.items():
        if key == "headers" and any(header.lower() in _NAMING - {"name"} for header in _headers(options)):
            return "a header in the options names another task, which is not allowed here"
        if (key in _NAMING and value is not None) or _holds_signature(value):
            return f"the option {key[:100]!r} names another task, which is not allowed here"
    return None


def _headers(options: Mapping[str, object]) -> list[str]:
    headers = options.get("headers")
    return list(headers) if isinstance(headers, Mapping) else []


def _holds_signature(value: object) -> bool:
    if isinstance(value, Mapping):
        return "task" in value or any(map(_holds_signature, value.values()))
    return isinstance(value, list) and any(map(_holds_signature, value))
