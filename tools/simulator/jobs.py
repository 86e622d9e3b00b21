"""The jobs of a round, and which ticks each should have."""

import math
import zlib
from dataclasses import dataclass, field
from enum import Enum, auto
from random import Random
from typing import Any, NamedTuple

from simulator.scheduler import EPOCH_MS

#: No worker takes from this queue. Its ticks are followed as far as the broker and history.
CROWD_QUEUE = "crowd"
SHARED_LEASE = "shared"
POOLS = {"crm": 2}


class Part(Enum):
    """What a job is there for."""

    HEALTHY = auto()  # Nothing is ever done to the job itself.
    CROWD = auto()  # Likewise, but one of many that make large batches.
    STEERED = auto()  # The operator, or a deploy, changes it.
    HANGS = auto()  # The app's code for it hangs in beat at times.
    DAMAGED = auto()  # Its row is damaged at times.
    REFUSED = auto()  # The broker refuses its queue at times.
    STOPPED = auto()  # Something stops its runs, until that has been noticed.
    WAITING = auto()  # It waits for a pool or for a run, so no calendar says when its ticks go out.


class Setting(NamedTuple):
    """What a job is set to do. Without a period, it is not registered."""

    period_ms: int | None
    is_paused: bool = False


class Stretch(NamedTuple):
    """Until the next stretch, the job has one of these settings. During a change, nobody knows which."""

    start: float
    settings: tuple[Setting, ...]


@dataclass
class Job:
    name: str
    period_ms: int
    part: Part = Part.HEALTHY
    is_declared: bool = False
    overlap: str = "allow"
    catchup: str = "latest"
    deadline_ms: int | None = None
    jitter_ms: int = 0
    stall_after_ms: int | None = None
    pool: str | None = None
    schedule: str | None = None  # In place of the period.
    # The task.
    acks_late: bool = False
    work_seconds: float = 0.01  # The longest that a run takes.
    takes_shared_lease: bool = False
    retry_share: float = 0.0
    failure_share: float = 0.0
    timeline: list[Stretch] = field(default_factory=list, repr=False)

    def __post_init__(self) -> None:
        self.timeline = [Stretch(EPOCH_MS, (Setting(None), Setting(self.period_ms)))]

    @property
    def task(self) -> str:
        return "work_acks_late" if self.acks_late else "work"

    @property
    def queue(self) -> str:
        return CROWD_QUEUE if self.part is Part.CROWD else self.name

    @property
    def upstream(self) -> str | None:
        kind, _, name = (self.schedule or "").partition(" ")
        return name if kind == "@after" else None

    @property
    def delay_ms(self) -> int:
        """The documented jitter, which the name decides."""
        return (zlib.crc32(self.name.encode()) * self.jitter_ms) >> 32

    @property
    def is_healthy(self) -> bool:
        return self.part in (Part.HEALTHY, Part.CROWD)

    @property
    def setting(self) -> Setting:
        """The last one that was asked for."""
        return self.timeline[-1].settings[-1]

    def entry(self, period_ms: int) -> dict[str, Any]:
        """For `beat_schedule`, and for `Client.register`."""
        entry: dict[str, Any] = {
            "task": self.task,
            "schedule": self.schedule or f"{period_ms}ms",
            "options": {"queue": self.queue},
        }
        entry |= {"overlap": self.overlap, "catchup": self.catchup, "pool": self.pool}
        durations = {
            "deadline": self.deadline_ms,
            "jitter": self.jitter_ms,
            "stall_after": self.stall_after_ms,
        }
        return entry | {option: f"{ms}ms" for option, ms in durations.items() if ms}

    def begin_change(self, now_ms: float, setting: Setting) -> None:
        self.timeline.append(Stretch(now_ms, (*self.timeline[-1].settings, setting)))

    def end_change(self, now_ms: float) -> None:
        self.timeline.append(Stretch(now_ms, (self.setting,)))

    def ticks(self, end_ms: float) -> dict[int, "Expected"]:
        """Every tick up to then that the job may have had, in order."""
        ticks = {}
        ends = [stretch.start for stretch in self.timeline[1:]] + [math.inf]
        for (start, settings), end in zip(self.timeline, ends, strict=True):
            first, last = int(start) + 1, int(min(end, end_ms))
            periods = {setting.period_ms for setting in settings if setting.period_ms}
            for at in sorted({at for p in periods for at in range(-(-first // p) * p, last + 1, p)}):
                having = [each for each in settings if each.period_ms and at % each.period_ms == 0]
                ticks[at] = Expected(
                    is_certain=len(having) == len(settings),
                    may_be_sent=any(not each.is_paused for each in having),
                    may_be_paused=any(each.is_paused for each in having),
                )
        return ticks


class Expected(NamedTuple):
    is_certain: bool = True
    may_be_sent: bool = True
    may_be_paused: bool = False


def few_jobs(random: Random, *, guarded: bool) -> list[Job]:
    """One job for each part, and a few healthy ones with options that the seed chooses."""
    jobs = [
        Job("plain", 1000, is_declared=random.random() < 0.5),
        Job("in-order", random.choice([500, 1000]), is_declared=random.random() < 0.5, catchup="all"),
        Job("hangs", 3000, Part.HANGS, is_declared=True),
        Job("damaged", 3000, Part.DAMAGED, is_declared=random.random() < 0.5),
        Job("refused", 3000, Part.REFUSED, is_declared=random.random() < 0.5),
        Job("deployed", 2000, Part.STEERED, is_declared=True, catchup=random.choice(["latest", "all"])),
        _with_options(random, "steered-1", Part.STEERED, guarded),
        _with_options(random, "steered-2", Part.STEERED, guarded),
        *(_with_options(random, f"job-{number}", Part.HEALTHY, guarded) for number in (1, 2, 3)),
    ]
    for name in ("leases-1", "leases-2"):
        jobs.append(Job(name, 3000, takes_shared_lease=True, work_seconds=6, acks_late=random.random() < 0.5))
    return jobs


def job_to_stop(random: Random) -> Job:
    overlap = random.choice(["allow", "skip", "wait"])
    return Job("stopped", 4000, Part.STOPPED, is_declared=True, overlap=overlap, stall_after_ms=15_000)


def waiting_jobs(random: Random) -> list[Job]:
    """Four jobs that ask more of their pool than it can give, two with `@after`, and one with `@delay`."""

    def job(name: str, **options: Any) -> Job:
        chosen = {"is_declared": random.random() < 0.5, "acks_late": random.random() < 0.5}
        return Job(name, 2000, Part.WAITING, retry_share=0.1, failure_share=0.2, **chosen, **options)

    overlaps = ("allow", "allow", "skip", "wait")
    return [
        *(job(f"pooled-{n}", pool="crm", overlap=each, work_seconds=5) for n, each in enumerate(overlaps, 1)),
        job("delayed", schedule="@delay 500ms", work_seconds=1),
        job("after-1", schedule="@after delayed", catchup="all"),
        job("after-2", schedule="@after pooled-1", catchup="all", pool="crm"),
    ]


def crowd(random: Random, size: int) -> list[Job]:
    return [
        Job(
            f"crowd-{number:03}",
            1000,
            Part.CROWD,
            is_declared=number % 10 == 0,
            catchup="all" if random.random() < 0.3 else "latest",
        )
        for number in range(size)
    ]


def _with_options(random: Random, name: str, part: Part, guarded: bool) -> Job:
    period_ms = random.choice([1000, 2000, 3000])
    overlap = random.choice(["allow", "skip", "wait", "replace"]) if guarded else "allow"
    catchup = random.choice(["latest", "latest", "all"])
    # A backlog that waits for each run drains only if runs are shorter than the period.
    longest_seconds = period_ms / 4000 if catchup == "all" and overlap != "allow" else 8
    return Job(
        name,
        period_ms,
        part,
        is_declared=name != "steered-1" and random.random() < 0.5,
        overlap=overlap,
        catchup=catchup,
        deadline_ms=random.choice([None, None, 4000]) if catchup == "latest" else None,
        jitter_ms=random.choice([0, 0, 900]),
        acks_late=random.random() < 0.5,
        work_seconds=random.choice([0.01, longest_seconds]),
        retry_share=random.choice([0, 0.1]),
        failure_share=random.choice([0, 0.1]),
    )
