"""Where the server programs are: on PATH, or else fetched once from conda-forge into `.servers/`."""

import os
from pathlib import Path

from celery_mongobeat.dev.programs import fetched, find_mongod, on_path

TOOLS = Path(__file__).resolve().parent.parent
ROOT = TOOLS.parent
_CACHE = ROOT / ".servers"


def mongod() -> Path:
    if release := os.environ.get("HARNESS_MONGODB"):
        return fetched("mongod", "mongodb", release, _CACHE)
    return find_mongod(_CACHE)


def redis_server() -> Path:
    return on_path("redis-server") or fetched("redis-server", "redis-server", None, _CACHE)


def rabbitmq_server() -> Path:
    return on_path("rabbitmq-server") or fetched("rabbitmq-server", "rabbitmq-server", None, _CACHE)
