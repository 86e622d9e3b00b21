"""Finds jobs that would each wait for the other."""

from ..db.connection import Connection
from ..jobs.definition import Definition
from ..jobs.upstream import circle_problem
from ..ticks.reading import Rows


def stored_circle(db: Connection, name: str, upstream: str) -> str | None:
    """Why a job of this name cannot run after that one, given the jobs that MongoDB has."""

    def definition_of(job: str) -> Definition | None:
        return Rows(db).read([job])[job].definition

    return circle_problem(name, upstream, definition_of)
