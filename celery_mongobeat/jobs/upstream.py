"""Checks the chain of jobs that a job with `@after` waits for."""

from collections.abc import Callable

MAX_CHAIN = 100


def circle_problem(name: str, upstream: str, upstream_of: Callable[[str], str | None]) -> str | None:
    """Why a job of this name cannot run after that one, if it cannot."""
    chain = [name]
    job: str | None = upstream
    while job is not None and job not in chain:
        if len(chain) > MAX_CHAIN:
            return f"it would end a chain of over {MAX_CHAIN} jobs that each run after another: shorten that"
        chain.append(job)
        job = upstream_of(job)
    if job != name:  # A circle further up is its own jobs' fault.
        return None
    circle = " after ".join(repr(each[:100]) for each in [*chain[:6], name])
    return f"that makes a circle ({circle}): give one of these jobs another schedule"
