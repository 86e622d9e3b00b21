"""A FastAPI service in which each customer chooses when their report is sent.

In this folder, with mongobeat's extra [dev], FastAPI, uvicorn and, for the tests, pytest and httpx2:

    celery -A service mongobeat dev                      # In one terminal.
    source .mongobeat/env && uvicorn service:api         # In another.
    pytest
"""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import datetime
from typing import Annotated

from celery import Celery
from fastapi import Depends, FastAPI, Header, Request
from fastapi.responses import JSONResponse
from pydantic import BaseModel

import celery_mongobeat as mongobeat

PREFIX = "report/"

app = Celery("reports")
mongobeat.install(app)
jobs = mongobeat.AsyncClient(app)  # It connects at its first call.


@app.task(name="reports.send")
def send_report(customer: str) -> str:
    tick = mongobeat.current_tick()
    due = f"{tick.scheduled_at:%Y-%m-%d %H:%M} UTC" if tick else "now"
    return f"Sent {customer} the report for {due}"


@asynccontextmanager
async def lifespan(api: FastAPI) -> AsyncIterator[None]:
    async with jobs:
        yield


api = FastAPI(lifespan=lifespan)


def as_the_user(x_user: Annotated[str, Header(max_length=100)]) -> mongobeat.AsyncClient:
    """History then says who made each change. The header stands in for your own sign-in and permissions."""
    return jobs.acting_as(x_user)


Jobs = Annotated[mongobeat.AsyncClient, Depends(as_the_user)]


class Choice(BaseModel):
    schedule: str
    timezone: str = "UTC"


class Report(BaseModel):
    customer: str
    words: str | None
    paused: bool
    next_run: datetime | None

    @classmethod
    def of(cls, job: mongobeat.JobInfo) -> "Report":
        customer = job.name.removeprefix(PREFIX)
        return cls(customer=customer, words=job.words, paused=job.paused, next_run=job.next_run)


@api.put("/reports/{customer}")
async def choose(customer: str, choice: Choice, jobs: Jobs) -> Report:
    job = await jobs.register(
        PREFIX + customer,
        send_report.name,
        choice.schedule,
        args=[customer],
        timezone=choice.timezone,
        overlap="skip",
        replace=True,
    )
    return Report.of(job)


@api.get("/reports")
async def list_reports(jobs: Jobs, after: str = "") -> list[Report]:
    """A hundred at a time. `after` is the last customer of the page before."""
    return [Report.of(job) async for job in jobs.jobs(prefix=PREFIX, after=PREFIX + after, limit=100)]


@api.post("/reports/{customer}/pause", status_code=204)
async def pause(customer: str, jobs: Jobs) -> None:
    await jobs.pause(PREFIX + customer, reason="asked by the customer")


@api.post("/reports/{customer}/resume", status_code=204)
async def resume(customer: str, jobs: Jobs) -> None:
    # With its reason, so that a pause that the billing team has set stays.
    await jobs.resume(PREFIX + customer, reason="asked by the customer")


@api.delete("/reports/{customer}", status_code=204)
async def cancel(customer: str, jobs: Jobs) -> None:
    await jobs.unregister(PREFIX + customer)


@api.exception_handler(mongobeat.InvalidJob)
async def refuse(request: Request, error: mongobeat.InvalidJob) -> JSONResponse:
    return JSONResponse({"field": error.field, "detail": error.problem}, 422)


@api.exception_handler(mongobeat.JobNotFound)
async def not_found(request: Request, error: mongobeat.JobNotFound) -> JSONResponse:
    # Not the error's own text, which may suggest another customer's job.
    return JSONResponse({"detail": "This customer has no report."}, 404)


@api.exception_handler(mongobeat.StoreUnavailable)
async def unavailable(request: Request, error: mongobeat.StoreUnavailable) -> JSONResponse:
    return JSONResponse({"detail": "Please try again."}, 503)
