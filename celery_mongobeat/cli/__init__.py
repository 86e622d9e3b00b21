"""`celery mongobeat`. Every `celery` command imports this module, so each command loads on first use."""

from importlib import import_module

import click

_COMMANDS = {
    "status": "status:status",
    "health": "health:health",
    "history": "history:history",
    "next": "upcoming:next_",
    "check": "check:check",
    "register": "register:register",
    "unregister": "register:unregister",
    "pause": "control:pause",
    "resume": "control:resume",
    "run-now": "control:run_now",
    "backfill": "control:backfill",
    "release": "control:release",
    "export": "transfer:export",
    "import": "transfer:import_",
    "serve": "serve:serve",
}


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        module, _, name = _COMMANDS[cmd_name].partition(":")
        command: click.Command = getattr(import_module(f".{module}", __name__), name)
        return command


# Celery adds an app's preload options to every command, hence the keywords.
@click.group(cls=_LazyGroup)
def mongobeat(**_: object) -> None:
    """Inspect and operate the jobs of the mongobeat scheduler."""
