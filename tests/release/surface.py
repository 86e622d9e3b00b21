"""What a program or a script can name: Python names, commands and settings. It needs no server."""

import dataclasses
import functools
import inspect
import os
from unittest import mock

import click
from celery import Celery
from celery.bin.celery import celery

import celery_mongobeat
from celery_mongobeat import signals, testing, web
from harness import Port
from tests.release.golden import REQUIRED

#: Users get instances of these from the package, and never build one.
_NEVER_BUILT = ("Run", "FakeRun")

#: Values that each setting takes or refuses. A refusal shows that the setting is read under that name.
_SETTINGS = {
    "url": ["mongodb://ADDRESS/shop", " MONGODB://ADDRESS ", "redis://ADDRESS"],
    "database": ["shop", "a.b"],
    "namespace": ["shop é", "a:b"],
    "enabled": ["true", "No", "on", "0", False, "perhaps"],
    "timezone": ["Europe/Berlin", "utc", "Mars/Olympus"],
    "lease_seconds": ["300", "5m", 0.1, "soon"],
    "history": ["30d", 3600, "long"],
    "heartbeat_file": ["alive", 5],
    "client_options": [{"appname": "shop"}, 5],
    "status_path": ["/cron", "cron/", "", "/metrics"],
    "jwt_key": ["k" * 32, b"k" * 32, 5],
    "jwt_algorithm": ["hs256", "none"],
    "jwt_audience": ["shop", 5],
    "jwt_issuer": ["shop", 5],
    "metrics_prefix": ["tenant/", 5],
    "editable_tasks": ["shop.*, mail.send", ["shop.*"], 5],
    "deploy": ["17", 17, "latest"],
    "stall_after": ["10m", 600, "0s"],
    "notify": ["json://ADDRESS/a, json://ADDRESS/b", 5],
    "ping_url": ["http://ADDRESS/ping", "ftp://ADDRESS"],
}


@functools.cache
def _unused_address():
    """Nothing here connects. If something did, this port is ours."""
    return f"127.0.0.1:{Port()}"


def names(among=None):
    """`among` has names by module. Those that it lacks are additions, with which nothing is compared."""
    return {
        module.__name__: {
            name: _describe(name, getattr(module, name))
            for name in module.__all__
            if among is None or name in among[module.__name__]
        }
        for module in (celery_mongobeat, signals, testing, web)
    }


def signature(function):
    """In a shape in which only an optional argument, placed after the others, counts as an addition."""
    arguments, required = {}, []
    for position, each in enumerate(inspect.signature(function).parameters.values()):
        if each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
            arguments["*" if each.kind is each.VAR_POSITIONAL else "**"] = {}
            continue
        arguments[each.name] = facts = {}
        if each.kind is not each.KEYWORD_ONLY:
            facts["position"] = position
        if each.kind is not each.POSITIONAL_ONLY:
            facts["keyword"] = True
        if each.default is each.empty:
            required.append(each.name)
        else:
            facts["default"] = repr(each.default)
    return {"arguments": arguments, REQUIRED: required}


def _describe(name, value):
    if inspect.isclass(value):
        return _describe_class(name, value)
    if inspect.isfunction(value):
        return signature(value)
    return "module" if inspect.ismodule(value) else type(value).__name__


def _describe_class(name, kind):
    def is_ours(base):
        return base.__module__.startswith("celery_mongobeat")

    bases = [
        base for base in kind.__mro__[1:] if not is_ours(base) or base.__name__ in celery_mongobeat.__all__
    ]
    facts = {"is a": {base.__name__: True for base in bases}}
    # The scheduler's methods are Celery's interface, and an error has none.
    if name == "Scheduler" or issubclass(kind, Exception):
        return facts
    if issubclass(kind, dict):
        return facts | {
            "keys": dict.fromkeys(kind.__annotations__, True),
            REQUIRED: sorted(kind.__required_keys__),
        }
    if name not in _NEVER_BUILT:
        facts["constructor"] = signature(kind)
    members = {}
    if dataclasses.is_dataclass(kind):
        facts["frozen"] = kind.__dataclass_params__.frozen
        facts["fields"] = {field.name: True for field in dataclasses.fields(kind)}
    else:
        # Attributes that only an instance has cannot be seen on its class.
        with _instance(name) as instance:
            for member in dir(instance):
                if not member.startswith("_") or member in ("__enter__", "__exit__"):
                    value = getattr(instance, member)
                    is_method = inspect.ismethod(value) and not member.startswith("_")
                    members[member] = signature(value) if is_method else "attribute"
    return facts | {"members": members}


def _instance(name):
    if name == "Client":
        return celery_mongobeat.Client(url=f"mongodb://{_unused_address()}")
    assert name in _NEVER_BUILT, name
    return testing.fake_run("job")


def commands():
    return _describe_command(celery.get_command(click.Context(celery), "mongobeat"))


def _describe_command(command):
    arguments = [each for each in command.params if isinstance(each, click.Argument)]
    options = [each for each in command.params if isinstance(each, click.Option)]
    facts = {
        "arguments": {str(position): _describe_parameter(each) for position, each in enumerate(arguments)},
        "options": {
            flag: _describe_parameter(each) for each in options for flag in (*each.opts, *each.secondary_opts)
        },
        REQUIRED: [
            *(f"argument {position}" for position, each in enumerate(arguments) if each.required),
            *(each.opts[0] for each in options if each.required),
        ],
    }
    if isinstance(command, click.Group):
        context = click.Context(command)
        facts["commands"] = {
            name: _describe_command(command.get_command(context, name))
            for name in command.list_commands(context)
        }
    return facts


def _describe_parameter(parameter):
    facts = {}
    if isinstance(parameter, click.Option):
        facts |= {"takes a value": not parameter.is_flag}
    if parameter.multiple or parameter.nargs == -1:
        facts["repeats"] = True
    if type(parameter.default) in (int, float, str):
        facts["default"] = parameter.default
    if isinstance(parameter.type, click.Choice):
        facts["choices"] = dict.fromkeys(parameter.type.choices, True)
    return facts


def settings():
    found = {}
    for name, values in _SETTINGS.items():
        for value in values:
            given = value.replace("ADDRESS", _unused_address()) if isinstance(value, str) else value
            found[f"mongobeat_{name} = {value!r}"] = _verdict(name, {f"mongobeat_{name}": given}, {})
            if isinstance(value, str):
                variable = f"MONGOBEAT_{name.upper()}"
                found[f"{variable}={value}"] = _verdict(name, {}, {variable: given})
    return found


def _verdict(name, configuration, environment):
    app = Celery(set_as_current=False)
    app.conf.update(mongobeat_url=f"mongodb://{_unused_address()}", mongobeat_jwt_key="j" * 32)
    app.conf.update(configuration)
    try:
        with mock.patch.dict(os.environ, environment):
            web.create_app(app)
    except celery_mongobeat.ConfigError as error:
        return "refused by name" if f"mongobeat_{name}" in str(error) else "refused"
    return "taken"
