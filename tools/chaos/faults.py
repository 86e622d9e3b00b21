"""Draws the faults of a run from its seed, and inflicts them."""

import random
import time
from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

from chaos.evidence import Fault
from chaos.jobs import DAMAGED, HUNG_ARGUMENT, HUNG_RECEIVER, STEERED
from chaos.network import Network
from harness import Process
from harness.server import Server
from harness.sharded import COLLECTIONS

NODES = ("node1", "node2", "node3")
WORKERS = ("worker1", "worker2")

_KINDS = ("kill", "freeze", "restart")
_DECK = (
    *((kind, part) for kind in _KINDS for part in ("node", "worker", "mongodb", "broker")),
    ("step down", "mongodb"),
    # A node is between claim and confirmation for only a moment, so it takes more tries to catch one there.
    ("kill", "node"),
    ("freeze", "node"),
    *[("slow", "link")] * 2,
    *((kind, "job") for kind in ("hang", "damage", "pause", "backfill")),
)
#: A shard has one member, which cannot step down. A move is over in a moment, so it takes more tries.
_SHARDED_DECK = (*(card for card in _DECK if card[0] != "step down"), *[("move", "chunk")] * 6)
KINDS = tuple(dict.fromkeys(kind for kind, _ in (*_DECK, *_SHARDED_DECK)))
#: Without its secondaries a primary takes writes that it cannot confirm, and that may be rolled back.
_MEMBERS = ("primary", "primary", "secondary", "secondaries")
_TARGETS = {"node": NODES, "worker": WORKERS, "mongodb": _MEMBERS, "broker": ("broker",)}
_SHARDED_TARGETS = _TARGETS | {"mongodb": ("east", "west", "config", "router", "fast router")}
#: One slow node has its claims taken over by the others. If all are slow, they still have to send.
ALL_NODES = "all nodes"
_LINKS = [f"{near} to {far}" for near in (*NODES, *[ALL_NODES] * 3) for far in ("mongodb", "broker")]
_TARGETS_BY_KIND = {
    "step down": ["primary"],
    "move": COLLECTIONS,
    "slow": _LINKS,
    "hang": [HUNG_ARGUMENT.name, HUNG_RECEIVER.name],
    "damage": [job.name for job in DAMAGED],
    "pause": [job.name for job in STEERED],
    "backfill": [job.name for job in STEERED],
}
#: Keys of a stored row, and values that are wrong for each of them.
_FIELDS = ("runCount", "rev", "mark", "due", "wake", "pace", "pending", "sent", "def", "def.schedule", "call")
_WRONG_VALUES = (None, "damaged", [None])
#: From shorter than any time limit, to longer than a lease, a node's ownership and the visibility timeout.
_SECONDS = (0.3, 1, 2, 4, 7, 10)
#: These must stop no healthy job, so they last well beyond the silence that the checker allows.
_LASTING_KINDS, _LASTING_SECONDS = ("slow", "hang", "damage"), 30
_GRACE_SECONDS = 15  # From SIGTERM to SIGKILL.


class Planned(NamedTuple):
    at: float  # Seconds into the run.
    kind: str
    part: str
    target: str
    seconds: float
    damage: tuple[str, Any] | None = None  # A field, and the value that it gets.

    def cut_short(self, seconds_left: float) -> "Planned":
        """A lasting fault ends with the last tick, after which no job could go silent."""
        if self.kind not in _LASTING_KINDS:
            return self
        return self._replace(seconds=max(1, min(self.seconds, seconds_left)))

    def __str__(self) -> str:
        damage = " ({} = {!r})".format(*self.damage) if self.damage else ""
        has_length = self.kind not in ("restart", "step down", "move", "backfill")
        return f"{self.kind} {self.target}{damage}" + has_length * f" for {self.seconds:.3g} s"

    @property
    def lane(self) -> str:
        """The faults of one lane come one after another. Those of different lanes overlap."""
        if self.kind == "backfill":  # So that one can come during a pause.
            return self.kind
        return self.part if self.part in ("mongodb", "chunk", "link") else self.target


def kinds_for(*, sharded: bool) -> set[str]:
    return {kind for kind, _ in (_SHARDED_DECK if sharded else _DECK)}


def plan(
    seed: int, seconds: float, gap: float, kinds: Collection[str] = KINDS, *, sharded: bool = False
) -> list[Planned]:
    """One fault for each `gap` seconds, dealt from a shuffled deck so that every kind has its turn."""
    dice = random.Random(seed)
    cards = [card for card in (_SHARDED_DECK if sharded else _DECK) if card[0] in kinds]
    targets = _SHARDED_TARGETS if sharded else _TARGETS
    faults, deck = [], []
    for at in sorted(dice.uniform(0, seconds) for _ in range(int(seconds / gap))):
        deck = deck or dice.sample(cards, len(cards))
        kind, part = deck.pop()
        target = dice.choice(_TARGETS_BY_KIND.get(kind) or targets[part])
        length = _LASTING_SECONDS if kind in _LASTING_KINDS else dice.choice(_SECONDS)
        damage = (dice.choice(_FIELDS), dice.choice(_WRONG_VALUES)) if kind == "damage" else None
        faults.append(Planned(at, kind, part, target, length, damage))
    return faults


def hit_process(fault: Planned, process: Process) -> Iterator[Fault]:
    """Each of these returns when its target is on its way back."""
    yield from revive(fault.part, process)
    began, pid, kind = time.monotonic(), process.pid, fault.kind
    if kind == "freeze":
        process.freeze()
        time.sleep(fault.seconds)
        process.thaw()
    else:
        if kind == "restart":
            try:
                process.terminate(_GRACE_SECONDS)
            except TimeoutError:
                kind = "kill"
        process.kill()
        time.sleep(fault.seconds if fault.kind == "kill" else 0)
        process.restart()
    yield Fault(kind, fault.part, process.name, began, time.monotonic(), pid)


def revive(part: str, process: Process) -> Iterator[Fault]:
    """Start a process again that has ended by itself."""
    if not process.alive:
        now = time.monotonic()
        yield Fault("exit", part, f"{process.name}, with {process.returncode}", now, now, process.pid)
        process.restart()


def hit_link(fault: Planned, network: Network) -> Iterator[Fault]:
    began = time.monotonic()
    near, _, far = fault.target.partition(" to ")
    with network.slow(NODES if near == ALL_NODES else [near], far):
        time.sleep(fault.seconds)
    yield Fault(fault.kind, fault.part, fault.target, began, time.monotonic())


def hit_broker(fault: Planned, broker: Server) -> Iterator[Fault]:
    began = time.monotonic()
    hit_servers(fault, [broker])
    yield Fault(fault.kind, fault.part, fault.target, began, time.monotonic())


def hit_servers(fault: Planned, servers: Sequence) -> None:
    for server in servers:
        {"kill": server.kill, "freeze": server.freeze, "restart": server.stop}[fault.kind]()
    time.sleep(0 if fault.kind == "restart" else fault.seconds)
    for server in servers:
        server.thaw()
        server.start(wait=False)
    for server in servers:
        server.start()
