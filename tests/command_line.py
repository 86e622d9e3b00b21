"""Runs `celery mongobeat` in this process, through Celery's own command."""

import json
import shlex

from celery import Celery, _state
from celery.bin.celery import celery
from click.testing import CliRunner


def mongobeat(line, *args, app=None, url=None, code=0, input=None, env=None, **runner_options):
    """`line` is split as a shell would. Any traceback, or another exit code, fails the test."""
    current = _state.get_current_app()
    # Without -A the command takes the current app, which an earlier test may have configured.
    Celery().set_current()
    try:
        result = CliRunner(charset=runner_options.pop("charset", "utf-8")).invoke(
            celery,
            ["mongobeat", *shlex.split(line), *args],
            input=input,
            env={"COLUMNS": "80", "NO_COLOR": None, "MONGOBEAT_URL": url, **(env or {})},
            default_map={"app": app},
            catch_exceptions=False,
            **runner_options,
        )
    finally:
        current.set_current()
    assert result.exit_code == code, result.output
    return result


def prose(result):
    """The output as if no line had been wrapped or padded."""
    return " ".join(result.output.split())


def document(result):
    return json.loads(result.stdout)
