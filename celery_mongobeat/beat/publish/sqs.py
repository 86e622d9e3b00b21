"""Amazon SQS. It takes ten messages in a call, so an exchange is several calls at once."""

from collections import deque
from functools import partial
from typing import Any

from botocore.exceptions import BotoCoreError, ClientError, ParamValidationError

from ...celery_compat.transports import RecordedCommand, SqsChannel
from .base import PublishResult, PublishStatus
from .connected import ACCEPTED, CALL_SECONDS, NOT_TRIED, UNANSWERED, PendingPublish
from .recorded import Answers, RecordedPublisher

_MAX_ENTRIES = 10
#: The least that SQS and its imitations take in one call. A larger message has a call to itself.
_MAX_CALL_BYTES = 256 * 1024
#: The size of boto's connection pool.
_MAX_CALLS_AT_ONCE = 10
#: SQS has refused the caller, and not the message.
_CALLER_ERRORS = (
    "ExpiredToken",
    "IncompleteSignature",
    "InvalidAccessKeyId",
    "InvalidClientTokenId",
    "InvalidSecurity",
    "InvalidSignature",
    "MissingAuthenticationToken",
    "RequestExpired",
    "RequestThrottled",
    "SignatureDoesNotMatch",
    "Throttling",
    "UnrecognizedClient",
)

_Entries = list[tuple[PendingPublish, RecordedCommand]]


class SqsPublisher(RecordedPublisher[SqsChannel]):
    def _transport_options(self) -> dict[str, Any]:
        own = self._app.conf.broker_transport_options.get("client-config") or {}
        # boto would repeat a send that got no answer, and that SQS may have.
        limits = {"connect_timeout": CALL_SECONDS, "read_timeout": CALL_SECONDS}
        return {"client-config": {**own, **limits, "retries": {"total_max_attempts": 1}}}

    def _open(self, connection: Any) -> SqsChannel:
        return SqsChannel(connection.default_channel)

    def _probe(self) -> None:
        """SQS has no write that leaves nothing behind. A read proves the endpoint and the credentials."""
        try:
            self._channel.ask()
        except ClientError as error:
            if self._blame(error) is None:  # Otherwise it is about the one queue that was asked for.
                raise

    def _blame(self, error: Exception) -> PublishStatus | None:
        if isinstance(error, ClientError):
            code = error.response.get("Error", {}).get("Code") or ""
            if _status(error) >= 500 or code.startswith(_CALLER_ERRORS):
                return None
            is_invalid = code.endswith(("InvalidParameterValue", "BatchRequestTooLong"))
            return PublishStatus.REJECTED if is_invalid else PublishStatus.REFUSED
        if isinstance(error, BotoCoreError | OSError) and not isinstance(error, ParamValidationError):
            return None
        return PublishStatus.REJECTED

    def _record(
        self, pending: PendingPublish, calls: list[tuple[PendingPublish | None, RecordedCommand]]
    ) -> PublishResult | None:
        if self._channel.broadcasts(pending.message):  # Kombu publishes it here and now, through SNS.
            pending.result = UNANSWERED
        return super()._record(pending, calls)

    def _without_calls(self, pending: PendingPublish) -> PublishResult:
        return ACCEPTED if self._channel.broadcasts(pending.message) else super()._without_calls(pending)

    def _make(self, calls: list[tuple[PendingPublish | None, RecordedCommand]], until: float) -> None:
        waiting = deque(_in_tens(calls))
        with Answers(calls) as answers:
            while waiting:
                waiting.extendleft(reversed(self._send_at_once(_next_calls(waiting), answers)))
                if self._runtime.uptime() >= until:
                    break

    def _send_at_once(self, batches: list[_Entries], answers: Answers) -> list[_Entries]:
        """Return the entries that need another call."""
        answers.expect(pending for entries in batches for pending, _ in entries)
        futures = [self._runtime.submit("broker", partial(_send, entries)) for entries in batches]
        again: list[_Entries] = []
        outage: Exception | None = None
        for entries, future in zip(batches, futures, strict=True):
            refusals: dict[int, PublishResult] = {}
            try:
                for each in future.result().get("Failed", ()):
                    status = PublishStatus.REJECTED if each["SenderFault"] else PublishStatus.REFUSED
                    failure = ClientError({"Error": each}, "SendMessageBatch")
                    refusals[int(each["Id"])] = PublishResult(status, self._reason(failure))
            except Exception as error:
                blame, refusal = self._blame(error), NOT_TRIED
                if blame is None:
                    outage = error
                    if not isinstance(error, ClientError) or _status(error) >= 500:
                        continue  # SQS may have them.
                elif (
                    blame is PublishStatus.REJECTED and len(entries) > 1
                ):  # One of them has spoiled the call.
                    again += [[entry] for entry in entries]
                else:
                    refusal = PublishResult(blame, self._reason(error))
                    self._channel.forget_queue(entries[0][1].kwargs["QueueUrl"])
                refusals = dict.fromkeys(range(len(entries)), refusal)
            for index, (pending, _) in enumerate(entries):
                answers.add(pending, refusals.get(index))
        if outage is not None:
            raise outage
        return again


def _in_tens(calls: list[tuple[PendingPublish | None, RecordedCommand]]) -> list[_Entries]:
    batches: list[_Entries] = []
    latest: dict[str, _Entries] = {}
    for pending, call in calls:
        assert pending is not None
        entries = latest.get(call.kwargs["QueueUrl"], [])
        size_bytes = sum(len(each.kwargs["MessageBody"]) for _, each in [*entries, (pending, call)])
        if not 0 < len(entries) < _MAX_ENTRIES or size_bytes > _MAX_CALL_BYTES:
            batches.append(entries := [])
            latest[call.kwargs["QueueUrl"]] = entries
        entries.append((pending, call))
    return batches


def _next_calls(waiting: deque[_Entries]) -> list[_Entries]:
    """Take the calls to make at once. A FIFO queue gets one at a time, to keep its order."""
    taken: list[_Entries] = []
    passed: list[_Entries] = []
    busy: set[str] = set()
    while waiting and len(taken) < _MAX_CALLS_AT_ONCE:
        entries = waiting.popleft()
        url = entries[0][1].kwargs["QueueUrl"]
        (passed if url in busy else taken).append(entries)
        if url.endswith(".fifo"):
            busy.add(url)
    waiting.extendleft(reversed(passed))
    return taken


def _send(entries: _Entries) -> Any:
    first = entries[0][1]
    messages = [
        {"Id": str(index), **{key: value for key, value in call.kwargs.items() if key != "QueueUrl"}}
        for index, (_, call) in enumerate(entries)
    ]
    return first.target.send_message_batch(QueueUrl=first.kwargs["QueueUrl"], Entries=messages)


def _status(error: Any) -> int:
    return int(error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0))
