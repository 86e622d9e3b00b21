"""Knows a job that is renamed in the deploy that upgrades from 0.1.0, whose rows say nothing of arguments.

If just one job of that release has gone, and just one that is otherwise equal has come, they are one job. Its
row gets the entry's identity, and `renames.py` does the rest. Should their arguments differ after all, the
deploy goes as for a job whose arguments change. Of several equal jobs, nothing tells which became which.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence

from ...control.editor import batches
from ...db.connection import Connection
from ...jobs.declared import Declared
from ...jobs.definition import Definition
from ...nodes.declarations import Declaration
from ...nodes.registry import Nodes
from ...states import Source
from ...ticks.reading import Rows
from ...ticks.rows import Row
from .queries import DeclaredRow, DeployQueries


def identify_renamed_jobs(
    db: Connection, jobs: Mapping[str, Declared], identity_of: Callable[[str, Definition], str]
) -> None:
    """Before this node defines a job. Afterwards, the last release's rows look like any old orphans."""
    queries = DeployQueries(db)
    last_hashes = {node.schedule_hash for node in Nodes(db).on_record() if node.is_of_0_1_0}
    if not last_hashes and queries.has_declarations():
        return
    declared = queries.declared_rows()
    of_0_1_0 = [row for row in declared if not row.has_declaration]
    last_hashes = last_hashes or _last_hashes(of_0_1_0, jobs)
    unnamed = tuple({f"{job.unnamed.task}(" for job in jobs.values() if job.unnamed})
    names = [
        row.name
        for row in of_0_1_0
        if row.schedule_hash in last_hashes and row.name not in jobs and not row.name.startswith(unnamed)
    ]
    gone: dict[Definition, list[Row]] = defaultdict(list)
    for batch in batches(names, len):
        for row in Rows(db).read(batch).values():
            # A new job must not inherit the end of one that has finished.
            if row.definition and row.due_at is not None and not row.orphaned_at:
                gone[row.definition].append(row)
    come: dict[Definition, list[str]] = defaultdict(list)
    for name in jobs.keys() - {row.name for row in declared} if gone else ():
        if (definition := as_0_1_0_read_it(jobs[name])) and not jobs[name].unnamed:
            come[definition].append(name)
    queries.give_declarations(
        {
            gone[definition][0].name: _with_identity(identity_of(alike[0], definition))
            for definition, alike in come.items()
            if len(alike) == len(gone[definition]) == 1
        }
    )


def find_revived_rows(
    db: Connection, rows: Sequence[Row], jobs: Mapping[str, Declared], declarations: Mapping[str, Declaration]
) -> dict[str, Row]:
    """For jobs that have moved, the rows that a node of 0.1.0 has since made under their old names."""
    old_names = {name: row for row in rows for name in row.other_names if name not in jobs}
    found, new_declarations = {}, {}
    for old_name, other in Rows(db).read(old_names).items():
        name = old_names[old_name].name
        declaration = _with_identity(declarations[name].identity)
        is_equal = other.definition is not None and other.definition == jobs[name].definition
        if other.source == Source.DECLARED and is_equal and other.declaration in (None, declaration):
            found[name], new_declarations[old_name] = other, declaration
    DeployQueries(db).give_declarations(new_declarations)
    return found


def as_0_1_0_read_it(job: Declared) -> Definition | None:
    if job.definition is None or job.earlier is None:
        return job.definition
    return job.definition._replace(schedule=job.earlier.schedule, end_at=job.earlier.end_at)


def _last_hashes(rows: Sequence[DeclaredRow], jobs: Mapping[str, Declared]) -> set[str]:
    """With no node of 0.1.0 left to ask: the last one has given its hash to each job that it declared."""
    kept = [row for row in rows if row.name in jobs]
    return {max(kept or rows, key=lambda row: row.watermark).schedule_hash} if rows else set()


def _with_identity(identity: str) -> Declaration:
    """Without a schedule hash, so that the row still counts as defined by 0.1.0."""
    return Declaration("", "", "", "", identity, ())
