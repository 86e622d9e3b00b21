"""How an import changes a job's row, so that it neither repeats nor drops a tick. No I/O."""

from typing import NamedTuple

from ..errors import JobExists
from ..jobs.arguments import same_call
from ..jobs.checks import invalid
from ..jobs.definition import Definition
from ..schedules import iso
from ..ticks.owed_ticks import Owed
from ..ticks.rows import Pause, Row
from . import definitions
from .definitions import with_times
from .pauses import lift_ended, pause, resume
from .registration import Registration

#: How far ahead of MongoDB's clock a last run may be. That of a host with a fast clock must count in full, or
#: its tick would go out again here. One that is further ahead would silence the job, so it is a mistake.
MAX_AHEAD_MS = 600_000
_IMPORT = "import"  # The author of the pause of a declared job that was disabled.


class StoredArrival(NamedTuple):
    """A job to store. Its `last_run` says where it starts if it is new and has no `last_tick`."""

    job: Registration
    last_tick: int | None = None  # The source has dealt with every tick up to here.
    anchor: int | None = None  # Where the grid of a Celery interval starts, if not at the last tick.
    #: From another scheduler, which may have changed the job without running it since an earlier import.
    foreign: bool = False
    counted_runs: int = 0  # How many of its `max_runs` the job has had there.
    pauses: tuple[Pause, ...] = ()  # The details of a paused job, if the source has any.

    @property
    def name(self) -> str:
        return self.job.name

    def apply(self, row: Row, now: int) -> Row:
        arrival = self._replace(job=self.job.settled(row))
        if self.pauses and row.source == "stored":
            # A pause that has ended since the export is no difference, and must not stop the job again.
            left = tuple(each for each in self.pauses if each.until is None or each.until > now)
            arrival = arrival._replace(job=arrival.job._replace(paused=bool(left)), pauses=left)
            row = lift_ended(row, now)
        row = arrival._placed(row, now)
        if arrival._has_other_pauses(row):
            row = lift_ended(row._replace(pauses=arrival.pauses), now)
        # Like the last tick, the count only moves forward, so that an old file gives no run back.
        if row.runs_left is not None and self.counted_runs > row.counted_runs:
            return with_times(row._replace(counted_runs=self.counted_runs), now)
        return row

    def _placed(self, row: Row, now: int) -> Row:
        job, last = self.job, self.last_tick
        if last is not None:
            _check_not_ahead(job.name, last, now)
        if row.source != "stored":
            new = (job if last is None else job._replace(last_run=last)).apply(row, now)
            if last is not None:  # A tombstone's watermark stays.
                new = new._replace(watermark=max(new.watermark, last), anchor=last, ever_claimed=True)
            return with_times(new if self.anchor is None else new._replace(anchor=self.anchor), now)
        differences = self._differences(row)
        if differences and not job.replace:
            raise JobExists(
                f"job {job.name!r} exists, and the import would change its {differences}: pass --replace"
            )
        if last is not None and (_is_news(row, last) or (self.foreign and last == row.watermark)):
            if differences:
                # The source has been running the job, so the ticks of our outdated copy were never owed.
                requests = tuple(span for span in row.backlog if span.trigger != "schedule")
                row = definitions.with_definition(row, job.definition)._replace(
                    arguments=job.arguments,
                    paused=job.paused,
                    pauses=row.pauses if job.paused else (),
                    backlog=requests,
                )
                row = with_times(row, now)
            return _moved(row, last, last if self.anchor is None else self.anchor, now)
        row = job.apply(row, now)
        return row if row.paused == job.paused else (pause if job.paused else resume)(row, now)

    def _differences(self, row: Row) -> str:
        job, parts = self.job, []
        if row.definition is not None and row.definition != job.definition:
            parts.append(definitions.difference(row.definition, job.definition))
        if not same_call(row.arguments, job.arguments):
            parts.append("arguments")
        if row.paused != job.paused or self._has_other_pauses(row):
            parts.append("pause")
        return ", ".join(parts)

    def _has_other_pauses(self, row: Row) -> bool:
        ours, theirs = ({(each.reason, each.until) for each in side} for side in (self.pauses, row.pauses))
        return bool(ours) and ours != theirs


class DeclaredArrival(NamedTuple):
    """The last run and the switch of a job that the app declares, whether or not a node has seen it yet."""

    name: str
    definition: Definition
    last_tick: int | None
    paused: bool | None = None  # None if the old scheduler cannot disable an entry.
    replace: bool = False

    def apply(self, row: Row, now: int) -> Row:
        if row.source == "stored":
            raise JobExists(f"job {self.name!r} is both stored and declared: unregister the stored one")
        row = self._placed(row, now)
        # It lifts only its own pause, and does not undo an operator's resume unless it is asked to.
        is_own = any(each.by == _IMPORT and each.reason is None for each in row.pauses)
        must_pause, must_resume = bool(self.paused) and not row.paused, self.paused is False and is_own
        if (must_resume or (must_pause and row.resumed_at)) and not self.replace:
            raise JobExists(
                f"job {self.name!r} exists, and the import would change its pause: pass --replace"
            )
        if must_resume:
            return resume(row, now, lifts=lambda each: each.by == _IMPORT and each.reason is None)
        return pause(row, now, by=_IMPORT) if must_pause else row

    def _placed(self, row: Row, now: int) -> Row:
        last, is_new = self.last_tick, row.source != "declared" or row.definition is None
        if last is not None:
            _check_not_ahead(self.name, last, now)
        if is_new:
            # No node has an empty schedule hash, so the first one to start becomes the definer.
            row = definitions.declare(row, self.definition, None, "", now, last)
        if last is None:
            return row
        if is_new:
            return with_times(row._replace(watermark=max(row.watermark, last), ever_claimed=True), now)
        return _moved(row, last, last, now) if _is_news(row, last) else row


Arrival = StoredArrival | DeclaredArrival


def _is_news(row: Row, last_tick: int) -> bool:
    """A watermark moves back only while it is no more than the moment at which the job was first seen."""
    return last_tick > row.watermark or (last_tick < row.watermark == row.anchor and not row.ever_claimed)


def _moved(row: Row, mark: int, anchor: int, now: int) -> Row:
    if row.definition is None or (row.watermark, row.anchor) == (mark, anchor):
        return row
    owed = Owed(row, row.definition)
    owed.drop(mark)
    backlog = (*owed.aside, *(span for span in row.backlog if span.trigger != "schedule"))
    # `ever_claimed`, so that an older import cannot undo this one.
    return with_times(
        row._replace(watermark=mark, anchor=anchor, ever_claimed=True, ask_again_at=0, backlog=backlog), now
    )


def _check_not_ahead(name: str, last_tick: int, now: int) -> None:
    if last_tick > now + MAX_AHEAD_MS:
        raise invalid(
            name, "last run", f"{iso(last_tick)} is in the future: check the source's clock and time zone"
        )
