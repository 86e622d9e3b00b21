"""Decides what to do about one row: which ticks to send, skip or miss, and what comes next. No I/O."""

from collections.abc import Callable, Container
from typing import NamedTuple

from .jobs import Definition
from .owed import Cut, Owed
from .rows import MAX_BACKLOG, MAX_PENDING, Item, Place, Row, Span, item_id, run_id

OWNERSHIP = 5_000  # How long a claimed item belongs to its node.
MAX_CATCHUP = 1000
MAX_TRIES = 10
MAX_PACE = 60_000
WEEK = 7 * 86_400_000
ABANDONED = 60_000  # After this long with no node that could repeat a send, it is ended instead.
_SENDS_PER_CLAIM = 20
_RECHECK = 250
_STILL_BUSY = "the last run was still queued or running"

#: A custom schedule's `is_due`: from the last run and the time, whether it is due and the delay to wait.
Ask = Callable[[int, int], tuple[bool, int]]


class Turn(NamedTuple):
    """What a node knows when it decides."""

    now: int
    claim: str  # The id of the write that will carry the decision.
    namespace: str
    lease: int
    history: int
    cron_deadline: int | None = None
    guarded: bool = False
    #: False just after an outage, when other nodes have not had the chance to finish their items.
    settled: bool = True
    #: This node's claims that got no answer. It sent nothing for them, so their items are safe to send.
    unanswered: Container[str] = ()
    #: Runs that history shows to have reached the broker.
    delivered: Container[str] = ()
    #: Whether another node may yet repeat the sends of a row that this one cannot serve.
    has_sender: Callable[[Row], bool] = lambda row: False


class Decision(NamedTuple):
    row: Row  # As it should be written. The items that `turn.claim` owns are this node's to finish.
    again: int | None  # When to look next.


def decide(row: Row, turn: Turn, *, room: int, ask: Ask | None = None) -> Decision:
    """Claim what is due, with at most `room` sends."""
    if row.definition is None or not row.is_job:
        return tidy(row, turn)
    return _Planner(row, row.definition, turn, room).plan(ask)


def tidy(row: Row, turn: Turn) -> Decision:
    """For a row whose task this node cannot send: finish what others left, and claim no tick."""
    pending = []
    for item in row.pending:
        if is_free(item, turn):
            if item.kind == "send":
                item = _verdict(row, item, turn, None)
            if item.kind == "send" and turn.now - item.until > ABANDONED and not turn.has_sender(row):
                item = _given_up(item, "no live node could repeat the send")
            if item.kind != "send":
                item = item._replace(owner=turn.claim, until=turn.now + OWNERSHIP)
        pending.append(item)
    return Decision(row._replace(pending=tuple(pending), wake=row.wake if row.is_job else None), None)


def is_free(item: Item, turn: Turn) -> bool:
    """Whether this node may take a pending item."""
    if item.owner is None:
        return item.until <= turn.now
    return item.owner in turn.unanswered or (item.until <= turn.now and turn.settled)


def with_times(row: Row, now: int) -> Row:
    """Bring `due` and `wake` in line with a row that was edited, and let the nodes plan from there."""
    if row.definition is None or not row.is_job:
        return row._replace(due=None, wake=None, waiting=False)
    due = _due(row.name, row.definition, Owed(row, row.definition), row.hold)
    wake = now if row.backlog else due if row.source == "stored" and not row.paused else None
    return row._replace(due=due, wake=wake, waiting=False, pace=min(row.definition.ticks.period, MAX_PACE))


def unsent(kind: str, cut: Cut, reason: str, now: int) -> Item:
    """The record of ticks that will not be sent. A single one has the id that its run would have had."""
    name = item_id(cut.last) if cut.ticks == 1 else f"{cut.first}-{cut.last}"
    first = cut.first if cut.ticks > 1 else None
    return Item(name, kind, cut.last, now, count_=cut.ticks, first=first, reason=reason)


def _due(name: str, definition: Definition, owed: Owed, hold: int) -> int | None:
    tick = owed.first()
    if tick is None and definition.ticks.is_custom:
        tick = max(hold, owed.present.after + 1)
        tick = tick if tick <= owed.present.until else None
    return None if tick is None else tick + definition.offset(name)


def _given_up(item: Item, reason: str) -> Item:
    """End a send. It is missed only if no publish ever began: one that failed may have reached the broker."""
    return item._replace(kind="unconfirmed" if item.owner or item.tries else "missed", reason=reason)


def _verdict(row: Row, item: Item, turn: Turn, deadline: int | None) -> Item:
    """What becomes of a send that its owner did not finish. It stays a send if it may be repeated."""
    if item.owner in turn.unanswered:
        item = item._replace(owner=None)
    if run_id(turn.namespace, row.name, item.id) in turn.delivered:
        return item._replace(kind="sent")
    if item.owner is not None and not turn.guarded:
        return _given_up(item, "its node went silent between the claim and the confirmation")
    if item.cancelled or row.definition is None:
        item = _given_up(item, "the job was paused or unregistered before the send was repeated")
        return item._replace(kind="skipped") if item.kind == "missed" else item
    if item.tries >= MAX_TRIES:
        return item._replace(kind="error", reason=item.reason or f"not published in {MAX_TRIES} tries")
    if deadline is not None and item.trigger == "schedule" and turn.now > item.tick + deadline:
        return _given_up(item, "the deadline passed before the send could be repeated")
    # A copy is harmless only while the guard still has the start mark of the first.
    if turn.now - item.at > max(ABANDONED, min(WEEK, row.definition.retention(turn.history))):
        return _given_up(item, "the send was too old to repeat safely")
    return item


class _Planner:
    def __init__(self, row: Row, definition: Definition, turn: Turn, room: int) -> None:
        self.row, self.job, self.turn = row, definition, turn
        self.room = min(room, _SENDS_PER_CLAIM)
        self.offset = definition.offset(row.name)
        self.horizon = turn.now - self.offset  # Ticks up to here are owed.
        self.deadline = definition.deadline
        if self.deadline is None and definition.ticks.is_cron:
            self.deadline = turn.cron_deadline
        self.owed = Owed(row, definition)
        self.requests = [span for span in row.backlog if span.trigger != "schedule"]
        self.pending = list(row.pending)
        self.place, self.revoked, self.cutoff, self.hold = row.place, row.revoked, row.cutoff, row.hold
        self.busy_until = row.busy_until() if definition.overlap != "allow" else 0
        self.blocked_until = 0  # Work is left, and cannot go on before this.
        self.waiting = False

    def plan(self, ask: Ask | None) -> Decision:
        row, now = self.row, self.turn.now
        self._take_over()
        if len(self.pending) > MAX_PENDING - 4:
            self.blocked_until = now + _RECHECK
        else:
            if not row.paused:
                self._ask(ask)
                self._scheduled()
            self._requested()

        due = _due(row.name, self.job, self.owed, self.hold)
        again = self._again(due)
        if row.source == "stored":
            wake = again if self.requests or not row.paused else None
        else:  # Nodes keep their own timers for the ticks of the jobs that they declare.
            wake = again if self.requests or self.waiting else None
        if wake is not None and row.wake is not None and max(wake, row.wake) <= now:
            wake = row.wake  # Still due: nothing to write.
        planned = row._replace(
            mark=self.owed.mark,
            claimed=row.claimed or self.owed.mark > row.mark,
            hold=self.hold,
            due=due,
            wake=wake,
            waiting=self.waiting,
            pending=tuple(self.pending),
            backlog=(*self.owed.aside, *self.requests),
            place=self.place,
            revoked=self.revoked,
            cutoff=self.cutoff,
        )
        return Decision(planned, again)

    def _again(self, due: int | None) -> int | None:
        now = self.turn.now
        if self.row.paused or (self.waiting and due is not None and due <= now):
            # Keep the rhythm, so that every node is on time again after a resume or a release.
            tick = self.job.ticks.after(self.horizon, self.row.anchor)
            due = now + 1000 if self.job.ticks.is_custom else None if tick is None else tick + self.offset
        times = [] if due is None else [due if due > now else max(due, self.blocked_until)]
        if self.requests or self.waiting:
            times.append(self.busy_until if self.waiting else max(now, self.blocked_until))
        return min(times, default=None)

    def _take_over(self) -> None:
        turn = self.turn
        for index, item in enumerate(self.pending):
            if not is_free(item, turn):
                continue
            if item.kind == "send":
                deadline = None if self.deadline is None else self.deadline + self.offset
                item = _verdict(self.row, item, turn, deadline)
            if item.kind == "send":
                if self.room <= 0:
                    continue
                self.room -= 1
                item = item._replace(tries=item.tries + (item.owner is not None))
                if self.place and self.place.run == run_id(turn.namespace, self.row.name, item.id):
                    self._take_place(item)
            self.pending[index] = item._replace(owner=turn.claim, until=turn.now + OWNERSHIP)

    def _ask(self, ask: Ask | None) -> None:
        present, horizon = self.owed.present, self.horizon
        if ask is None or self.owed.aside or horizon < self.hold or horizon <= present.after:
            return
        if horizon > present.until:
            self.hold = horizon
            return
        due, delay = ask(self.owed.mark, horizon)
        self.hold = horizon + delay
        if due:
            self.owed.aside.append(Span("schedule", horizon - 1, horizon))
            self.owed.advance(horizon)

    def _scheduled(self) -> None:
        owed, horizon = self.owed, self.horizon
        if not self._is_owed():
            return
        if self.deadline is not None:
            self._note("missed", owed.cut(horizon - self.deadline - 1), "it was not sent within its deadline")
        if self.job.catchup == "all":
            self._note(
                "missed", owed.keep_newest(MAX_CATCHUP, horizon), f"over {MAX_CATCHUP} ticks were owed"
            )
            self._catch_up()
        elif self._is_owed():
            self._note("missed", owed.keep_newest(1, horizon), "a later tick was already due")
            self._latest()

    def _is_owed(self) -> bool:
        tick = self.owed.first()
        return tick is not None and tick <= self.horizon

    def _latest(self) -> None:
        """Apply the overlap policy to the one tick that is owed."""
        tick, overlap = self.owed.first(), self.job.overlap
        assert tick is not None
        if self.busy_until > self.turn.now:
            if overlap == "skip":
                self._note("skipped", self.owed.cut(tick), _STILL_BUSY)
                return
            if overlap == "replace":
                self.cutoff = tick
                self.revoked = self.row.lease.holder if self.row.lease else self.revoked
            if overlap == "wait" or self.row.held(self.turn.now):
                self.waiting = True
                return
        if self.room > 0:
            self._send(tick, overlap)
            self.owed.drop(tick)

    def _catch_up(self) -> None:
        owed, overlap = self.owed, self.job.overlap
        fresh = owed.present.count(self.horizon)
        if fresh == 1 and not owed.aside:
            self._latest()
            return
        if overlap in ("skip", "replace"):
            # The policy is for a tick that comes on time. A backlog waits its turn, so it is kept apart.
            meets_a_run = fresh == 1 and overlap == "skip" and self.busy_until > self.turn.now
            if meets_a_run and (tick := owed.present.first()) is not None:
                self._note("skipped", Cut(tick, tick, 1), _STILL_BUSY)
                owed.advance(tick)
            elif fresh and len(owed.aside) < MAX_BACKLOG // 2:
                owed.set_aside(self.horizon)
        while (first := owed.first()) is not None and first <= self.horizon and self._has_turn():
            self._send(first, "wait")
            owed.drop(first)

    def _requested(self) -> None:
        self.requests.sort(key=lambda span: span.trigger != "manual")
        while self.requests:
            span = self.requests[0]
            if (tick := span.first()) is not None:
                if not self._has_turn(in_order=span.trigger != "manual"):
                    return
                self._send(tick, "wait", span)
                self.requests[0] = span._replace(after=tick)
            if self.requests[0].first() is None:
                del self.requests[0]

    def _has_turn(self, *, in_order: bool = True) -> bool:
        """Whether the next tick of a backlog can go now."""
        turn = self.turn
        if self.busy_until > turn.now:
            self.waiting = True
            return False
        if in_order and any(item.kind == "send" and item.owner != turn.claim for item in self.pending):
            self.blocked_until = turn.now + 20  # Oldest first: never overtake a send that is under way.
            return False
        return self.room > 0 and len(self.pending) < MAX_PENDING

    def _send(self, tick: int, overlap: str, request: Span | None = None) -> None:
        turn = self.turn
        item = Item(
            item_id(tick, request.request if request else ""),
            "send",
            tick,
            turn.now,
            request.trigger if request else "schedule",
            turn.claim,
            turn.now + OWNERSHIP,
            overlap="allow" if self.job.overlap == "allow" else overlap,
        )
        self.pending.append(item)
        self.room -= 1
        if self.job.overlap != "allow":
            self._take_place(item)

    def _take_place(self, item: Item) -> None:
        until = self.turn.now + (self.job.lease or self.turn.lease)
        self.place = Place(run_id(self.turn.namespace, self.row.name, item.id), until)
        self.busy_until = max(self.busy_until, until)

    def _note(self, kind: str, cut: Cut | None, reason: str) -> None:
        if cut is not None:
            item = unsent(kind, cut, reason, self.turn.now)
            self.pending.append(item._replace(owner=self.turn.claim, until=self.turn.now + OWNERSHIP))
