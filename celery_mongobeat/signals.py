"""Celery signals about ticks and runs.

Each is sent with `job` (the name), `tick` (an aware datetime, or None for a task called by hand) and
`task_id`. The sender is the job's name. A receiver that raises is logged and stops nothing.
"""

from celery.utils.dispatch import Signal as _Signal

__all__ = ["job_alert", "lease_lost", "run_failed", "run_succeeded", "tick_sent", "tick_skipped"]

#: In beat, once the broker has the message.
tick_sent = _Signal(name="mongobeat.tick_sent")
#: In beat, for a tick or a span of ticks that is skipped or missed. Adds `reason`.
tick_skipped = _Signal(name="mongobeat.tick_skipped")
#: In the worker. Adds `result`.
run_succeeded = _Signal(name="mongobeat.run_succeeded")
#: In the worker, for a run that raised or was aborted. Adds `error`, an exception.
run_failed = _Signal(name="mongobeat.run_failed")
#: In the worker, when a run's abort flag turns true. Adds `reason`.
lease_lost = _Signal(name="mongobeat.lease_lost")
#: In one beat node, off its loop, when a job gets into trouble and when that ends. Also once for each
#: backfill that has a failure: only then is `tick` set. `task_id` is None.
#: Adds `event` (trouble, paused, recovered or closed), `trouble` (None at the end),
#: `message` and `labels`.
job_alert = _Signal(name="mongobeat.job_alert")
