"""Kombu's MongoDB transport. An exchange is one insert."""

from collections import defaultdict
from typing import Any

import pymongo
from pymongo.errors import BulkWriteError, OperationFailure, PyMongoError

from ...celery_compat.transports import MongoChannel, RecordedCommand
from .base import PublishResult, PublishStatus
from .connected import CALL_SECONDS, OPEN_SECONDS, PendingPublish
from .recorded import Answers, RecordedPublisher

#: The rest of a document is the queue's name and a few small fields.
_MAX_PAYLOAD_BYTES = 16 * 1024 * 1024 - 1024


class MongoPublisher(RecordedPublisher[MongoChannel]):
    """The transport has no option for a time limit, so each use of it is wrapped in pymongo's."""

    _client: Any = None

    def _open(self, connection: Any) -> MongoChannel:
        # Kombu also makes its indexes. This limit ends the attempt before it would be left behind.
        with pymongo.timeout(OPEN_SECONDS - CALL_SECONDS):
            return MongoChannel(connection.default_channel)

    def _use(self, opened: Any) -> None:
        super()._use(opened)
        self._client = self._channel.routing.database.client

    def _abandon(self, connection: Any) -> None:
        client, self._client = self._client, None
        with pymongo.timeout(CALL_SECONDS):
            super()._abandon(connection)
        if client is not None:  # Kombu leaves it open. Closing waits for the server, which may be down.
            self._runtime.spawn("broker", client.close)

    def _probe(self) -> None:
        # It matches nothing, and still needs a primary and the URL's write concern.
        with pymongo.timeout(CALL_SECONDS):
            self._channel.routing.update_one({"_id": "mongobeat.probe"}, {"$set": {"probe": True}})

    def _call(self, method: Any, argument: Any) -> list[RecordedCommand]:
        with pymongo.timeout(CALL_SECONDS):
            calls = super()._call(method, argument)
        # MongoDB would refuse the whole insert. The payload is JSON in ASCII, so its length is its size.
        if any(len(call.args[0]["payload"]) > _MAX_PAYLOAD_BYTES for call in calls):
            raise ValueError("the message is larger than the 16 MiB of a MongoDB document")
        return calls

    def _blame(self, error: Exception) -> PublishStatus | None:
        return None if isinstance(error, PyMongoError | OSError) else PublishStatus.REJECTED

    def _make(self, calls: list[tuple[PendingPublish | None, RecordedCommand]], until: float) -> None:
        inserts: dict[Any, list[tuple[PendingPublish, Any]]] = defaultdict(list)
        for pending, call in calls:
            assert pending is not None
            inserts[call.target].append((pending, call.args[0]))
        with Answers(calls) as answers:
            for collection, entries in inserts.items():
                publishes = [pending for pending, _ in entries]
                answers.expect(publishes)
                refusals = self._insert(collection, [document for _, document in entries])
                for index, pending in enumerate(publishes):
                    answers.add(pending, refusals.get(index))

    def _insert(self, collection: Any, documents: list[Any]) -> dict[int, PublishResult]:
        """Return the refusals, by index."""
        try:
            with pymongo.timeout(CALL_SECONDS):
                collection.insert_many(documents, ordered=False)
        except BulkWriteError as error:
            if error.details["writeConcernErrors"]:
                raise OperationFailure(error.details["writeConcernErrors"][0]["errmsg"]) from error
            failures = {
                each["index"]: OperationFailure(each["errmsg"]) for each in error.details["writeErrors"]
            }
            return {
                index: PublishResult(PublishStatus.REFUSED, self._reason(each))
                for index, each in failures.items()
            }
        return {}
