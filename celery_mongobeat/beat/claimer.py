"""The MongoDB half of the loop: read, decide and claim before the send, and confirm after it."""

import secrets
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from celery.utils.time import maybe_make_aware

from ..errors import StoreUnavailable
from ..log import fields, logger
from ..model import edits
from ..model.declared import Declared
from ..model.jobs import NEEDS_INSTALL, Definition, invalid
from ..model.plan import MAX_PACE, WEEK, Decision, Turn, decide, is_free, tidy
from ..model.rows import Row, run_id
from ..schedules import to_ms
from ..store import Store
from ..store.locks import Waking
from ..store.runs import Entry
from ..text import describe, printable
from .clock import ServerClock
from .custom import asker
from .peers import Peers
from .sender import Job

_RETRY_BAD_JOB = 5_000
_RETRY_UNGUARDED = 30_000
_MAX_UNANSWERED = 100


class Claimed(NamedTuple):
    jobs: list[Job]  # The items that this node now owns.
    timers: list[Waking]
    foreign: list[str]  # Rows that this node can do nothing for.
    row_missing: bool


class Claimer:
    def __init__(self, app: Any, store: Store, clock: ServerClock, peers: Peers, *, guarded: bool) -> None:
        self._app, self._store, self._clock, self._peers, self._guarded = app, store, clock, peers, guarded
        self._settings = store.connection.settings
        self._unanswered: list[str] = []
        self.declared: Mapping[str, Declared] = {}
        self.won = self.lost = 0

    def claim(self, names: Sequence[str], room: int) -> Claimed:
        """Look at these rows, and claim up to `room` sends."""
        rows = list(self._store.locks.read(names).values())
        if any(row.source == "declared" and self._may_define(row) for row in rows):
            # After the rows, never before: whoever defined one had announced itself first.
            self._peers.refresh()
        turn = self._turn(rows)
        claimed = Claimed([], [], [], any(not row.source and row.name in self.declared for row in rows))
        swaps: list[tuple[Row, Decision]] = []
        for row in rows:
            decision = self._decide(row, turn, room)
            if decision.row != row:
                swaps.append((row, decision))
                room -= sum(item.owner == turn.claim and item.kind == "send" for item in decision.row.pending)
            elif decision.again is not None:
                claimed.timers.append(Waking(decision.again, row.pace or MAX_PACE, row.name))
            elif row.unreadable or _wants_a_look(row, turn.now):
                claimed.foreign.append(row.name)
        try:
            results = self._store.locks.swap([(row, decision.row) for row, decision in swaps], turn.now)
        except StoreUnavailable:
            # It may have been applied, or may yet be. A later read knows its items by the claim's id.
            self._unanswered = [*self._unanswered[-_MAX_UNANSWERED:], turn.claim]
            raise
        changed: list[tuple[str, str, str | None]] = []
        for (old, (row, again)), result in zip(swaps, results, strict=True):
            mine = [Job(row, item) for item in row.pending if item.owner == turn.claim]
            if result == "won":
                claimed.jobs.extend(mine)
                self.won += bool(mine)
                if row.definition != old.definition:
                    self._peers.revision += 1
                    if old.definition and row.definition:
                        changed.append(
                            (row.name, "changed", edits.difference(old.definition, row.definition))
                        )
            else:
                self.lost += bool(mine)
                again = turn.now
                logger.debug("Lost the race for %r.", row.name, extra=fields(row.name, node=self._peers.id))
            if again is not None:
                claimed.timers.append(Waking(again, row.pace or MAX_PACE, row.name))
        self._note(changed, turn.now)
        return claimed

    def confirm(self, jobs: Sequence[Job]) -> None:
        """History first: while the item is on the row, someone will come back to it."""
        namespace, history = self._settings.namespace, self._settings.history
        entries = [
            Entry(
                row.name,
                item,
                run_id(namespace, row.name, item.id),
                item.at + (row.definition.retention(history) if row.definition else history),
                row.definition.task_id if row.definition else None,
            )
            for row, item in jobs
            if item.kind != "send"
        ]
        if entries:
            self._store.runs.write(entries, self._peers.id)
        if jobs:
            self._store.locks.confirm([(row.name, item) for row, item in jobs])

    def _turn(self, rows: Sequence[Row]) -> Turn:
        settings = self._settings
        turn = Turn(
            now=self._clock.now(),
            claim=f"{self._peers.id}/{secrets.token_hex(6)}",
            namespace=settings.namespace,
            lease=settings.lease,
            history=settings.history,
            cron_deadline=settings.cron_deadline,
            guarded=self._guarded,
            settled=self._peers.settled,
            unanswered=self._unanswered,
            has_sender=self._peers.may_send,
        )
        doubtful = [
            run_id(settings.namespace, row.name, item.id)
            for row in rows
            for item in row.pending
            if item.kind == "send" and is_free(item, turn)
        ]
        if not doubtful:
            return turn
        if self._guarded:
            self._store.runs.keep(doubtful, turn.now + WEEK)
        records = self._store.runs.get(doubtful).values()
        return turn._replace(
            delivered={record.id for record in records if record.status == "sent" or record.attempt}
        )

    def _decide(self, row: Row, turn: Turn, room: int) -> Decision:
        try:
            if row.unreadable:
                self._peers.warn(row.name, row.error or "")
                return Decision(row, None)
            if row.name in self.declared:
                if row.source != "stored":
                    return self._decide_declared(row, self.declared[row.name], turn, room)
                self._peers.warn(
                    row.name,
                    f"job {row.name!r} is stored, so its entry in beat_schedule is refused: "
                    "rename the entry, or unregister the stored job",
                )
            return self._decide_stored(row, turn, room) if row.source == "stored" else tidy(row, turn)
        except Exception as error:  # One bad job never stops the others.
            self._peers.warn(row.name, f"job {row.name!r} cannot be planned: {describe(error)}")
            return Decision(row, turn.now + _RETRY_BAD_JOB if row.name in self.declared else None)

    def _decide_stored(self, row: Row, turn: Turn, room: int) -> Decision:
        if self._guarded or row.definition is None or row.definition.overlap == "allow":
            return decide(row._replace(error=None) if row.error else row, turn, room=room)
        row = tidy(row, turn).row
        if any(node.guarded for node in self._peers.live):
            return Decision(row, None)
        error = str(invalid(row.name, "overlap", NEEDS_INSTALL))
        if row.error != error:
            logger.error("%s", printable(error), extra=fields(row.name, node=self._peers.id))
        return Decision(row._replace(error=error, wake=turn.now + _RETRY_UNGUARDED), None)

    def _decide_declared(self, row: Row, own: Declared, turn: Turn, room: int) -> Decision:
        if self._may_define(row) and (row.source != "declared" or self._peers.outranks(row.roster)):
            last_run = own.entry.get("last_run_at")
            since = None if last_run is None else to_ms(maybe_make_aware(last_run))
            row = edits.declare(row, own.definition, own.error, self._peers.roster, turn.now, since)
        if own.definition and row.definition and self._can_follow(row.definition, own.definition):
            ask = partial(self._ask, row.name) if row.definition.ticks.is_custom else None
            decision = decide(row, turn, room=room, ask=ask)
        else:
            ask, decision = None, tidy(row, turn)
        if ask is None:
            self._peers.unwarn(row.name)
        if row.roster != self._peers.roster and not turn.settled:  # Too soon to tell if its definer is live.
            return decision._replace(again=min(decision.again or turn.now + 3000, turn.now + 3000))
        return decision

    def _ask(self, name: str, last_run: int, now: int) -> tuple[bool, int]:
        try:
            answer = asker(self.declared[name], self._app)(last_run, now)
        except Exception as error:  # The row's other work goes on: requests, and what other nodes left.
            self._peers.warn(name, f"job {name!r}: schedule: its is_due raised {describe(error)}")
            return False, _RETRY_BAD_JOB
        self._peers.unwarn(name)
        return answer

    def _can_follow(self, definition: Definition, own: Definition) -> bool:
        """A node cannot ask an `is_due` that it lacks, nor keep an overlap policy without the guard."""
        if definition.ticks.is_custom and definition.schedule != own.schedule:
            return False
        return self._guarded or definition.overlap == "allow"

    def _may_define(self, row: Row) -> bool:
        return row.name in self.declared and (row.source != "declared" or row.roster != self._peers.roster)

    def _note(self, changes: list[tuple[str, str, str | None]], now: int) -> None:
        for name, _, detail in changes:
            logger.info(
                "Job %r changed: %s", name, printable(detail or ""), extra=fields(name, node=self._peers.id)
            )
        if changes:
            with suppress(StoreUnavailable):  # The sends of this claim matter more than the note.
                self._store.runs.note(changes, now)


def _wants_a_look(row: Row, now: int) -> bool:
    return (row.wake is not None and row.wake <= now) or any(item.until <= now for item in row.pending)
