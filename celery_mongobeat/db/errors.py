"""Tells an outage of MongoDB from a refusal, and words both."""

from pymongo.errors import BulkWriteError, OperationFailure, PyMongoError

from ..errors import StoreUnavailable
from ..runtime import Runtime
from ..text import bounded, printable

#: In place of a reason: the write met a document with its `_id`.
DUPLICATE = "duplicate key"

_DUPLICATE_KEY = 11000
#: Errors that belong to one document, and that leave it certainly unwritten: BadValue, FailedToParse,
#: TypeMismatch, Overflow, PathNotViable, ConflictingUpdateOperators, DocumentValidationFailure,
#: CannotIndexParallelArrays, ConversionFailure, and documents that are too large.
_DOCUMENT_ERRORS = {2, 9, 14, 15, 28, 40, 121, 171, 241, 10334, 17419}
#: An operator in a pipeline reports a value of the wrong type with a code of its own, from these on.
_PIPELINE_ERRORS = (range(15_000, 41_000), range(1_000_000, 100_000_000))
#: Errors that no wait will cure, and what each says of the installation.
_LASTING_ERRORS = {
    **dict.fromkeys((13, 8000), "MongoDB's user lacks a privilege that mongobeat needs"),
    18: "MongoDB refuses the user or the password",
    # CommandNotFound, CommandNotSupported, InvalidPipelineOperator, NotImplemented, DocumentDB's
    # "Feature not supported", and an unknown pipeline stage.
    **dict.fromkeys((59, 115, 168, 238, 303, 40324), "This server lacks something that mongobeat needs"),
}


class StoreRefuses(StoreUnavailable):
    """MongoDB answers, and lacks a feature or denies a privilege. That is no outage."""


class KnownRefusals:
    """Lets a process log each refusal once, however often it asks again."""

    _MAX_KNOWN = 1000
    _FORGOTTEN_AFTER_SECONDS = 600  # Longer than a message is put off for.

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._last_met: dict[str, float] = {}

    def is_news(self, error: BaseException) -> bool:
        """False for a refusal that was met a short while ago. Any other error is always news."""
        if not isinstance(error, StoreRefuses):
            return True
        now, last = self._runtime.uptime(), self._last_met.get(str(error))
        if last is None and len(self._last_met) >= self._MAX_KNOWN:
            self._last_met.clear()
        self._last_met[str(error)] = now
        return last is None or now - last > self._FORGOTTEN_AFTER_SECONDS


def refused_writes(error: BulkWriteError) -> dict[int, str]:
    """Why MongoDB refused each failed write of an unordered bulk.

    Raises the error again if it leaves any write in doubt, or is the server's and not a document's.
    """
    failures = error.details["writeErrors"]
    if error.details["writeConcernErrors"] or not all(is_the_documents(each["code"]) for each in failures):
        raise error
    return {
        each["index"]: DUPLICATE if each["code"] == _DUPLICATE_KEY else _shown(each["errmsg"])
        for each in failures
    }


def is_the_documents(code: int | None) -> bool:
    if code is None or code in _LASTING_ERRORS:
        return False
    return (
        code == _DUPLICATE_KEY or code in _DOCUMENT_ERRORS or any(code in each for each in _PIPELINE_ERRORS)
    )


def translated(error: PyMongoError) -> StoreUnavailable:
    code, text = error.code if isinstance(error, OperationFailure) else None, str(error)
    if isinstance(error, BulkWriteError):
        failures = error.details["writeConcernErrors"] + error.details["writeErrors"]
        causes = ((each["code"], each["errmsg"]) for each in failures if each["code"] != _DUPLICATE_KEY)
        code, text = next(causes, (None, "a write failed"))
    if code in _LASTING_ERRORS:
        return StoreRefuses(f"{_LASTING_ERRORS[code]}: {_shown(text)}")
    if is_the_documents(code):
        return StoreRefuses(f"MongoDB refused a request: {_shown(text)}")
    return StoreUnavailable(f"MongoDB is unavailable: {_shown(text)}")


def _shown(text: str) -> str:
    """The message without the driver's dump of the topology, or of documents, which hold arguments."""
    for tail in (" (configured timeouts", ", Timeout:", ", full error:", ", Topology Description"):
        text = text.partition(tail)[0]
    if "to execute command { " in text:  # Of the command, keep its name and its collection.
        text = text.partition(",")[0].partition(" }")[0] + " }"
    return printable(bounded(text))
