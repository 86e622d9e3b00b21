"""`celery mongobeat dev`."""

import contextlib
import shlex
import signal
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

import click

from ..celery_compat.command_line import UnloadedApp
from ..dev.mongodb import ServerFailed
from ..dev.programs import ProgramMissing
from ..dev.supervisor import GRACE_SECONDS, DevFailed, Supervisor
from .common import USAGE, CommandError, emit, say


@click.command()
@click.option(
    "--data",
    type=click.Path(file_okay=False, path_type=Path),
    default=".mongobeat",
    show_default=True,
    help="The folder that keeps jobs and history between runs.",
)
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=0,
    metavar="N",
    help="The dashboard's. Default: a free one.",
)
@click.argument("worker_options", nargs=-1, type=click.UNPROCESSED, metavar="[-- WORKER OPTIONS]")
@click.pass_context
def dev(ctx: click.Context, data: Path, port: int, worker_options: Sequence[str]) -> None:
    """Run your app's schedule on this machine, with no servers.

    It starts a private MongoDB, a node, a worker and the dashboard. That MongoDB is also the broker and the
    result backend, whatever the settings say, and no alert goes out. Ctrl-C stops everything.

    \b
    Examples:
      celery -A proj mongobeat dev
      celery -A proj mongobeat dev --port 8080 -- --loglevel DEBUG
    """
    if not isinstance(app := ctx.obj.app, UnloadedApp):
        raise CommandError("this command needs your app: celery -A proj mongobeat dev", USAGE)
    if find_spec("waitress") is None:
        raise CommandError("this command needs the extra [dev]: in mongobeat's clone, pip install '.[dev]'")

    # A closed terminal and a plain `kill` end it as Ctrl-C does.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    supervisor = Supervisor(app.main, data.expanduser(), emit)
    try:
        with contextlib.suppress(KeyboardInterrupt), supervisor.running(port, worker_options):
            _say_where(supervisor)
            try:
                supervisor.wait()
            except KeyboardInterrupt:
                say(f"Stopping. A running task has {GRACE_SECONDS} s to end, or until the next Ctrl-C.")
    except (DevFailed, ProgramMissing, ServerFailed, OSError) as error:
        raise CommandError(str(error)) from None


def _say_where(supervisor: Supervisor) -> None:
    say()
    say(f"Dashboard: {supervisor.link}")
    say(f"MongoDB:   {supervisor.url}")
    say(f"For your app's other processes: source {shlex.quote(str(supervisor.env_file))}")
    say("Ctrl-C stops everything.")
    say()
