"""The faults, and how the seed chooses among them.

Each round enables some of the kinds, so that rare combinations get whole rounds to themselves.
"""

import math
from collections.abc import Callable, Iterator
from functools import partial
from random import Random

from celery_mongobeat.celery_compat.publishing import Message
from celery_mongobeat.timing import MONGO_CALL_MS, OWNERSHIP_MS
from simulator.broker import job_of
from simulator.evidence import DAMAGED_ROW, HUNG_JOB, Harm
from simulator.jobs import Job, Part, Setting
from simulator.network import RECONNECT_SECONDS, Link, Mishap, Server, Step
from simulator.node import Node
from simulator.steering import Operator
from simulator.trace import EVERY_JOB
from simulator.worker import HOLDING, Worker
from simulator.world import Member, World

#: After a fault on a link, a call that met it may wait this long before it gives up.
_AFTERMATH_SECONDS = MONGO_CALL_MS / 1000 + 0.5
#: Two outages with no time between them for anyone to speak would be one.
_BETWEEN_OUTAGES_SECONDS = 8
#: The share of rounds with no fault but outages of MongoDB. No node has an excuse for a repeat in those.
_OUTAGES_ONLY_SHARE = 0.12
#: The share of rounds that have each of the opening's faults.
_OPENING_SHARE = 0.85
#: The share of workflows' messages that the broker repeats. They are too few for random faults to meet.
_REPEATED_STEPS_SHARE = 0.2
#: A run of the shared lease ends, and the next begins, within this time.
_NEXT_HOLDER_SECONDS = 6.5
#: A node has claimed a tick, and has yet to confirm it.
_OWNING = Step("node", "before", "publish")
_PUBLISHED = Step("node", "after", "publish")
_RECORDING = Step("node", "before", "History.write (insert_many)")
_DAMAGED_KEYS = (
    *("def", "def.schedule", "def.overlap", "call", "source", "rev", "mark", "anchor", "due", "wake", "pace"),
    *(
        "pending",
        "backlog",
        "paused",
        "lease",
        "place",
        "runCount",
        "failCount",
        "missedCount",
        "sent",
        "ended",
    ),
)
_CLAIMED_TICK_CALLS = (
    "Claims.swap",
    "publish",
    "close session",
    "Handovers.",
    "History.write",
    "Confirmations.",
    "StartMarks.mark",
    "Leases.",
)
_DAMAGE = (None, "text", [1], {"a": 1})

Strike = Callable[[Member, Link, str], None]


class Faults:
    def __init__(self, world: World, operator: Operator, *, has_crowd: bool) -> None:
        self._world, self._operator, self._has_crowd = world, operator, has_crowd
        # Its own, so that a change to the product leaves most of a seed's faults as they were.
        self._random, self._scheduler = Random(world.random.getrandbits(64)), world.scheduler
        # A crowd's round takes several times as long to play, which is too much for a handful of faults.
        self._mean_gap_seconds = self._random.choice([0.08, 0.2, 0.5] if has_crowd else [0.08, 0.2, 0.5, 1.5])
        #: In half of the rounds one node is left in peace, so that ticks have to be on time throughout.
        self._spared = world.living("node")[0] if self._random.random() < 0.5 else None
        if not world.evidence.guarded and len(world.living("node")) == 1:
            self._spared = None  # Or no receipt would ever be read.
        self._steps_seen: dict[Step, None] = {}
        self._traps: dict[Step, Strike] = {}
        self._busy_until: dict[str, float] = {}
        self._restarts_to_come = 0
        self._opening_seconds = 0.0  # The length of the opening outage, until that strikes.
        world.network.on_step = self._on_step
        world.queues.way_of_steps = self._repeat_some_steps
        kinds = self._kinds()
        self._enabled = [kind for kind in kinds if self._random.random() < 0.6] or kinds
        self._has_outages_only = self._random.random() < _OUTAGES_ONLY_SHARE
        if self._has_outages_only:
            self._enabled = [(partial(self._set_trap, self._mongodb_outage, ("node",)), 1)]

    def _kinds(self) -> list[tuple[Callable[[], None], float]]:
        """Each with its weight."""
        operator, trap = self._operator, self._set_trap
        return [
            (partial(trap, self._crash, ("node",)), 3),
            (partial(trap, self._crash, ("worker",)), 2),
            (partial(trap, self._freeze, ("node", "operator")), 3),
            (partial(trap, self._freeze, ("worker",)), 2),
            *((partial(self._set_mishap, mishap), 5) for mishap in Mishap),
            (partial(trap, self._cut_link, ("node", "worker")), 3),
            (partial(self._trap_one_of, [HOLDING], self._cut_off_holder), 1),
            (partial(trap, self._mongodb_outage, ("node",)), 2),
            (self._broker_outage, 0.5),
            (self._flaky_link, 1),
            (self._slow_link, 1),
            (self._slow_links, 0.3),
            (self._read_only_broker, 1),
            (self._stop_node, 1),
            (self._wrong_clock, 2),
            (partial(self._detour, self._repeat_message), 6),
            (partial(self._detour, self._delay_message), 3),
            (self._hang_job, 1),
            (self._damage_row, 1),
            (self._refuse_queue, 1),
            (self._deploy, 0.5),
            (partial(self._steer, "pause", operator.pause_and_resume), 2),
            (partial(self._steer, "backfill", operator.backfill), 2),
            (partial(self._steer, "manual run", operator.run_now), 2),
            (partial(self._steer, "changed schedule", operator.change_schedule, stored=True), 2),
            (partial(self._steer, "unregister", operator.unregister_and_register, stored=True), 1),
            (partial(self._release, force=False), 1),
            (partial(self._release, force=True), 1),
        ]

    def opening(self) -> Iterator[float]:
        """Aimed faults, one at a time. Yields the seconds to wait.

        Among other faults their victim is soon dead, or has an excuse for whatever goes wrong.
        """
        if not self._has_crowd and self._random.random() < _OPENING_SHARE:
            self._traps[HOLDING] = self._cut_off_holder
            yield _NEXT_HOLDER_SECONDS
            yield max(worker.works_until for worker in self._world.living("worker")) - self._scheduler.seconds
        if self._random.random() < _OPENING_SHARE:
            self._opening_seconds = OWNERSHIP_MS / 1000 + self._random.uniform(0.5, 3)
            yield 1 + self._opening_seconds + RECONNECT_SECONDS  # Some job is due each second.
        if self._random.random() < _OPENING_SHARE and not self._has_outages_only:
            self._traps[_RECORDING] = self._crash
            yield 1
        if not self._world.evidence.guarded:  # Only a receipt keeps the next node from publishing it again.
            self._traps[_PUBLISHED] = self._crash
            yield _NEXT_HOLDER_SECONDS

    def add_one(self) -> float:
        """Returns the seconds until the next."""
        calls, weights = zip(*self._enabled, strict=True)
        self._random.choices(calls, weights)[0]()
        return self._random.expovariate(1 / self._mean_gap_seconds)

    def stop(self) -> None:
        """Take back those that have not struck yet."""
        self._traps.clear()
        self._world.queues.detours.clear()
        self._world.queues.way_of_steps = self._world.queues.hand_out

    def are_over(self) -> bool:
        now_ms = self._scheduler.now_ms
        lasting = any(now_ms <= fault.ended < math.inf for fault in self._world.evidence.faults)
        return not (lasting or self._operator.busy or self._restarts_to_come)

    # Faults that strike between two steps.

    def _on_step(self, step: Step, link: Link) -> None:
        self._steps_seen[step] = None
        if step == _OWNING and self._opening_seconds:
            self._strand_owner(self._member_at(link))
        elif step in self._traps and (member := self._member_at(link)) is not self._spared:
            self._traps.pop(step)(member, link, f", {step.moment} {step.call}")

    def _member_at(self, link: Link) -> Member:
        return next(each for each in self._world.members if each.process is link.process)

    def _set_trap(self, strike: Strike, roles: tuple[str, ...]) -> None:
        self._trap_one_of([step for step in self._steps_seen if step.role in roles], strike)

    def _trap_one_of(self, steps: list[Step], strike: Strike) -> None:
        """A place that is seldom reached is as likely as another. Those of a claimed tick are more so."""
        weights = [8 if step.call.startswith(_CLAIMED_TICK_CALLS) else 1 for step in steps]
        self._traps[self._random.choices(steps, weights)[0]] = strike

    def _set_mishap(self, mishap: Mishap) -> None:
        def strike(member: Member, link: Link, where: str) -> None:
            is_slow = mishap in (Mishap.SLOW_REQUEST, Mishap.SLOW_REPLY)
            link.mishap = (
                mishap,
                self._random.choice([0.3, 2.9, 6, 12]) * self._random.uniform(0.5, 1) * is_slow,
            )
            seconds = max(link.mishap[1] + 0.5, _AFTERMATH_SECONDS)
            self._world.note_fault(mishap.value, Harm.PROCESS, member.name, seconds, where)

        calls = [step for step in self._steps_seen if step.moment == "before" and "task" not in step.call]
        self._trap_one_of(calls, strike)

    def _crash(self, member: Member, link: Link, where: str) -> None:
        self._world.note_fault("crash", Harm.PROCESS, member.name, 0, where)
        if member.life.asked_to_stop == math.inf:  # Otherwise its successor is on its way.
            self._start_later(type(member), self._random.uniform(0, 6))
        member.crash()

    def _freeze(self, member: Member, link: Link, where: str) -> None:
        seconds = self._random.choice([1, 5, 10, 20]) * self._random.uniform(0.6, 1)
        self._world.note_fault("freeze", Harm.PROCESS, member.name, seconds + 0.1, where)
        member.process.freeze(seconds)

    def _cut_link(self, member: Member, link: Link, where: str) -> None:
        self._cut(member, link, where, self._random.uniform(1, 15))

    def _cut_off_holder(self, member: Member, link: Link, where: str) -> None:
        """Its task has work for as long, so that only its own deadline stops it before the next holder."""
        seconds = self._world.evidence.lease_ms / 1000 + self._random.uniform(3, 7)
        member.works_until = self._scheduler.seconds + seconds
        self._cut(member, link, where, seconds)

    def _cut(self, member: Member, link: Link, where: str, seconds: float) -> None:
        link.cut_until = max(link.cut_until, self._scheduler.seconds + seconds)
        kind = f"cut off from {link.server.name}"
        self._world.note_fault(kind, Harm.PROCESS, member.name, seconds + _AFTERMATH_SECONDS, where)

    def _mongodb_outage(self, member: Member, link: Link, where: str) -> None:
        where = f", with {member.name}{where[1:]}"
        self._outage(self._world.network.mongodb, Harm.MONGODB, self._random.uniform(1, 12), where)

    def _strand_owner(self, node: Member) -> None:
        """MongoDB goes out for longer than the claim lasts, and the owner is the last to find it again."""
        seconds, self._opening_seconds = self._opening_seconds, 0
        node.mongodb_link.reconnect_seconds = RECONNECT_SECONDS
        self._outage(self._world.network.mongodb, Harm.MONGODB, seconds, f", with {node.name} before publish")

    # Servers and links.

    def _broker_outage(self) -> None:
        self._outage(self._world.network.broker, Harm.BROKER, self._random.uniform(1, 12))

    def _outage(self, server: Server, harm: Harm, seconds: float, where: str = "") -> None:
        if self._reserve(server.name, seconds + _BETWEEN_OUTAGES_SECONDS):
            server.back_at, server.is_frozen = self._scheduler.seconds + seconds, self._random.random() < 0.5
            kind = "frozen server" if server.is_frozen else "server down"
            self._world.note_fault(kind, harm, server.name, seconds + RECONNECT_SECONDS, where)

    def _flaky_link(self) -> None:
        member, seconds = self._victim("node", "worker", "operator"), self._random.uniform(2, 10)
        if member is not None:
            link = self._random.choice([member.mongodb_link, member.broker_link])
            link.flaky_until = max(link.flaky_until, self._scheduler.seconds + seconds)
            kind = f"flaky link to {link.server.name}"
            self._world.note_fault(kind, Harm.PROCESS, member.name, seconds + 1 + _AFTERMATH_SECONDS)

    def _slow_link(self) -> None:
        if (member := self._victim("node", "worker", "operator")) is not None:
            self._slow_down(member, self._random.random() < 0.5, self._random.uniform(5, 20))

    def _slow_links(self) -> None:
        """A server is far from every node."""
        is_mongodb = self._random.random() < 0.5
        for node in self._world.living("node"):
            self._slow_down(node, is_mongodb, 30)

    def _slow_down(self, member: Member, is_mongodb: bool, seconds: float) -> None:
        link = member.mongodb_link if is_mongodb else member.broker_link
        if not link.extra_seconds:
            round_trip_ms = self._random.choice([70, 200, 450 if is_mongodb else 700])
            link.extra_seconds = round_trip_ms / 2000
            self._scheduler.after(seconds, partial(setattr, link, "extra_seconds", 0.0))
            where = f", {round_trip_ms} ms from {link.server.name}"
            self._world.note_fault("slow link", Harm.SLOWNESS, member.name, seconds + 1, where)

    def _read_only_broker(self) -> None:
        if (node := self._victim("node")) is not None:
            seconds = self._random.uniform(2, 15)
            node.broker.read_only_until = max(node.broker.read_only_until, self._scheduler.seconds + seconds)
            self._world.note_fault("read-only broker", Harm.PROCESS, node.name, seconds)

    # Processes.

    def _stop_node(self) -> None:
        if (node := self._victim("node")) is not None:
            self._restart(node)

    def _restart(self, node: Node) -> None:
        if node.process.is_alive and node.life.asked_to_stop == math.inf:
            self._world.note_fault("SIGTERM", Harm.NONE, node.name, 0)
            node.stop()
            self._start_later(Node, self._random.uniform(0, 3))

    def _start_later(self, kind: type[Node | Worker], seconds: float) -> None:
        def start() -> None:
            self._restarts_to_come -= 1
            kind(self._world)

        self._restarts_to_come += 1
        self._scheduler.after(seconds, start)

    def _wrong_clock(self) -> None:
        member = self._random.choice(self._world.living("node", "worker", "operator"))
        error_seconds = self._random.choice([-1, 1]) * self._random.choice([2, 90, 86_400])
        member.process.clock_error_seconds = error_seconds
        self._world.note_fault("wrong clock", Harm.NONE, member.name, 0, f", off by {error_seconds} s")

    def _deploy(self) -> None:
        """The nodes restart one by one with another schedule. Old and new ones run side by side."""
        world = self._world
        if not world.deployed_periods:
            job = world.evidence.jobs["deployed"]
            world.deployed_periods[job.name] = period_ms = self._random.choice([1000, 4000])
            job.begin_change(self._scheduler.now_ms, Setting(period_ms))
            nodes = [node for node in world.living("node") if node is not self._spared]
            world.note_fault("deploy", Harm.NONE, job.name, 3 * len(nodes))
            for position, node in enumerate(nodes):
                self._scheduler.after(3 * position, partial(self._restart, node))

    # Messages.

    def _detour(self, way: Callable[[Message], None]) -> None:
        self._world.queues.detours.append(way)

    def _repeat_message(self, message: Message) -> None:
        seconds = self._random.choice([0, 0.005, 2, 15]) * self._random.random()
        self._world.note_fault("repeated message", Harm.NONE, job_of(message), seconds)
        self._world.queues.hand_out(message)
        self._world.queues.hand_out(message, seconds)

    def _repeat_some_steps(self, message: Message) -> None:
        is_repeated = self._random.random() < _REPEATED_STEPS_SHARE
        (self._repeat_message if is_repeated else self._world.queues.hand_out)(message)

    def _delay_message(self, message: Message) -> None:
        seconds = self._random.uniform(0.5, 15)
        self._world.note_fault("late message", Harm.NONE, job_of(message), seconds)
        self._world.queues.hand_out(message, seconds)

    # Jobs.

    def _hang_job(self) -> None:
        seconds = self._random.uniform(3, 25)
        if self._reserve("hangs", seconds + 1):
            self._world.hanging_in_beat.add("hangs")
            self._scheduler.after(seconds - 0.3, partial(self._world.hanging_in_beat.remove, "hangs"))
            self._world.note_fault(HUNG_JOB, Harm.JOB, "hangs", seconds)

    def _refuse_queue(self) -> None:
        seconds, refused = self._random.uniform(2, 15), self._world.queues.refused_queues
        if self._reserve("refused", seconds + 1):
            refused.add("refused")
            self._scheduler.after(seconds, partial(refused.remove, "refused"))
            self._world.note_fault("refused queue", Harm.JOB, "refused", seconds)

    def _damage_row(self) -> None:
        """Someone edits the row by hand, and later puts back what they had overwritten."""
        direct, seconds = self._world.database.direct, self._random.uniform(2, 15)
        key, damage = self._random.choice(_DAMAGED_KEYS), self._random.choice(_DAMAGE)
        if not self._reserve("damaged", seconds + 1):
            return
        row = {"_id": direct.key("damaged")}
        found = next(direct.locks.aggregate([{"$match": row}, {"$project": {"value": f"${key}"}}]))
        direct.locks.update_one(row, {"$set": {key: damage}})
        self._world.note_fault(DAMAGED_ROW, Harm.JOB, "damaged", seconds, f", {key} = {damage!r}")

        def mend() -> None:
            undo = {"$set": {key: found["value"]}} if "value" in found else {"$unset": {key: 1}}
            direct.locks.update_one({**row, "$expr": {"$eq": [f"${key}", {"$literal": damage}]}}, undo)
            self._world.trace.add("FAULT", "the damaged row is mended", EVERY_JOB)

        self._scheduler.after(seconds, mend)

    def _steer(self, kind: str, story: Callable[[Job], None], *, stored: bool = False) -> None:
        jobs = [self._world.evidence.jobs[name] for name in ("steered-1", "steered-2")]
        self._operator.begin(
            kind, self._random.choice([j for j in jobs if not (stored and j.is_declared)]), story
        )

    def _release(self, *, force: bool) -> None:
        jobs = self._world.evidence.jobs.values()
        leased = [
            j for j in jobs if j.takes_shared_lease or (j.part is Part.STEERED and j.overlap != "allow")
        ]
        kind = "forced release" if force else "release"
        self._operator.begin(kind, self._random.choice(leased), partial(self._operator.release, force=force))

    def _victim(self, *roles: str) -> Member | None:
        members = [member for member in self._world.living(*roles) if member is not self._spared]
        return self._random.choice(members) if members else None

    def _reserve(self, target: str, seconds: float) -> bool:
        """Whether the target is free for a fault that must not meet another of its kind."""
        is_free = self._busy_until.get(target, 0) <= self._scheduler.seconds
        if is_free:
            self._busy_until[target] = self._scheduler.seconds + seconds
        return is_free
