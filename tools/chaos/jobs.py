"""The jobs of a run, and their ticks, worked out here and not by mongobeat. Times are in milliseconds."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any, Literal, NamedTuple

#: Shorter than many of the faults, so that leases and start marks really lapse.
LEASE_SECONDS = 3
#: A client knows MongoDB's time only as well as its last round trip lets it.
CLOCK_SLACK_SECONDS = 0.25
_EPOCH = datetime.fromtimestamp(0, UTC)
_MILLISECOND = timedelta(milliseconds=1)


def to_ms(moment: datetime) -> int:
    return (moment - _EPOCH) // _MILLISECOND


def series_name(job: str, trigger: str | None) -> str:
    """A backfill runs ticks that have run before, so its runs are judged as those of another job."""
    return f"{job} (backfill)" if trigger == "backfill" else job


def from_ms(instant: int) -> datetime:
    return _EPOCH + instant * _MILLISECOND


class Window(NamedTuple):
    """Jobs tick from `start` to `end`. Each is told that it last ran at `origin`."""

    origin: int
    start: int
    end: int


@dataclass(frozen=True)
class Job:
    name: str
    period: int
    #: How its schedule is written.
    form: Literal["duration", "timedelta", "cron"] = "duration"
    stored: bool = False
    overlap: str = "allow"
    catchup: str = "latest"
    deadline: int | None = None
    jitter: int | None = None
    acks_late: bool = False
    #: Whether some of its runs fail, and some retry.
    flaky: bool = False
    #: The lease that its task takes by itself.
    lease: str | None = None
    #: A run works for one of these times, chosen by its tick.
    work: tuple[int, ...] = (0, 0, 10, 50)
    #: The fault that is aimed at it. Such a job may stop or lose ticks, and must only never start one twice.
    victim_of: Literal["hang", "damage"] | None = None

    @property
    def leased(self) -> bool:
        return self.overlap != "allow" or self.lease is not None

    def ticks(self, window: Window) -> range:
        grid = window.start if self.form == "timedelta" else 0
        return range(window.start + (grid - window.start) % self.period, window.end + 1, self.period)

    def entry(self, window: Window) -> dict[str, Any]:
        """For `beat_schedule` or `Client.register`."""
        schedules = {
            "duration": f"{self.period}ms",
            "timedelta": self.period * _MILLISECOND,
            "cron": f"* * * * * seconds=*/{self.period // 1000}",
        }
        return {
            "task": "chaos.late" if self.acks_late else "chaos.early",
            "args": [self.name],
            "schedule": schedules[self.form],
            "overlap": self.overlap,
            "catchup": self.catchup,
            "deadline": self.deadline and self.deadline * _MILLISECOND,
            "jitter": self.jitter and self.jitter * _MILLISECOND,
            # With this, every tick of the window is owed, however late a node first sees the job.
            "last_run_at": from_ms(window.origin),
            "start_at": from_ms(window.start),
            "end_at": from_ms(window.end),
        }


_SHORT = (50, 100, 300)
_LONG = (*_SHORT, *_SHORT, *_SHORT, 1500, 4000)  # At times longer than the period, and than the lease.
#: An operator pauses and backfills these.
STEERED = (
    Job("steered-declared", 500, catchup="all", acks_late=True),
    Job("steered-stored", 500, "timedelta", stored=True, catchup="all"),
)
#: One hangs in a `BeatLazyFunc`, before its message is made. The other hangs in the middle of a publish.
HUNG_ARGUMENT = Job("hung-argument", 1000, victim_of="hang")
HUNG_RECEIVER = Job("hung-receiver", 1000, stored=True, victim_of="hang")
DAMAGED = (
    Job("damaged-declared", 1000, victim_of="damage"),
    Job("damaged-stored", 1000, stored=True, victim_of="damage"),
)
_VARIED = (
    *STEERED,
    Job("allow-latest", 500, "timedelta", jitter=200),
    Job("allow-deadline", 1000, stored=True, catchup="all", deadline=2000),
    Job("allow-retry", 1000, "cron", catchup="all", flaky=True),
    Job("allow-retry-late", 1000, stored=True, catchup="all", acks_late=True, flaky=True),
    Job("allow-slow-late", 2000, "cron", stored=True, catchup="all", acks_late=True, work=_LONG),
    Job("skip-latest", 1000, overlap="skip", work=_LONG),
    Job("skip-latest-late", 1000, stored=True, overlap="skip", acks_late=True, flaky=True, work=_LONG),
    Job("skip-all", 3000, "timedelta", stored=True, overlap="skip", catchup="all", flaky=True, work=_SHORT),
    Job("wait-latest", 1000, stored=True, overlap="wait", flaky=True, work=_LONG),
    Job("wait-all-late", 4000, "cron", overlap="wait", catchup="all", acks_late=True, work=_SHORT),
    Job("replace-latest", 1000, "timedelta", stored=True, overlap="replace", flaky=True, work=_LONG),
    Job("replace-all-late", 4000, overlap="replace", catchup="all", acks_late=True, work=_LONG),
    Job("own-lease-late", 2000, lease="own-lease-late", acks_late=True, flaky=True, work=_LONG),
    Job("shared-lease", 1000, lease="shared", work=_SHORT),
    Job("shared-lease-late", 2000, stored=True, lease="shared", acks_late=True, flaky=True, work=_LONG),
)
_PLAIN_PERIOD = 250


def jobs_for(rate: float, *, guarded: bool = True) -> list[Job]:
    """The varied jobs, and as many plain ones, four at least, as make `rate` healthy ticks a second."""
    # Without the guard there are no overlap policies, and only a node may publish for a tick.
    varied = [job for job in _VARIED if guarded or not (job.leased or job.flaky)]
    short = rate - sum(1000 / job.period for job in varied)
    count = max(4, -int(-short * _PLAIN_PERIOD // 1000))
    plain = [
        Job(f"plain-{n}", _PLAIN_PERIOD, stored=n % 2 == 1, catchup="all", acks_late=n % 4 >= 2)
        for n in range(count)
    ]
    return [*varied, *plain, HUNG_ARGUMENT, HUNG_RECEIVER, *DAMAGED]
