"""Every error that mongobeat raises."""

from celery.exceptions import Ignore


class MongobeatError(Exception):
    """The root of all errors in this package."""


class ConfigError(MongobeatError):
    """A setting is missing or wrong. The message names it."""


class InvalidJob(MongobeatError):
    """A job, or a request about one, is refused. The message names the field and the fix."""


class JobExists(MongobeatError):
    """The name is taken by a job with another definition."""


class JobNotFound(MongobeatError):
    """No job has this name."""


class StoreUnavailable(MongobeatError):
    """MongoDB did not answer in time, or refused. A write may still have been applied."""


class LeaseHeld(MongobeatError, Ignore):  # type: ignore[misc]
    """Someone else holds the lease. Celery treats this as `Ignore`: no failure, no result."""


class LeaseLost(MongobeatError):
    """The run no longer holds its lease and must stop."""
