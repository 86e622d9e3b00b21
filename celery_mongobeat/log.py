"""The package's logger, and the fields that its records carry."""

import logging

from celery.utils.log import get_logger

from .schedules import iso

logger: logging.Logger = get_logger("celery_mongobeat")


def fields(job: str | None = None, tick: int | None = None, node: str | None = None) -> dict[str, object]:
    """The `extra` of a log call."""
    return {"job": job, "tick": None if tick is None else iso(tick), "node": node}
