"""What the checker goes by. Ticks are wall-clock milliseconds; all other times are monotonic seconds."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal, NamedTuple, Self

from chaos.jobs import Job, Window, series_name, to_ms
from chaos.workflows import UNFOLLOWED, Workflows

Place = Literal["queued", "popped", "filed", "acknowledged"]


@dataclass
class Delivery:
    """One pass of a message through a worker's pool. A time that never came is infinite."""

    job: str
    tick: int
    retries: int
    message: str
    worker: int
    #: Celery handed it to the guard.
    entered: float
    #: The guard let the task's body begin.
    started: float = math.inf
    #: The true wall clock at `started`, in milliseconds.
    started_on_clock: float = math.inf
    ended: float = math.inf
    #: The body's own word: done, failed, retry, aborted, or refused by `lease()`.
    outcome: str | None = None
    #: The guard gave control back to Celery, with `state`.
    returned: float = math.inf
    state: str | None = None
    lease: str | None = None
    token: int = 0
    #: When the body saw that it held the lease, unaborted.
    held: list[float] = field(default_factory=list)


@dataclass
class Message:
    """A publish that the broker took. One left "popped" was lost on its way from Redis to a worker."""

    id: str
    job: str
    tick: int
    retries: int
    place: Place = "queued"

    @classmethod
    def from_headers(cls, message_id: str, headers: Mapping[str, Any], place: Place = "queued") -> Self:
        return cls(message_id, *job_and_tick(headers), headers["retries"], place)


def job_and_tick(headers: Mapping[str, Any]) -> tuple[str, int]:
    if "mongobeat_job" not in headers:
        return UNFOLLOWED, 0
    job = series_name(headers["mongobeat_job"], headers.get("mongobeat_trigger"))
    return job, to_ms(datetime.fromisoformat(headers["mongobeat_tick"]))


class Publish(NamedTuple):
    """A node handed a message to its broker's client. The broker may never have got it."""

    job: str
    tick: int
    at: float


class Backfill(NamedTuple):
    job: str
    ticks: Sequence[int]
    #: How many runs the client said that it had asked for. None if MongoDB did not answer.
    answer: int | None


class Entry(NamedTuple):
    """Mongobeat's own word on `count` ticks, from `first` to `last`, which it gave at `at`."""

    job: str
    status: str
    first: int
    last: int
    count: int
    at: int
    reason: str | None


class Fault(NamedTuple):
    """A fault as it happened. A restart that had to end in SIGKILL is a kill; "exit" is an unasked end."""

    kind: Literal[
        "kill",
        "freeze",
        "restart",
        "step down",
        "move",
        "slow",
        "hang",
        "damage",
        "pause",
        "backfill",
        "exit",
    ]
    part: Literal["node", "worker", "mongodb", "chunk", "broker", "link", "job"]
    target: str
    began: float
    healed: float
    #: The process group of a node or worker.
    process: int | None = None
    #: Of a pause: from the return of `pause` to the call of `resume`.
    in_force: tuple[float, float] | None = None


class Journal(NamedTuple):
    deliveries: list[Delivery]
    #: For each message, the workers that took it from the broker.
    receivers: dict[str, set[int]]
    publishes: list[Publish]


class Evidence(NamedTuple):
    jobs: Sequence[Job]
    window: Window
    journal: Journal
    messages: Sequence[Message]
    faults: Sequence[Fault]
    history: Sequence[Entry]
    #: Whether the cluster finished its work in time after the last fault.
    drained: bool = True
    backfills: Sequence[Backfill] = ()
    #: The wall clock less the monotonic one, in seconds.
    clock_offset: float = 0
    guarded: bool = True
    workflows: Workflows = Workflows()

    def monotonic(self, instant: int) -> float:
        return instant / 1000 - self.clock_offset

    def pauses(self, job: str) -> list[Fault]:
        return [fault for fault in self.faults if fault.kind == "pause" and fault.target == job]


def read_journal(lines: Iterable[Mapping[str, Any]]) -> Journal:
    deliveries: dict[str, Delivery] = {}
    receivers: dict[str, set[int]] = {}
    publishes: list[Publish] = []
    for line in lines:
        now, delivery = line["monotonic"], deliveries.get(line.get("delivery", ""))
        match line["event"]:
            case "published":
                publishes.append(Publish(line["job"], line["tick"], now))
            case "received":
                receivers.setdefault(line["message"], set()).add(line["worker"])
            case "entered":
                about = (line[key] for key in ("job", "tick", "retries", "message", "worker"))
                deliveries[line["delivery"]] = Delivery(*about, entered=now)
            case "started":
                delivery.started, delivery.started_on_clock = now, line["time"] * 1000
            case "held":
                delivery.lease, delivery.token = line["lease"], line["token"]
                delivery.held.append(line["at"])
            case "ended":
                delivery.ended, delivery.outcome = now, line["outcome"]
            case "returned":
                delivery.returned, delivery.state = now, line["state"]
    return Journal(list(deliveries.values()), receivers, publishes)
