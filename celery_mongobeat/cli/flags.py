"""The flags that describe a job."""

from collections.abc import Callable
from typing import Any

import click
from kombu.utils import json

from ..jobs.labels import as_dict, parse_labels
from ..jobs.options import OPTIONS, Option

Decorator = Callable[[Any], Any]


def _together(*options: Decorator) -> Decorator:
    def add_all(command: Any) -> Any:
        for option in reversed(options):
            command = option(command)
        return command

    return add_all


def _json_option(flag: str, kind: type, example: str, what: str) -> Decorator:
    def parse(ctx: click.Context, parameter: click.Parameter, text: str | None) -> object:
        if text is None:
            return None
        fix = f"write JSON such as '{example}'"
        try:
            value = json.loads(text)
        except (ValueError, TypeError, ArithmeticError, RecursionError) as error:
            raise click.BadParameter(f"{error}: {fix}") from None
        if not isinstance(value, kind):
            raise click.BadParameter(fix)
        return value

    return click.option(flag, metavar="JSON", callback=parse, help=f"{what}, such as '{example}'.")


def _flag(option: Option) -> Decorator:
    flag = option.flag or "--" + option.name.replace("_", "-")
    if option.kind.is_switch:
        return click.option(flag, is_flag=True, default=None, help=option.help)
    return click.option(
        flag, option.name, metavar=option.kind.metavar, multiple=option.kind.is_list, help=option.help
    )


#: The job options that decide which ticks there are.
tick_options = _together(*(_flag(option) for option in OPTIONS if option.decides_ticks))
job_options = _together(*map(_flag, OPTIONS))
#: All that `register` and `update` share.
definition_options = _together(
    _json_option("--args", list, "[42]", "Positional arguments"),
    _json_option("--kwargs", dict, '{"tenant": 42}', "Keyword arguments"),
    _json_option("--options", dict, '{"queue": "mail"}', "Celery's options"),
    job_options,
)
unset_option = click.option(
    "--unset", metavar="OPTION", multiple=True, help="Give it its default. May be repeated."
)


def _parse_labels(ctx: click.Context, parameter: click.Parameter, pairs: tuple[str, ...]) -> object:
    try:
        return as_dict(parse_labels(pairs)) or None
    except ValueError as error:
        raise click.BadParameter(str(error)) from None


#: For the commands that select jobs.
label_filter = click.option(
    "--label",
    "labels",
    metavar="KEY=VALUE",
    multiple=True,
    callback=_parse_labels,
    help="Only jobs with this label. May be repeated.",
)
