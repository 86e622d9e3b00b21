"""The web app on its own, for `celery mongobeat serve`."""

import ipaddress
import socket
from collections.abc import Callable
from typing import Any

from waitress.server import create_server

from .access import LinkAccess, TokenAccess
from .application import build
from .board import Board
from .inputs import MAX_BODY_BYTES
from .settings import load_web_settings


class Server:
    def __init__(
        self,
        app: Any,
        url: str | None,
        namespace: str | None,
        host: str,
        port: int,
        show_new_token: Callable[[str], None],
    ) -> None:
        """Listens at once, or raises OSError. With no key set, each sign-out brings a new token."""
        self.settings = settings = load_web_settings(app)
        has_no_key = settings.key is None and settings.algorithm == "HS256"
        self._access = LinkAccess(settings, show_new_token) if has_no_key else TokenAccess(settings)
        site = build(Board(app, url, namespace), settings, self._access)

        # A name such as localhost may have both kinds of address, and IPv4 is the one that always works.
        family, _, _, _, address = min(socket.getaddrinfo(host, port, type=socket.SOCK_STREAM))
        listener = socket.create_server(address, family=family)
        self._address = ipaddress.ip_address(listener.getsockname()[0])
        self._port = listener.getsockname()[1]
        # In an outage each request holds a thread for some seconds. Waitress refuses a body in plain text,
        # so its limit is above the app's own, which answers in JSON.
        self._server = create_server(
            site, sockets=[listener], threads=16, max_request_body_size=4 * MAX_BODY_BYTES
        )

    @property
    def token(self) -> str | None:
        """An admin's, if no key is set."""
        return self._access.token if isinstance(self._access, LinkAccess) else None

    @property
    def is_local(self) -> bool:
        return self._address.is_loopback

    @property
    def origin(self) -> str:
        """Where a browser on this host finds it. It cannot open 0.0.0.0."""
        address = self._address
        if address.version == 6:
            return f"http://[{'::1' if address.is_unspecified else address}]:{self._port}"
        return f"http://{'127.0.0.1' if address.is_unspecified else address}:{self._port}"

    def run(self) -> None:
        """Until KeyboardInterrupt."""
        self._server.run()
