"""The app of the node and the worker that run a pool's jobs. Each run records when it began and ended."""

import time

from benchmarks.app import app, workload
from benchmarks.workload import POOL, SLOW_TASK
from harness import record

app.conf.mongobeat_pools = {POOL: workload.slots}


@app.task(name=SLOW_TASK)
def slow(key, seconds):
    began = time.monotonic()
    time.sleep(seconds)
    record(key=key, began=began, ended=time.monotonic())
