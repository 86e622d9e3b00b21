"""Settles the declared jobs whose meaning depends on what MongoDB holds, before the node announces them.

Its schedule hash is then that of an earlier release's node which declares the same jobs.
"""

from collections.abc import Callable, Mapping, Sequence

from ..db.connection import Connection
from ..jobs.declared import Declared
from ..jobs.definition import Definition
from ..jobs.readings import differences
from ..log import fields, logger
from ..schedules.starts import is_clock_reading
from ..states import Source
from ..text import printable
from ..ticks.reading import Rows

_ROWS_PER_READ = 1000


def settled_jobs(
    db: Connection,
    jobs: Mapping[str, Declared],
    held_elsewhere: Callable[[Sequence[str]], Mapping[str, Definition]],
) -> Mapping[str, Declared]:
    """`held_elsewhere` gives the definitions of those of some jobs that have their rows under other names."""
    names = [name for name, job in jobs.items() if _depends_on_row(job)]
    settled: dict[str, Declared] = {}
    for start in range(0, len(names), _ROWS_PER_READ):
        rows = Rows(db).read(names[start : start + _ROWS_PER_READ])
        held = {name: row.declared_definition for name, row in rows.items() if row.source == Source.DECLARED}
        held |= held_elsewhere([name for name in rows if name not in held])
        settled |= {name: jobs[name].settled(name, held.get(name)) for name in rows}
    for name, job in settled.items():
        _log(name, jobs[name], job)
    return {**jobs, **settled} if settled else jobs


def _depends_on_row(job: Declared) -> bool:
    return job.earlier is not None or (
        job.definition is not None and is_clock_reading(job.definition.start_at)
    )


def _log(name: str, given: Declared, settled: Declared) -> None:
    if settled.error:
        logger.error("Left out invalid %s", printable(settled.error), extra=fields(name))
    elif given.definition and given.earlier and settled.definition:
        keeps_schedule = settled.definition.schedule == given.earlier.schedule
        if keeps_schedule and (given.earlier.refusal or settled.definition != given.definition):
            advice = printable(" ".join(differences(given.definition, given.earlier)))
            logger.warning(
                "Job %r would be read in another way if it were new. %s", name, advice, extra=fields(name)
            )
