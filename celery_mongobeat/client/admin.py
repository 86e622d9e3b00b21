"""The parts of the client, on one store. `Client`, the commands and the web all go through them."""

from typing import Any

from ..control.editor import Editor
from ..settings import load_settings
from ..store import Store, open_store
from .controls import Steering
from .health import Health
from .inputs import argument, label
from .reading import Reader
from .registering import Registrar

TIMEOUT_SECONDS = 5.0


class Admin:
    def __init__(self, store: Store, actor: str | None = None) -> None:
        self._store = store
        self.settings = store.settings
        editor = Editor(store, actor)
        self.reader = Reader(store)
        self.health = Health(store, self.reader)
        self.registrar = Registrar(store, editor)
        self.steering = Steering(store, self.reader, editor)

    def acting_as(self, actor: str | None) -> "Admin":
        """The same connection, with another name in history. It does no I/O, so it suits each request."""
        return Admin(self._store, argument("actor", label, actor))

    @property
    def database(self) -> str:
        return self._store.connection.locks.database.name

    def close(self) -> None:
        self._store.connection.close()


def open_admin(
    app: Any, url: str | None, namespace: str | None, timeout_seconds: float = TIMEOUT_SECONDS
) -> Admin:
    return Admin(open_store(load_settings(app, url=url, namespace=namespace), timeout_seconds))
