"""What a viewer sees of exceptions, on every route."""

import jwt
import pytest
from celery import Celery
from werkzeug.test import Client as Browser

from celery_mongobeat.web import create_app
from tests.stage import Stage

KEY = "k" * 32
ERROR = "gaierror: 403 for s3cret: s3cret"


@pytest.fixture
def stage(mongo_url):
    stage = Stage(mongo_url, guarded=True)
    yield stage
    stage.close()


def test_no_route_shows_a_viewer_an_exceptions_message(stage):
    warnings = (
        f"job 'a: b': its is_due raised {ERROR}",
        f"Node web-1:7:aaaa sends nothing. No broker: {ERROR}",
    )
    stage.node(warnings=warnings, problem=f"No broker: {ERROR}")
    for name in ("run", "unconfirmed", "missed", "waiting", "invalid"):
        stage.declare(name)
    stage.run("run", "error", error=f"step shop.load: {ERROR}", traceback=ERROR)
    stage.db.cron_run.update_one({"job": "default:run"}, {"$set": {"steps": {"ok": 2, "error": 1}}})
    stage.send("unconfirmed", "unconfirmed", reason=f"no answer from the broker: {ERROR}")
    stage.send("missed", "missed", reason=f"the broker was away: {ERROR}")
    stage.claim("waiting", ago=120_000, reason=ERROR)
    stage.change("invalid", error=f"job 'invalid': schedule: {ERROR}")
    stage.client.pause("missed", "ticket: INC-42")
    app = Celery(set_as_current=False)
    app.conf.mongobeat_jwt_key = KEY
    web = Browser(create_app(app, url=stage.url))

    def read(role):
        paths = [rule.rule for rule in web.application.url_map.iter_rules() if "GET" in rule.methods]
        headers = {"Authorization": f"Bearer {jwt.encode({'role': role}, KEY)}"}
        return {
            (path, job.name): web.get(
                path.replace("<anything:name>", job.name), query_string={"name": job.name}, headers=headers
            )
            for path in paths
            for job in stage.client.jobs()
            if path != "/" and "_static" not in path
        }

    admin, viewer = read("admin"), read("viewer")
    assert len({path for (path, _), answer in admin.items() if "s3cret" in answer.text}) >= 8
    assert [place for place, answer in viewer.items() if "s3cret" in answer.text] == []
    status = viewer["/api/cron", "run"].json
    assert "job 'a: b': its is_due raised gaierror. An admin can see the details." in status["warnings"]
    errors = {job["name"]: job["lastError"] for job in status["jobs"]}
    assert (errors["run"], errors["invalid"]) == ("step shop.load: gaierror", "its schedule is at fault")
    assert viewer["/api/cron/<anything:name>", "run"].json["history"][0]["steps"] == {"ok": 2, "error": 1}
    paused = viewer["/api/cron/<anything:name>", "missed"].json
    assert paused["pauses"][0]["reason"] == paused["history"][0]["reason"] == "ticket: INC-42"
