"""A Celery app for any number of beats. It takes MONGOBEAT_URL and CELERY_BROKER_URL from the environment.

Run it with `scripts/demo` or `docker compose up`.
"""

import json
import os
import time

from celery import Celery, group

import celery_mongobeat as mongobeat

app = Celery("shop")
# MongoDB as a broker is polled, by default only once a second.
app.conf.broker_transport_options = {"polling_interval": 0.1}
app.conf.beat_schedule = {
    # With catchup "all", a tick that no beat could send in time goes out late instead of being missed.
    "poll-orders": {"task": "shop.poll_orders", "schedule": "1s", "catchup": "all"},
    "sample-prices": {"task": "shop.sample_prices", "schedule": "200ms", "catchup": "all"},
    # It runs for longer than its period, so some of its ticks are skipped.
    "export": {"task": "shop.export", "schedule": "2s", "overlap": "skip", "lease_seconds": 10},
}
mongobeat.install(app)


@app.task(name="shop.poll_orders")
def poll_orders() -> None:
    note("start")


@app.task(name="shop.sample_prices")
def sample_prices() -> None:
    note("start")


@app.task(name="shop.export")
def export() -> None:
    with mongobeat.lease() as run:
        note("start")
        for _batch in range(6):
            # Stands in for real work. It ends early, with True, if the lease is lost.
            if run.wait(0.5):
                break
        note("end")


@app.task(name="shop.count_stock")
def count_stock() -> list[str]:
    time.sleep(1)
    return ["tea", "mugs"]


@app.task(name="shop.order_stock")
def order_stock(missing: list[str], supplier: str) -> None:
    time.sleep(1)


# A workflow is one run: it is ok when its last step is, and `status restock` counts its steps.
restock = count_stock.s() | group(order_stock.s(supplier) for supplier in ("north", "south"))
app.add_periodic_task(10, restock, name="restock", overlap="skip")


def note(event: str) -> None:
    """Append what the worker is doing to the file that SHOP_JOURNAL names, if any."""
    tick = mongobeat.current_tick()
    path = os.environ.get("SHOP_JOURNAL")
    if path and tick and tick.trigger == "schedule":
        due = round(tick.scheduled_at.timestamp() * 1000)
        line = {"job": tick.job, "event": event, "due_ms": due, "at_ms": round(time.time() * 1000)}
        with open(path, "a") as journal:
            journal.write(json.dumps(line) + "\n")
