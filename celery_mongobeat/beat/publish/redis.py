"""Redis, alone or behind Sentinel. An exchange is one pipeline."""

from collections import defaultdict
from contextlib import suppress
from typing import Any

from redis import exceptions
from redis.backoff import NoBackoff
from redis.retry import Retry

from ... import timing
from ...celery_compat.transports import RecordedCommand, RedisChannel
from ...ticks.receipts import Receipts, receipt
from . import redis_sessions
from .base import PublishResult, PublishStatus
from .connected import CALL_SECONDS, NOT_TRIED, SESSION_CLOSED, PendingPublish
from .recorded import Answers, RecordedPublisher

#: Kombu writes keys with such names too, so an ACL made for Celery allows them.
_OWN_KEYS = "_kombu.binding.mongobeat."
#: Never created.
_PROBE_KEY = f"{_OWN_KEYS}probe"
_TIME_LIMITS = {"socket_timeout": CALL_SECONDS, "socket_connect_timeout": CALL_SECONDS}


class RedisPublisher(RecordedPublisher[RedisChannel]):
    _keeps_sessions = True

    def _transport_options(self) -> dict[str, Any]:
        # The probe takes the place of redis-py's health check, which would add a round trip.
        return {**_TIME_LIMITS, "retry_on_timeout": False, "health_check_interval": 0}

    def _open(self, connection: Any) -> RedisChannel:
        channel = RedisChannel(connection.default_channel)
        channel.client.set_retry(Retry(NoBackoff(), 0))  # Redis may have run a pipeline that got no answer.
        channel.client.ping()  # Connects, which would otherwise count as part of a round trip.
        return channel

    def _probe(self) -> None:
        pipeline, session = self._channel.client.pipeline(transaction=False), self.session
        if session is not None:
            redis_sessions.ask_if_open(pipeline, self._key("session", session))
        replies, error = self._execute(pipeline)
        if error:
            raise error
        if session is not None and replies != [1]:
            self._lose_session(session)
            if replies == [0]:
                self._notice_rollback(session)

    def _notice_rollback(self, session: str) -> None:
        """A snapshot or a replica that lacks the session's state or receipts may lack messages too."""
        length = self._channel.plain_client.llen(self._key("session", session))
        self.rollbacks += length <= self._sessions.receipts_of(session)

    def _open_session(self, session: str) -> bool:
        try:
            redis_sessions.open_session(self._channel.plain_client, self._key("session", session))
        except exceptions.ResponseError:
            self._probe()  # Raises if Redis refuses everything.
            return False
        return True

    def _end_session(self, session: str, *, keep_receipts: bool) -> None:
        if not keep_receipts:
            with suppress(exceptions.ResponseError):
                self._channel.plain_client.delete(self._key("session", session))

    def _close_session(self, session: str) -> Receipts:
        try:
            return redis_sessions.close_session(self._channel.plain_client, self._key("session", session))
        except exceptions.ResponseError:
            self._probe()
            return Receipts()

    def _put_marker(self, name: str, life_ms: int) -> bool:
        try:
            return bool(self._channel.plain_client.set(self._key("marker", name), "", px=life_ms))
        except exceptions.NoPermissionError:
            return False

    def _has_marker(self, name: str) -> bool | None:
        try:
            return bool(self._channel.plain_client.exists(self._key("marker", name)))
        except exceptions.NoPermissionError:
            return None

    def _depth(self, queue: str) -> int | None:
        try:
            return self._channel.depth(queue)
        except exceptions.ResponseError:
            return None

    def _key(self, kind: str, name: str) -> str:
        return f"{self._channel.key_prefix}{_OWN_KEYS}{kind}.{name}"

    def _blame(self, error: Exception) -> PublishStatus | None:
        if isinstance(error, exceptions.ResponseError):
            self._probe()  # Raises if Redis refuses everything.
            return PublishStatus.REFUSED
        return None if isinstance(error, exceptions.RedisError | OSError) else PublishStatus.REJECTED

    def _make(self, calls: list[tuple[PendingPublish | None, RecordedCommand]], until: float) -> None:
        pipeline = self._channel.client.pipeline(transaction=False)
        # Renewing a queue's expiry says nothing about the message that it follows.
        calls = [(None if call.method == "pexpire" else pending, call) for pending, call in calls]
        # All messages for a queue go in one LPUSH, which Redis applies or refuses as a whole.
        pushes: dict[str, list[tuple[PendingPublish, str]]] = defaultdict(list)
        others: list[tuple[PendingPublish | None, RecordedCommand]] = []
        in_sessions: dict[PendingPublish, list[RecordedCommand]] = defaultdict(list)
        for pending, call in calls:
            if pending is not None and pending.message.session:
                in_sessions[pending].append(call)
            elif pending is not None and call.method == "lpush":
                pushes[call.args[0]].append((pending, call.args[1]))
            else:
                others.append((pending, call))
        # For each command, the messages that it carries: each as often as it has queues there.
        carried = self._add_scripts(pipeline, in_sessions)
        scripts = len(carried)
        for key, entries in pushes.items():
            pipeline.lpush(key, *(payload for _, payload in entries))
            carried.append([pending for pending, _ in entries])
        for pending, call in others:
            getattr(pipeline, call.method)(*call.args, **call.kwargs)
            carried.append([] if pending is None else [pending])

        with Answers(calls) as answers:
            answers.expect(pending for publishes in carried for pending in publishes)
            try:
                replies, refusal_of_all = self._execute(pipeline)
            except exceptions.RedisError as error:
                # Redis-py empties a pipeline whatever happens, once it has a connection to write it to.
                if not len(pipeline):
                    raise
                replies, refusal_of_all = [error] * len(carried), error
            for index, (publishes, reply) in enumerate(zip(carried, replies, strict=True)):
                refusal = None
                if isinstance(reply, Exception):
                    refusal = (
                        NOT_TRIED
                        if refusal_of_all
                        else PublishResult(PublishStatus.REFUSED, self._reason(reply))
                    )
                elif index < scripts and reply == redis_sessions.PUBLISHED:
                    self._sessions.count_receipt(publishes[0].message.session or "")
                elif index < scripts and reply == redis_sessions.CLOSED:
                    refusal = SESSION_CLOSED
                    self._lose_session(publishes[0].message.session)
                elif index < scripts and reply == redis_sessions.PARTLY:
                    refusal = PublishResult(PublishStatus.UNANSWERED, "Redis refused some of its queues")
                for pending in publishes:
                    answers.add(pending, refusal)
        if refusal_of_all:
            raise refusal_of_all

    def _add_scripts(
        self, pipeline: Any, calls: dict[PendingPublish, list[RecordedCommand]]
    ) -> list[list[PendingPublish]]:
        """One script for the messages that go to the same queues. All get a message, or none does."""
        groups: dict[tuple[str, tuple[tuple[str, str], ...]], list[PendingPublish]] = defaultdict(list)
        for pending, own in calls.items():
            targets = tuple([(call.method, call.args[0]) for call in own])
            groups[pending.message.session or "", targets].append(pending)
        prefix, carried = self._channel.key_prefix, []
        for (session, targets), members in groups.items():
            queues = [prefix + name for method, name in targets if method == "lpush"]
            topics = [prefix + name for method, name in targets if method != "lpush"]
            for start in range(0, len(members), redis_sessions.MAX_MESSAGES):
                part = members[start : start + redis_sessions.MAX_MESSAGES]
                text, payloads = receipt(p.message.entry for p in part), [calls[p][0].args[1] for p in part]
                redis_sessions.publish(
                    pipeline, self._key("session", session), text, queues, topics, payloads
                )
                carried.append(part * len(targets))
        return carried

    def _execute(self, pipeline: Any) -> tuple[list[object], Exception | None]:
        """Return the replies to a pipeline, and the error with which Redis refuses every write, if it does.

        A replica, a full Redis and one that cannot save all answer PING. They refuse this SET, which
        changes nothing on a healthy one.
        """
        pipeline.set(_PROBE_KEY, "", xx=True)
        *replies, probe = pipeline.execute(raise_on_error=False)
        # An ACL may forbid the probe, and still allow the queues.
        refused = isinstance(probe, Exception) and not isinstance(probe, exceptions.NoPermissionError)
        return replies, probe if refused else None


class SentinelPublisher(RedisPublisher):
    _ask_sentinels_at = 0.0

    def _transport_options(self) -> dict[str, Any]:
        # With `sentinel_kwargs`, the connections to the sentinels inherit no time limit from the others.
        own = self._app.conf.broker_transport_options.get("sentinel_kwargs") or {}
        sentinel_kwargs = {**own, **_TIME_LIMITS, "retry": Retry(NoBackoff(), 0)}
        return {**super()._transport_options(), "sentinel_kwargs": sentinel_kwargs}

    def _new_connection(self, **options: Any) -> Any:
        # The URLs are not alternatives: they list the sentinels, and kombu asks them all.
        return self._app.connection_for_write(**options)

    def _use(self, opened: Any) -> None:
        super()._use(opened)
        self._ask_sentinels_at = 0.0

    def _probe(self) -> None:
        # A deposed master takes writes until a sentinel tells it, and then throws them away.
        if self._runtime.uptime() >= self._ask_sentinels_at:
            try:
                self._channel.follow_master()
            except exceptions.RedisError:
                # The master may be well without its sentinels, and waiting for them would delay each tick.
                self._ask_sentinels_at = self._runtime.uptime() + timing.SILENCE_MS / 1000
        super()._probe()
