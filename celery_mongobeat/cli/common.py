"""What the commands share: where MongoDB is, how a failure ends, and how to talk to the terminal.

Results go to standard output. Errors, notes, questions and progress go to standard error.
"""

import functools
import getpass
import json
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

import click

from ..client.base import connection_of
from ..client.client import Client
from ..client.inputs import MAX_LABEL
from ..client.reader import Reader
from ..db.connection import Connection
from ..errors import ConfigError, MongobeatError, StoreUnavailable
from ..text import describe, mask, printable

T = TypeVar("T")

REFUSED, USAGE, UNREACHABLE = 1, 2, 69

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
yes_option = click.option("--yes", "-y", is_flag=True, help="Do not ask first.")


class CommandError(click.ClickException):
    """Ends the command with one line on standard error."""

    def __init__(self, message: str, code: int = REFUSED) -> None:
        super().__init__(printable(mask(message)))
        self.exit_code = code  # type: ignore[misc]


@dataclass
class Target:
    """The cluster that a command is about."""

    ctx: click.Context
    url: str | None
    namespace: str | None

    @property
    def app(self) -> Any:
        """Without `-A` this is Celery's default app, which still reads `--config` and `-b`."""
        return self.ctx.obj.app

    def own_app(self) -> Any:
        """The app that `-A` names, for a command that cannot do without."""
        if not self.ctx.find_root().params.get("app"):
            words = self.ctx.command_path.partition("mongobeat")[2].strip()
            raise CommandError(f"this command needs your app: celery -A proj mongobeat {words}", USAGE)
        return self.app

    def import_tasks(self) -> None:
        """With `-A`, so that the client can check a job's arguments against its task."""
        if self.ctx.find_root().params.get("app"):
            try:
                self.app.loader.import_default_modules()
            except Exception as error:  # Storing a job does not need its task's code.
                note(f"Warning: the app's tasks cannot be loaded to check the arguments: {describe(error)}")

    @cached_property
    def client(self) -> Client:
        client = Client(self.app, url=self.url, namespace=self.namespace, actor=_login_name())
        return self.ctx.with_resource(client)

    @property
    def db(self) -> Connection:
        return connection_of(self.client)

    @property
    def reader(self) -> Reader:
        return Reader(self.db)


def _login_name() -> str | None:
    try:
        return printable(getpass.getuser())[:MAX_LABEL]
    except (KeyError, OSError):  # A container's user often has no name.
        return None


def with_target(function: Callable[..., None]) -> Callable[..., None]:
    """Add `--url` and `--namespace`, pass a `Target` first, and turn our errors into exit codes.

    Put it right above the function, so that its options come last in the help.
    """

    @click.option("--url", metavar="URL", help="MongoDB's URL. Default: MONGOBEAT_URL, or the app's.")
    @click.option("--namespace", metavar="NAME", help="Default: MONGOBEAT_NAMESPACE, or the app's.")
    @functools.wraps(function)
    def run(url: str | None, namespace: str | None, **arguments: Any) -> None:
        try:
            function(Target(click.get_current_context(), url, namespace), **arguments)
        except StoreUnavailable as error:
            raise CommandError(str(error), UNREACHABLE) from None
        except ConfigError as error:
            raise CommandError(str(error), USAGE) from None
        except MongobeatError as error:
            raise CommandError(str(error)) from None

    return run


def say(line: str = "") -> None:
    """One line of the result, with control characters escaped."""
    emit(printable(line))


def emit(line: str) -> None:
    """The same for a line that is escaped already, and may have colors."""
    encoding = sys.stdout.encoding
    ctx = click.get_current_context(silent=True)
    plain = ctx is not None and ctx.find_root().params.get("no_color")
    click.echo(line.encode(encoding, "backslashreplace").decode(encoding), color=False if plain else None)


def note(line: str) -> None:
    """The same on standard error, with passwords masked."""
    click.echo(printable(mask(line)), err=True)


def say_json(document: object) -> None:
    # All ASCII, so no control character is left for a terminal to act on.
    click.echo(json.dumps(document, indent=2))


def confirm(question: str, yes: bool) -> None:
    """Return only if `--yes` was given or the answer is yes."""
    try:
        agreed = yes or click.confirm(printable(question), err=True)
    except click.Abort:
        note("")
        raise CommandError("no answer, so nothing was changed: pass --yes to go ahead without one") from None
    if not agreed:
        raise CommandError("nothing was changed")


@contextmanager
def progress(label: str, total: int | None = None) -> Iterator[Callable[[int], None]]:
    """Yields a function to call with the number of items just done. Only a terminal sees the count."""
    done, live = 0, sys.stderr.isatty()

    def advance(items: int) -> None:
        nonlocal done
        done += items
        if live:
            click.echo(f"\r{label}: {done:,}" + (f" of {total:,}" if total else ""), err=True, nl=False)

    try:
        yield advance
    finally:
        if live and done:
            click.echo("\r\x1b[K", err=True, nl=False)


def counted(items: Iterable[T], label: str, total: int | None = None) -> Iterator[T]:
    """The items, with progress shown as they are taken."""
    with progress(label, total) as advance:
        for number, item in enumerate(items, 1):
            yield item
            if number % 1000 == 0:
                advance(1000)


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
