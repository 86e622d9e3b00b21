"""The Celery app of the nodes and workers. All that a worker does with a message goes into the journal."""

import json
import os
import random
import secrets
import time
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from celery import Celery, signals
from celery.beat import BeatLazyFunc
from kombu import Exchange, Queue

import celery_mongobeat as mongobeat
from chaos import network, rabbit, workflows
from chaos.broker import TRANSPORT_OPTIONS
from chaos.evidence import job_and_tick
from chaos.faults import NODES
from chaos.job_faults import hang_file
from chaos.jobs import HUNG_ARGUMENT, HUNG_RECEIVER, LEASE_SECONDS, Job, Window, jobs_for, to_ms
from harness import record, wait_for

_LOOK_SECONDS = 0.1
_IS_NODE = os.environ["HARNESS_PROCESS"] in NODES
_IS_RABBITMQ = os.environ["CELERY_BROKER_URL"].startswith("amqp:")
_IS_GUARDED = os.environ["CHAOS_GUARD"] == "on"

JOBS = {job.name: job for job in jobs_for(float(os.environ["CHAOS_RATE"]), guarded=_IS_GUARDED)}

# The window is fixed only when every process has come this far, so slow imports take nothing from it.
record(event="loaded")
_window_file = Path(os.environ["CHAOS_WINDOW"])
wait_for(_window_file.exists, 600, "the window")
_window = Window(*json.loads(_window_file.read_text()))

app = Celery("chaos")
app.conf.update(
    beat_schedule={job.name: job.entry(_window) for job in JOBS.values() if not job.stored},
    mongobeat_lease_seconds=LEASE_SECONDS,
    broker_transport_options=TRANSPORT_OPTIONS,
    broker_connection_retry_on_startup=True,
    broker_connection_max_retries=None,
    worker_enable_remote_control=False,
    worker_prefetch_multiplier=8,
    # On a busy machine a pool process may need more than the default 4 s to start.
    worker_proc_alive_timeout=60,
)
if _IS_RABBITMQ:
    app.conf.task_queues = [Queue(rabbit.QUEUE, Exchange(rabbit.EXCHANGE, "topic"), rabbit.QUEUE)]
    # Without confirms, a broker that dies would lose a worker's retry unnoticed. Nodes keep the defaults.
    app.conf.broker_transport_options = {} if _IS_NODE else {"confirm_publish": True}
if _IS_NODE:
    network.use_links()
if _IS_GUARDED:
    mongobeat.install(app)
    app.conf.beat_schedule |= workflows.entries(_window)


def _hang_if_told(job: Job) -> str:
    while hang_file(_window_file.parent, job.name).exists():
        time.sleep(_LOOK_SECONDS)
    return job.name


app.conf.beat_schedule[HUNG_ARGUMENT.name]["args"] = [BeatLazyFunc(_hang_if_told, HUNG_ARGUMENT)]


class PlannedError(Exception):
    pass


@app.task(name="chaos.early", bind=True, throws=(PlannedError, mongobeat.MongobeatError))
def early(task: Any, name: str) -> None:
    _run(task, JOBS[name])


@app.task(name="chaos.late", bind=True, throws=(PlannedError, mongobeat.MongobeatError), acks_late=True)
def late(task: Any, name: str) -> None:
    _run(task, JOBS[name])


@app.task(name=workflows.STEP, bind=True, throws=(PlannedError, mongobeat.MongobeatError))
def step(task: Any, name: str, then: str) -> None:
    if (tick := mongobeat.current_tick()) is None:
        return
    about = {"job": tick.job, "tick": to_ms(tick.scheduled_at), "name": name}
    dice = random.Random(str(about))
    record(event="step started", **about)
    with mongobeat.lease() as run:
        for _ in range(dice.choice([1, 2, 6])):
            now = time.monotonic()  # Before the look at the flag, as in `_work`.
            run.check()
            record(event="step held", at=now, **about)
            time.sleep(_LOOK_SECONDS)
    if dice.random() < 0.05:
        raise PlannedError
    record(event="step done", **about)
    if then == "send":
        workflows.step("b").delay()
        workflows.step("c").delay()
    elif then == "replace":
        task.replace(workflows.step("b") | workflows.step("c"))


def _run(task: Any, job: Job) -> None:
    delivery, retries = task.request.chaos_delivery, task.request.retries
    record(event="started", delivery=delivery)
    dice = random.Random(f"{job.name} {mongobeat.current_tick().scheduled_at} {retries}")
    outcome = dice.choice(["done", "done", "failed", "retry", "retry"]) if job.flaky else "done"
    if outcome == "retry" and retries == 2:
        outcome = "done"
    try:
        with mongobeat.lease(job.lease) if job.leased else nullcontext() as run:
            _work(delivery, run, dice.choice(job.work) / 1000)
            record(event="ended", delivery=delivery, outcome=outcome)
            if outcome == "retry":  # Inside the block, so that a prompt retry can meet its own lease.
                raise task.retry(countdown=dice.choice([0, 1]))
            if outcome == "failed":
                raise PlannedError
    except mongobeat.MongobeatError as error:
        outcomes = {mongobeat.LeaseHeld: "refused", mongobeat.LeaseLost: "aborted"}
        outcome = next((word for kind, word in outcomes.items() if isinstance(error, kind)), "failed")
        record(event="ended", delivery=delivery, outcome=outcome)
        raise


def _work(delivery: str, run: Any, seconds: float) -> None:
    if run is None:
        time.sleep(seconds)
        return
    end = time.monotonic() + seconds
    while True:
        # The time first: if the flag is still down after it, the lease was held then, even if the process
        # is frozen between any two of these lines.
        now = time.monotonic()
        run.check()
        record(event="held", delivery=delivery, lease=run.name, token=run.token, at=now)
        if now >= end:
            return
        time.sleep(min(_LOOK_SECONDS, end - now))


# These signals come from Celery, outside mongobeat's guard. A worker goes by its process group, which its
# pool shares and a restart changes.


@signals.before_task_publish.connect
def _publishing(headers: dict[str, Any], **_: Any) -> None:
    headers[rabbit.ID_HEADER] = secrets.token_hex(8)
    if _IS_NODE and headers["mongobeat_job"] == HUNG_RECEIVER.name:
        _hang_if_told(HUNG_RECEIVER)


@signals.after_task_publish.connect
def _published(headers: dict[str, Any], **_: Any) -> None:
    if _IS_NODE:
        job, tick = job_and_tick(headers)
        record(event="published", job=job, tick=tick)


@signals.task_received.connect
def _received(request: Any, **_: Any) -> None:
    message = request.message.headers[rabbit.ID_HEADER] if _IS_RABBITMQ else request.message.delivery_tag
    record(event="received", message=message, worker=os.getpgrp())


@signals.task_prerun.connect
def _entered(task: Any, **_: Any) -> None:
    request = task.request
    request.chaos_delivery = secrets.token_hex(8)
    job, tick = job_and_tick(vars(request))
    record(
        event="entered",
        delivery=request.chaos_delivery,
        message=request.get(rabbit.ID_HEADER) if _IS_RABBITMQ else request.properties["delivery_tag"],
        worker=os.getpgrp(),
        job=job,
        tick=tick,
        retries=request.retries,
    )


@signals.task_postrun.connect
def _returned(task: Any, state: str, **_: Any) -> None:
    record(event="returned", delivery=task.request.chaos_delivery, state=state)
