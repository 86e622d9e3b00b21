"""What nodes and workers ask of MongoDB: indexed queries, and no more than the documented privileges."""

import pytest
from pymongo import MongoClient

from celery_mongobeat import Client, StoreUnavailable
from harness import Mongo, wait_for

APP = """
    from celery import Celery
    import celery_mongobeat

    app = Celery("app")
    app.conf.beat_schedule = {"declared": {"task": "app.work", "schedule": "200ms", "overlap": "skip"}}
    celery_mongobeat.install(app)

    @app.task
    def work():
        pass
"""
IDLE_JOBS = 2000
#: The actions that docs/settings.md asks for.
ACTIONS = ["find", "insert", "update", "remove", "createIndex"]
COLLECTIONS = ["cron_lock", "cron_run", "cron_node"]


def run_both_kinds(cluster, client):
    client.register("stored", "app.work", "200ms")
    cluster.beat()
    cluster.worker()
    for name in ("declared", "stored"):
        wait_for(lambda: name in {job.name for job in client.jobs(prefix=name) if job.last_success})  # noqa: B023


def explainable(operation):
    """The command behind an entry of the profiler, which records each statement of a write on its own."""
    collection, command = operation["ns"].partition(".")[2], operation["command"]
    if operation["op"] == "update":
        return {"update": collection, "updates": [command]}
    if operation["op"] == "query" or "findAndModify" in command:
        keys = ("find", "filter", "sort", "projection", "limit", "findAndModify", "query", "update", "upsert")
        return {key: command[key] for key in (*keys, "hint", "min", "max") if key in command}
    return None


def examined(operation):
    return operation.get("docsExamined", 0) + operation.get("keysExamined", 0)


def test_no_query_of_the_loop_reads_the_idle_jobs(cluster, mongo_url, redis_url):
    cluster.env.update(MONGOBEAT_URL=mongo_url, CELERY_BROKER_URL=redis_url)
    cluster.write_app(APP + '    app.conf.mongobeat_client_options = {"appname": "node"}\n')
    with Client(url=mongo_url, timeout=30) as client, MongoClient(mongo_url) as connection:
        database = connection.get_default_database()
        client.register_many({"name": f"idle-{n}", "task": "t", "schedule": 9999} for n in range(IDLE_JOBS))
        database.create_collection("system.profile", capped=True, size=50_000_000)
        database.command("profile", 2)
        run_both_kinds(cluster, client)
        profile = database["system.profile"]
        for key in ("wake", "pending.until", "aliveUntil", "latest"):
            wait_for(lambda: any(f"'{key}'" in repr(op["command"]) for op in profile.find()), what=key)  # noqa: B023
        database.command("profile", 0)

        operations = list(profile.find({"appName": "node", "ns": {"$regex": r"\.cron_"}}))
        costliest = max(operations, key=examined)
        assert examined(costliest) < 50, (costliest.get("planSummary"), costliest["command"])
        commands = list(filter(None, map(explainable, operations)))
        assert {next(iter(command.values())) for command in commands} == set(COLLECTIONS)
        for command in commands:
            plan = database.command("explain", command, verbosity="queryPlanner")["queryPlanner"]
            assert "COLLSCAN" not in repr(plan["winningPlan"]), command
            assert "'SORT'" not in repr(plan["winningPlan"]), command


def test_the_documented_privileges_are_enough(cluster, redis_url):
    with Mongo(auth=True) as server, MongoClient(server.url) as root:
        privileges = [{"resource": {"db": "shop", "collection": c}, "actions": ACTIONS} for c in COLLECTIONS]
        root.shop.command("createRole", "mongobeat", privileges=privileges, roles=[])
        root.shop.command("createUser", "node", pwd="hunter2", roles=["mongobeat"])
        root.shop.command("createUser", "viewer", pwd="hunter2", roles=["read"])
        url = f"mongodb://node:hunter2@{server.address}/shop"
        cluster.env.update(MONGOBEAT_URL=url, CELERY_BROKER_URL=redis_url)
        cluster.write_app(APP)
        with Client(url=url, timeout=30) as client:
            run_both_kinds(cluster, client)
            client.unregister("stored", purge=True)
        for name in COLLECTIONS:
            assert root.shop[name].index_information()["ttl"]["expireAfterSeconds"] == 0

        with Client(url=url.replace("node:", "viewer:"), timeout=30) as viewer:
            assert viewer.job("declared").last_success
            assert viewer.nodes()
            with pytest.raises(StoreUnavailable, match="not authorized") as refusal:
                viewer.register("new", "app.work", "1h", args=["confidential"])
        assert "confidential" not in str(refusal.value)
        assert "hunter2" not in cluster.logs(10_000)
        assert "not authorized" not in cluster.logs(10_000)
