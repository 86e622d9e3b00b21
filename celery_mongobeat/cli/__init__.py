"""`celery mongobeat`. Every `celery` command imports this module, so each command loads on first use."""

import difflib
from importlib import import_module
from typing import Any

import click

from ..celery_compat.command_line import leave_app_unloaded_for
from ..text import mask, printable
from ..version import __version__

_COMMANDS = {
    "status": "status:status",
    "health": "health:health",
    "test-alert": "alerts:test_alert",
    "history": "history:history",
    "failures": "history:failures",
    "upcoming": "upcoming:upcoming",
    "next": "next:next_",
    "check": "check:check",
    "register": "register:register",
    "update": "register:update",
    "unregister": "register:unregister",
    "override": "overrides:override",
    "revert": "overrides:revert",
    "pause": "pauses:pause",
    "resume": "pauses:resume",
    "run-now": "control:run_now",
    "rerun": "control:rerun",
    "backfill": "control:backfill",
    "cancel": "control:cancel",
    "release": "control:release",
    "reset": "control:reset",
    "export": "transfer:export",
    "import": "transfer:import_",
    "adopt": "transfer:adopt",
    "serve": "serve:serve",
    "dev": "dev:dev",
}

# An app may reach its servers while it is imported, so only the isolated processes of `dev` import it.
leave_app_unloaded_for("mongobeat", "dev")


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        module, _, name = _COMMANDS[cmd_name].partition(":")
        command: click.Command = getattr(import_module(f".{module}", __name__), name)
        return command

    def resolve_command(self, ctx: click.Context, args: list[str]) -> Any:
        if args[0] not in _COMMANDS and not ctx.resilient_parsing:
            close = difflib.get_close_matches(args[0].lower(), _COMMANDS, n=1)
            ctx.fail(f"No such command {args[0]!r}." + (f" Did you mean {close[0]!r}?" if close else ""))
        return super().resolve_command(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except click.UsageError as error:
            # These repeat what was typed, which may be a URL in the wrong place.
            if type(error) in (click.UsageError, click.BadParameter):
                error.message = printable(mask(error.message))  # type: ignore[misc]
            raise


# Celery adds an app's preload options to every command, hence the keywords.
@click.group(cls=_LazyGroup)
@click.version_option(__version__, message="mongobeat %(version)s")
def mongobeat(**_: object) -> None:
    """Inspect and operate the jobs of the mongobeat scheduler.

    Commands find MongoDB through the app's settings, MONGOBEAT_URL or their own --url.

    \b
    Exit codes: 0 fine, 1 refused or unhealthy, 2 usage, 69 MongoDB unreachable.
    """
