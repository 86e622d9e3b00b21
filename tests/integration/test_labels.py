"""Labels, and the calls and commands that select jobs by them."""

import pytest

from celery_mongobeat import InvalidJob
from celery_mongobeat.client import failures
from celery_mongobeat.control import label_index
from tests.command_line import document, mongobeat, prose
from tests.stage import Stage

FREE = {"plan": "free"}


@pytest.fixture(scope="module")
def shared_stage(mongo):
    stage = Stage(mongo.fresh_url())
    yield stage
    stage.close()


@pytest.fixture
def stage(shared_stage):
    stage = shared_stage.cleared()
    stage.node()
    stage.store_job("a", "1m", labels={"plan": "free", "$where.x": "$y=z"})
    stage.store_job("b", "1m", labels={"plan": "paid", "$where.x": "$y=z"})
    stage.declare("c", "1m", labels=FREE)
    stage.store_job("d", "1m")
    return stage


def names(jobs):
    return "".join(job.name for job in jobs)


def test_every_pair_must_match(stage):
    client = stage.client
    assert client.job("a").labels == {"plan": "free", "$where.x": "$y=z"}
    assert (client.job("d").labels, {row["v"] for row in stage.db.cron_lock.find()}) == ({}, {1})
    assert names(client.jobs(labels=FREE)) == "ac"
    assert names(client.jobs(labels={" $where.x": "$y=z ", **FREE})) == "a"
    assert names(client.jobs(after="a", labels=FREE)) == names(client.jobs("c", labels=FREE)) == "c"
    assert {run.job for run in client.upcoming("2m", labels=FREE)} == {"a", "c"}
    client.update("a", jitter="1s")
    client.update("b", labels=None)
    assert names(client.jobs(labels={"$where.x": "$y=z"})) == "a"


@pytest.mark.parametrize("most_windows", [10, 0])
def test_failures_are_found_among_few_jobs_and_among_many(stage, monkeypatch, most_windows):
    monkeypatch.setattr(failures, "_MAX_WINDOWS", most_windows)
    monkeypatch.setattr(failures, "_PAGE", 2)
    for name in "acbdb":
        stage.run(name, "error", error="no")
    assert [each.job for each in stage.client.failures(labels=FREE)] == ["c", "a"]
    assert [each.job for each in stage.client.failures(labels=FREE, limit=1)] == ["c"]
    assert names(stage.client.jobs(labels=FREE, troubled=True)) == "ac"


def test_a_pause_by_labels_is_one_in_bulk(stage):
    client = stage.client
    client.pause("a")
    assert client.pause_many(labels=FREE) == 2
    assert names(client.jobs(state="paused")) == "ac"
    assert client.resume_many("").running_again == 1
    assert names(client.jobs(state="paused")) == "a"
    for nothing in (None, {}):
        with pytest.raises(InvalidJob, match="prefix must be text"):
            client.pause_many(labels=nothing)


def test_a_rare_label_reads_few_rows_beside_a_common_one(stage, monkeypatch):
    monkeypatch.setattr(label_index, "_WINDOW", 10)
    stage.client.register_many(
        {"name": f"m{n:03}", "task": "t", "schedule": "1h", "labels": {**FREE, "tenant": str(n)}}
        for n in range(300)
    )
    assert len(list(stage.client.jobs(labels=FREE))) == 302
    rare = {**FREE, "tenant": "299"}
    stage.db["system.profile"].drop()
    stage.db.command("profile", 2)
    found = names(stage.client.jobs(labels=rare)), stage.client.pause_many(labels=rare, dry_run=True)
    stage.db.command("profile", 0)
    queries = list(stage.db["system.profile"].find({"planSummary": {"$exists": True}}))
    assert found == ("m299", 1)
    assert sum(query["keysExamined"] + query["docsExamined"] for query in queries) < 100


def test_the_filter_works_before_any_node_has_built_its_index(client, mongo_url):
    stage = Stage(mongo_url)
    stage.store_job("a", labels=FREE)
    stage.db.cron_lock.drop_index("labels")
    assert names(client.jobs(labels=FREE)) == "a"
    stage.close()


@pytest.mark.parametrize(
    ("labels", "cause"),
    [
        ({str(n): "" for n in range(21)}, "up to 20"),
        ({"tenant": 42}, "value of 'tenant' must be one line of text"),
        ({"a": "x\ny"}, "one line"),
        ({"a=b": "c"}, "without '='"),
        ({" ": "c"}, "a key is"),
        ({"a": "1", "a ": "2"}, "two values"),
        ("plan=free", "use a dict"),
    ],
)
def test_bad_labels_are_refused_with_their_cause(stage, labels, cause):
    with pytest.raises(InvalidJob, match=f"labels: .*{cause}"):
        stage.store_job("job", labels=labels)
    with pytest.raises(InvalidJob, match=f"labels: .*{cause}"):
        stage.client.jobs(labels=labels)


def test_the_commands_and_an_export(stage):
    def run(line, **options):
        return mongobeat(line, url=stage.url, **options)

    run("register e shop.work 1m --label plan=free --label 'tenant = acme'")
    stage.run("e", "error", error="no")
    assert "Labels plan=free, tenant=acme" in prose(run("status e"))
    (job,) = document(run("status --label tenant=acme --json"))["jobs"]
    assert job["labels"] == {"plan": "free", "tenant": "acme"}
    assert len(document(run("failures --label tenant=other --json"))["failures"]) == 0
    assert {each["job"] for each in document(run("upcoming --label tenant=acme --json"))["upcoming"]} == {"e"}
    assert "Paused 3 jobs" in prose(run("pause --label plan=free --yes"))
    assert "1 running again" in prose(run("resume --label plan=free --prefix e --yes"))
    assert "key=value" in prose(run("status --label free", code=2))
    run("import - --namespace copy", input=run("export").stdout)
    assert document(run("status e --namespace copy --json"))["labels"] == job["labels"]
    run("update e --unset label")
    assert stage.client.job("e").labels == {}
