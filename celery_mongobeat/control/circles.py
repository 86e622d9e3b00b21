"""Finds jobs that would each wait for the other."""

from ..db.connection import Connection
from ..jobs.upstream import circle_problem
from .followed_jobs import jobs_called


def stored_circle(db: Connection, name: str, upstream: str) -> str | None:
    """Why a job of this name cannot run after that one, given the jobs that MongoDB has."""
    upstream_of: dict[str, str | None] = {}

    def job_called(called: str | None) -> str | None:
        if called is None or called == name:
            return called
        row = jobs_called(db, [called])[called]
        upstream_of[row.name] = row.definition.upstream if row.definition else None
        return row.name

    return circle_problem(name, job_called(upstream) or upstream, lambda job: job_called(upstream_of[job]))
