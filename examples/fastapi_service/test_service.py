"""The service's tests. They need no server and no setting: `mongobeat_client` brings a MongoDB of its own."""

from datetime import UTC, datetime

import pytest
from fastapi.testclient import TestClient
from service import api, app

from celery_mongobeat.testing import tick_once

MONDAYS = {"schedule": "0 8 * * mon", "timezone": "Europe/Berlin"}


@pytest.fixture
def web(mongobeat_client):
    with TestClient(api, headers={"X-User": "ann"}) as client:
        yield client


def test_a_customer_chooses_a_schedule(web, mongobeat_client):
    assert web.put("/reports/acme", json=MONDAYS).json()["words"] == "At 08:00 on Monday"

    job = mongobeat_client.job("report/acme")
    assert (job.args, job.timezone) == (["acme"], "Europe/Berlin")
    assert mongobeat_client.history("report/acme")[0].by == "ann"


def test_the_job_sends_that_customers_report(web):
    web.put("/reports/acme", json=MONDAYS)

    sent = tick_once(app, "report/acme", at=datetime(2030, 1, 7, 7, tzinfo=UTC))
    assert sent == "Sent acme the report for 2030-01-07 07:00 UTC"


def test_a_wrong_schedule_is_refused_with_its_field(web):
    answer = web.put("/reports/acme", json={"schedule": "0 25 * * *"})

    assert (answer.status_code, answer.json()["field"]) == (422, "schedule")
    assert web.get("/reports").json() == []


def test_a_customer_cannot_lift_the_pause_of_the_billing_team(web, mongobeat_client):
    for customer in ("acme", "globex"):
        web.put(f"/reports/{customer}", json=MONDAYS)
        web.post(f"/reports/{customer}/pause")
    mongobeat_client.pause("report/acme", reason="unpaid")

    for customer in ("acme", "globex"):
        web.post(f"/reports/{customer}/resume")

    assert {each["customer"]: each["paused"] for each in web.get("/reports").json()} == {
        "acme": True,
        "globex": False,
    }


def test_a_cancelled_report_is_gone(web):
    web.put("/reports/acme", json=MONDAYS)

    assert web.delete("/reports/acme").status_code == 204
    assert web.post("/reports/acme/pause").status_code == 404
