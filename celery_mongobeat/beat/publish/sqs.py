"""Amazon SQS. It takes ten messages in a call, so an exchange is several calls at once."""

from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from botocore.exceptions import (
    BotoCoreError,
    ClientError,
    ConnectTimeoutError,
    EndpointConnectionError,
    ParamValidationError,
)

from ...celery_compat.publishing import Message
from ...celery_compat.transports import RecordedCommand, SqsChannel
from ...runtime import Runtime
from .base import PublishResult, PublishStatus
from .connected import ACCEPTED, CALL_SECONDS, NOT_TRIED, UNANSWERED, PendingPublish
from .delivery import Delivery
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
_INVALID_MESSAGE = ("InvalidParameterValue", "BatchRequestTooLong")
_DEDUPLICATION_ID = "MessageDeduplicationId"
_REST_SECONDS = 30.0

_Entries = list[tuple[PendingPublish, RecordedCommand]]


class SqsPublisher(RecordedPublisher[SqsChannel]):
    delivery = Delivery.EXACTLY_ONE_ON_FIFO
    messages_at_once = _MAX_ENTRIES * _MAX_CALLS_AT_ONCE

    def __init__(self, app: Any, runtime: Runtime) -> None:
        super().__init__(app, runtime)
        self._asked = 0  # Counts through the predefined queues, and stays at one that answers.
        #: By URL, the queues whose last call got no answer: until when they get none, and why.
        self._resting: dict[str, tuple[float, str]] = {}

    def _transport_options(self) -> dict[str, Any]:
        own = self._app.conf.broker_transport_options.get("client-config") or {}
        # boto would repeat a send that got no answer, and that SQS may have.
        limits = {"connect_timeout": CALL_SECONDS, "read_timeout": CALL_SECONDS}
        return {"client-config": {**own, **limits, "retries": {"total_max_attempts": 1}}}

    def _open(self, connection: Any) -> SqsChannel:
        return SqsChannel(connection.default_channel)

    def _probe(self) -> None:
        """SQS has no write that leaves nothing behind. A read proves the endpoint and the credentials.

        Of predefined queues, one that answers will do.
        """
        queues: list[str | None] = [*self._channel.predefined_queues] or [None]
        until = self._runtime.uptime() + CALL_SECONDS / 2
        for others_left in reversed(range(len(queues))):
            try:
                return self._channel.ask(queues[self._asked % len(queues)])
            except Exception as error:
                if isinstance(error, ClientError) and not _is_outage(error):
                    return None  # It is about the one queue that was asked for.
                self._asked += 1
                if not others_left or self._runtime.uptime() > until:
                    raise

    def _blame(self, error: Exception) -> PublishStatus | None:
        if _is_outage(error):
            return PublishStatus.REFUSED if self._serves_other_queues() else None
        if isinstance(error, ClientError) and not _code(error).endswith(_INVALID_MESSAGE):
            return PublishStatus.REFUSED
        return PublishStatus.REJECTED

    def _serves_other_queues(self) -> bool:
        """After a failure that would be SQS's own, if all queues shared their credentials and region."""
        if len(self._channel.predefined_queues) < 2:
            return False
        try:
            self._probe()
        except Exception:
            return False
        return True

    def scopes(self, messages: Sequence[Message]) -> list[str] | None:
        tasks = [message for message in messages if message.is_task]
        if not all(message.exchange or message.routing_key.endswith(".fifo") for message in tasks):
            return None
        with self._turn(), suppress(Exception):  # The publish meets the same error, and judges it.
            if self._connection is not None and self.problem is None:
                scopes = list(map(self._scope, tasks))
                return scopes if all(scopes) else None
        return None

    def _scope(self, message: Message) -> str:
        """Empty unless all of the message's queues are FIFO queues."""
        for entity in self._undeclared(message):
            if self._declare(entity, []):
                return ""
        if self._channel.broadcasts(message):
            return ""
        sends = [call.kwargs for call in self._channel.publish(_deduplicated(message))]
        if not sends or not all(_DEDUPLICATION_ID in each for each in sends):
            return ""
        return repr(
            sorted((each["QueueUrl"], each["MessageGroupId"], each[_DEDUPLICATION_ID]) for each in sends)
        )

    def _record(
        self, pending: PendingPublish, calls: list[tuple[PendingPublish | None, RecordedCommand]]
    ) -> PublishResult | None:
        if not self._channel.broadcasts(pending.message):
            if pending.message.exchange or pending.message.routing_key.endswith(".fifo"):
                pending.message = _deduplicated(pending.message)
            return super()._record(pending, calls)
        pending.result = UNANSWERED  # Kombu publishes it here and now, through SNS.
        try:
            self._channel.publish(pending.message)
        except Exception as error:
            refusal = self._refusal(error)
            return refusal._replace(status=PublishStatus.UNANSWERED) if _may_have_arrived(error) else refusal
        return ACCEPTED

    def _make(self, calls: list[tuple[PendingPublish | None, RecordedCommand]], until: float) -> None:
        waiting = deque(_in_tens(calls))
        with Answers(calls) as answers:
            while waiting:
                batches = [
                    each for each in _next_calls(waiting) if not self._refuse_if_resting(each, answers)
                ]
                waiting.extendleft(reversed(self._send_at_once(batches, answers)))
                if self._runtime.uptime() >= until:
                    break

    def _refuse_if_resting(self, entries: _Entries, answers: Answers) -> bool:
        until, reason = self._resting.get(_url(entries), (0.0, ""))
        if self._runtime.uptime() >= until:
            return False
        answers.expect(pending for pending, _ in entries)
        for pending, _ in entries:
            answers.add(pending, PublishResult(PublishStatus.REFUSED, reason))
        return True

    def _send_at_once(self, batches: list[_Entries], answers: Answers) -> list[_Entries]:
        """Return the entries that need another call."""
        answers.expect(pending for entries in batches for pending, _ in entries)
        futures = [self._runtime.submit("broker", partial(_send, entries)) for entries in batches]
        again: list[_Entries] = []
        outage: Exception | None = None
        for entries, future in zip(batches, futures, strict=True):
            try:
                refusals = dict(map(self._refusal_of_entry, future.result().get("Failed", ())))
                self._resting.pop(_url(entries), None)
            except Exception as error:
                blame = None if outage and _is_outage(error) else self._blame(error)
                refusal, reason = NOT_TRIED, self._reason(error)
                if _may_have_arrived(error):
                    refusal = PublishResult(PublishStatus.UNANSWERED, None if blame is None else reason)
                if blame is None:
                    outage = error
                elif _is_outage(error) and (_may_have_arrived(error) or not isinstance(error, ClientError)):
                    refusal = PublishResult(blame, reason) if refusal is NOT_TRIED else refusal
                    # Once may be chance. After that, waiting for this queue would hold up the others.
                    rest_seconds = _REST_SECONDS if _url(entries) in self._resting else 0
                    self._resting[_url(entries)] = self._runtime.uptime() + rest_seconds, reason
                elif blame is PublishStatus.REJECTED and len(entries) > 1:  # One has spoiled the call.
                    again += [[entry] for entry in entries]
                else:
                    refusal = PublishResult(blame, reason)
                    self._channel.forget_queue(_url(entries))
                refusals = dict.fromkeys(range(len(entries)), refusal)
            for index, (pending, _) in enumerate(entries):
                answers.add(pending, refusals.get(index))
        if outage is not None:
            raise outage
        return again

    def _refusal_of_entry(self, failed: dict[str, Any]) -> tuple[int, PublishResult]:
        # SQS calls throttling the sender's fault too.
        is_final = failed["SenderFault"] and "Throttl" not in failed.get("Code", "")
        reason = self._reason(ClientError({"Error": failed}, "SendMessageBatch"))
        status = PublishStatus.REJECTED if is_final else PublishStatus.REFUSED
        return int(failed["Id"]), PublishResult(status, reason)


def _deduplicated(message: Message) -> Message:
    """Kombu would give each try a random id. An id that the app has chosen stays."""
    run = message.is_task and message.headers.get("mongobeat_run")
    return replace(message, properties={_DEDUPLICATION_ID: run, **message.properties}) if run else message


def _is_outage(error: Exception) -> bool:
    if isinstance(error, ClientError):
        return _status(error) >= 500 or _code(error).startswith(_CALLER_ERRORS)
    return isinstance(error, BotoCoreError | OSError) and not isinstance(error, ParamValidationError)


def _may_have_arrived(error: Exception) -> bool:
    if isinstance(error, ClientError):
        return _status(error) >= 500
    return _is_outage(error) and not isinstance(error, EndpointConnectionError | ConnectTimeoutError)


def _url(entries: _Entries) -> str:
    return str(entries[0][1].kwargs["QueueUrl"])


def _code(error: Any) -> str:
    return str(error.response.get("Error", {}).get("Code") or "")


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
        url = _url(entries)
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
