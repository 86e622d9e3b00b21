"""What a viewer may not see. Every answer passes through here on its way out, whichever route made it.

An exception's message often quotes the arguments, in forms that no search could find, and those of a declared
job are not even known here. So a viewer gets the exception's class, and neither its message nor its
traceback. Whatever quotes an exception puts a colon before its message, so a text that may quote one ends at
its first colon.
"""

import re
from collections.abc import Callable
from typing import Any

from flask import Response, current_app, g

from .callers import ADMIN
from .inputs import Json

_ASK = "An admin can see the details."
_STRING = r"""(?:'(?:\\.|[^'\\])*(?:'|$)|"(?:\\.|[^"\\])*(?:"|$))"""
_QUOTED = re.compile(rf"(?<!\w){_STRING}")
_ABOUT_A_JOB = re.compile(rf"job {_STRING}: ")
_IN_A_STEP = re.compile(r"step [^\s:]+: ")
_COLON = re.compile(r": (?!celery (?:-A \S+ )?mongobeat )")  # A command to run is no exception's message.


def filter_for_viewers(response: Response) -> Response:
    """A 4xx answer only says what is wrong with the request."""
    if "caller" in g and not g.caller.has(ADMIN) and response.is_json and response.status_code // 100 != 4:
        response.set_data(current_app.json.dumps(_filtered(response.json)))
        response.headers.remove("ETag")  # It is the job's version.
    return response


def _filtered(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_filtered, value))
    if not isinstance(value, dict):
        return value
    rules = _RULES | (_JOB_RULES if "source" in value else {})
    return {
        key: rules[key](each, value) if each and key in rules else _filtered(each)
        for key, each in value.items()
    }


def _class_of(error: str) -> str:
    step = match[0] if (match := _IN_A_STEP.match(error)) else ""
    return step + error.removeprefix(step).partition(": ")[0]


def _without_cause(text: str) -> str:
    subject = match[0] if (match := _ABOUT_A_JOB.match(text)) else ""
    start, *cause = _COLON.split(text.removeprefix(subject), maxsplit=1)
    return f"{subject}{start}. {_ASK}" if cause else text


def _unquoted(text: str, job_name: str | None) -> str:
    """A reason may name a lease, and a task often makes that name from its arguments."""
    return _QUOTED.sub(lambda match: match[0] if match[0][1:-1] == job_name else "'…'", text)


def _reason(text: str, holder: Json) -> str:
    """That of a run or of a tick. That of a pause or of a change is what an operator typed."""
    is_of_a_run = holder.get("tick") or holder.get("worker")
    return _unquoted(_without_cause(text), holder.get("job")) if is_of_a_run else text


def _skip_reason(text: str, job: Json) -> str:
    outcome, _, reason = text.partition(": ")
    return f"{outcome}: {_unquoted(_without_cause(reason), job['name'])}"


def _fault(error: str) -> str:
    field = re.match(rf"(?:{_ABOUT_A_JOB.pattern})?(\w+): ", error)
    return f"its {field[1]} is at fault" if field else "its definition or its row is at fault"


def _last_error(error: str, job: Json) -> str:
    is_fault = job.get("error") or job["state"] == "invalid" or error.startswith("job ")
    return _fault(error) if is_fault else _class_of(error)


def _hint(hint: str, job: Json) -> str:
    start, *cause = _COLON.split(hint, maxsplit=1)
    if cause and job["trouble"] in ("invalid", "failing") and (error := job["lastError"]):
        return f"{start.partition('. ')[0]}: {_last_error(error, job)}. {_ASK}"
    return _unquoted(_without_cause(hint), job["name"])


#: By key, wherever in an answer it stands. A rule takes the value, and the object that holds it.
_Rules = dict[str, Callable[[Any, Json], object]]
_RULES: _Rules = {
    **dict.fromkeys(("args", "kwargs", "options", "arguments", "traceback"), lambda value, holder: None),
    **dict.fromkeys(("warnings", "problems"), lambda texts, holder: list(map(_without_cause, texts))),
    "error": lambda error, holder: _class_of(error),
    "reason": _reason,
    # Their keys are users' words and outcomes, so an "error" among them is no exception.
    **dict.fromkeys(("labels", "steps"), lambda value, holder: value),
}
_JOB_RULES: _Rules = {
    "error": lambda error, job: _fault(error),
    "lastError": _last_error,
    "lastSkipReason": _skip_reason,
    "troubleHint": _hint,
    "version": lambda version, job: None,  # A digest of the arguments would confirm a guess at them.
    "warnings": lambda texts, job: texts,  # They are about its schedule.
}
