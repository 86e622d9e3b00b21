"""What all of the client's calls share: the connection, and the name that history shows."""

from copy import copy
from types import TracebackType
from typing import Any, Self

from .. import forced_settings
from ..control.editor import Editor
from ..db.connection import Connection
from ..errors import ConfigError
from ..settings import load_settings
from .inputs import argument, label
from .reader import Reader

TIMEOUT_SECONDS = 5.0


class _LazyConnection:
    """Clients that differ only in their actor share one of these."""

    def __init__(self, app: Any, url: str | None, namespace: str | None, timeout_seconds: float) -> None:
        self._app, self._url, self._namespace, self._timeout_seconds = app, url, namespace, timeout_seconds
        self.opened: Connection | None = None
        self._forced = forced_settings.current()

    def get(self) -> Connection:
        if self._forced is not (forced := forced_settings.current()):  # A test's fixture has begun or ended.
            stale, self.opened, self._forced = self.opened, None, forced
            if stale is not None:
                stale.close()
        if self.opened is None:
            settings = load_settings(self._app, url=self._url, namespace=self._namespace)
            self.opened = Connection(settings, self._timeout_seconds)
        return self.opened


class ClientBase:
    def __init__(
        self,
        app: Any = None,
        *,
        url: str | None = None,
        namespace: str | None = None,
        timeout: float = TIMEOUT_SECONDS,
        actor: str | None = None,
    ) -> None:
        """Take the settings from the app and the environment; `url` and `namespace` win over both.

        `timeout` is the seconds after which a request to MongoDB raises `StoreUnavailable`. A missing URL
        raises `ConfigError` only at the first call. `actor` is the name that history shows for this client's
        changes and requests.
        """
        if isinstance(app, str):
            raise ConfigError("the first argument is the Celery app: pass a URL as url=...")
        if not isinstance(timeout, int | float) or not timeout > 0:
            raise ConfigError("timeout is invalid: use a number of seconds above zero")
        try:
            self._actor = label(actor)
        except ValueError as error:
            raise ConfigError(f"actor is invalid: {error}") from None
        self._app = app
        self._connection = _LazyConnection(app, url, namespace, timeout)
        if load_settings(app, url=url, namespace=namespace, need_url=False).url:
            self._connection.get()  # So that a bad setting raises here.

    def acting_as(self, name: str | None) -> Self:
        """A client on the same connections, whose changes history shows under this name. It does no I/O."""
        other = copy(self)
        other._actor = argument("actor", label, name)
        return other

    def close(self) -> None:
        """Close the connections. A later call opens new ones."""
        if self._connection.opened is not None:
            self._connection.opened.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self.close()

    @property
    def _db(self) -> Connection:
        return self._connection.get()

    @property
    def _reader(self) -> Reader:
        return Reader(self._db)

    @property
    def _editor(self) -> Editor:
        return Editor(self._db, self._actor)


def connection_of(client: ClientBase) -> Connection:
    """For the commands and the web, which read more than the public calls give."""
    return client._db


def editor_of(client: ClientBase) -> Editor:
    """For the commands, which also import and remove jobs in bulk."""
    return client._editor
