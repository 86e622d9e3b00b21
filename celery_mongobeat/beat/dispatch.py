"""One try to publish one tick: which of its messages go, and what the broker's answers mean. No I/O."""

import hashlib
from collections.abc import Sequence

from ..celery_compat.publishing import Message
from ..schedules import iso
from ..ticks import receipts
from ..ticks.rows import ClaimedSend
from ..ticks.sends import Repeat, Send, run_id
from ..timing import DEDUPLICATED_MS, SECOND_MS
from .publish import PublishResult, PublishStatus
from .user_code.messages import TickMessages

_MAX_EXPIRATION_DIGITS = 12
#: These differ from one try to the next: by node, by the time, or by trace.
_FLEETING_HEADERS = frozenset(
    ("origin", "eta", "expires", "headers", "baggage", "sentry-trace", "traceparent", "tracestate")
)


class Dispatch:
    """A tick is one message, unless the app's scheduler fans it out. Events may follow each."""

    def __init__(
        self, claimed: ClaimedSend, made: TickMessages, namespace: str, scopes: Sequence[str] | None, now: int
    ) -> None:
        """`scopes` has, for each task's message, where the broker drops a repeat of it. None if nowhere."""
        self.claimed, self.made, self._send = claimed, made, claimed.send
        self.session = receipts.session_of(claimed.claim)
        self._tasks = [message for message in made.messages if message.is_task]
        self._shape = _shape(self._tasks, scopes)
        self._key = receipts.entry_key(claimed.claim, run_id(namespace, claimed.row.name, self._send.id))
        earlier = self._send.repeat
        #: The broker could not say where these messages go, so nobody knows if it would drop the repeat.
        self.must_wait = earlier is not None and earlier.until is not None and scopes is None
        if (
            earlier is not None
            and not self.must_wait
            and not (earlier.shape == self._shape and earlier.is_open(now))
        ):
            earlier, self._send = None, self._send._replace(repeat=None)
        self._taken = earlier.taken if earlier else frozenset()
        #: Set if the broker drops repeats of this tick. The time counts from the first try.
        self._window = (earlier or Repeat(self._shape, until=now + DEDUPLICATED_MS)) if scopes else None
        self.messages = self._still_to_go() if self._taken else made.messages
        if self._send.expires is not None:  # The first message's expiry holds, however it was worked out.
            for message in self._tasks:
                message.headers["expires"] = iso(self._send.expires)

    def might_double(self, now: int) -> bool:
        """Whether an earlier try may have published what this one would."""
        return self._send.might_double(now)

    def given_up(self) -> Send:
        return self._send.given_up(
            "an earlier try may have reached the broker, and the tick's messages have changed since, "
            "or the broker no longer drops a repeat"
        )

    def ask_for_receipts(self) -> None:
        """Have the broker write a receipt together with each message."""
        entries = receipts.entries_of_parts(self._key, len(self._tasks), self._shape)
        for message, entry in zip(self._tasks, entries, strict=True):
            message.session, message.entry = self.session, entry

    def handover_entry(self) -> str:
        return self._key if self._window is None else receipts.entry_of_deduplicated(self._key, self._window)

    def after(self, answers: Sequence[PublishResult], now: int, *, stays_on_its_row: bool) -> Send:
        """The answers are those to `messages`."""
        send = self._send
        of_tasks = [result for message, result in zip(self.messages, answers, strict=True) if message.is_task]
        failures = [each for each in of_tasks if each.status is not PublishStatus.ACCEPTED]
        if not failures:
            expires = send.expires or self._expiry(now)
            return self.made.outcome(send if expires is None else send._replace(expires=expires))
        statuses = {each.status for each in failures}
        reason = failures[0].reason or "the broker did not take it"
        if len(failures) < len(self._tasks):
            reason = f"{len(failures)} of its {len(self._tasks)} messages failed: {reason}"
        if PublishStatus.UNANSWERED in statuses:
            open_ends = [each for each in failures if each.status is not PublishStatus.NOT_TRIED]
            if stays_on_its_row and all(each.receipts_will_tell for each in open_ends):
                return send.awaiting_receipts(reason, now)
            return send.unanswered(reason, now, self._window)
        if len(failures) < len(of_tasks):
            indexes = (index for index in range(len(self._tasks)) if index not in self._taken)
            answered = zip(indexes, of_tasks, strict=True)
            taken = self._taken | {index for index, each in answered if each.status is PublishStatus.ACCEPTED}
            send = send.unanswered(reason, now, self._window or Repeat(self._shape, taken))
            return send.failed(reason) if statuses == {PublishStatus.REJECTED} else send
        if PublishStatus.REJECTED in statuses:
            return send.failed(reason)
        return send.refused(reason, now) if PublishStatus.REFUSED in statuses else self.untried(now)

    def untried(self, now: int) -> Send:
        return untried(self._send, self.made, now)

    def _expiry(self, now: int) -> int | None:
        """To the second, so that the sends of a burst stay equal, and share one confirmation."""
        life_ms = str(self._tasks[0].properties.get("expiration")) if self._tasks else ""
        if not (life_ms.isdigit() and len(life_ms) <= _MAX_EXPIRATION_DIGITS):
            return None
        return (now + int(life_ms)) // SECOND_MS * SECOND_MS

    def _still_to_go(self) -> tuple[Message, ...]:
        index, messages = -1, []
        for message in self.made.messages:
            index += message.is_task
            if index not in self._taken:
                messages.append(message)
        return tuple(messages)


def untried(send: Send, made: TickMessages | None, now: int) -> Send:
    if made is not None and made.may_hold_a_lock:
        # The reason tells whoever repeats the send that the task's own lock was taken for it.
        return send.refused("its message was made, and could not be published in time", now)
    return send.given_back(now)


def _shape(tasks: Sequence[Message], scopes: Sequence[str] | None) -> str:
    """Equal for two tries only if their messages match one to one, as the app may list them in any order."""
    if len(tasks) == 1 and not scopes:
        return ""
    parts = [(m.exchange, m.routing_key, m.body, _lasting_headers(m)) for m in tasks] if tasks[1:] else []
    return hashlib.sha256(repr((scopes, parts)).encode(errors="replace")).hexdigest()[:12]


def _lasting_headers(message: Message) -> list[tuple[str, str]]:
    """A fan-out may tell its messages apart by a header alone, such as a tenant's name."""
    return sorted(
        (key, repr(value)) for key, value in message.headers.items() if key not in _FLEETING_HEADERS
    )
