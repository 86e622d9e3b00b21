"""`celery mongobeat serve`."""

import contextlib
import logging
import signal

import click

from .common import CommandError, Target, note, say, with_target


@click.command()
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option(
    "--port", type=click.IntRange(0, 65535), default=8080, show_default=True, help="0 picks a free one."
)
@with_target
def serve(target: Target, host: str, port: int) -> None:
    """Serve the dashboard, the HTTP API and metrics.

    Every request needs a token signed with MONGOBEAT_JWT_KEY. Without that setting it makes up a key, and
    prints a link that signs you in. Signing out ends that link, and prints a new one.

    \b
    Example:
      celery mongobeat serve --url mongodb://localhost/shop
    """
    try:
        from ..web.server import Server
    except ModuleNotFoundError as error:
        raise CommandError(str(error)) from None

    # Celery gives the package's logger a null handler, which would swallow warnings and tracebacks.
    logging.basicConfig(format="[%(asctime)s: %(levelname)s] %(message)s")
    host = host.strip().strip("[]")

    def show_link(token: str | None) -> None:
        # After "#", so that the browser sends the token in no URL and no log gets it.
        say(f"Dashboard: {server.origin}/" + (f"#token={token}" if token else ""))

    def show_new_link(token: str) -> None:
        note("Someone has signed out, which ends the last link. This is the new one.")
        show_link(token)

    try:
        server = Server(target.app, target.url, target.namespace, host, port, show_new_link)
    except (OSError, UnicodeError) as error:
        raise CommandError(
            f"cannot listen on {host!r}, port {port}: {error}. Try another --host or --port"
        ) from None

    # Ends as on Ctrl-C, which lets the requests under way finish.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with contextlib.suppress(KeyboardInterrupt):
        path = server.settings.status_path
        if path:
            show_link(server.token)
            say(f"API:       {server.origin}{path}")
        elif server.token:
            say(f"Token:     {server.token}")
        say(f"Metrics:   {server.origin}/metrics")
        if not path:
            note("mongobeat_status_path is empty, so the dashboard and the API are off.")
        if server.token:
            note("That token is an admin's until someone signs out, or this process ends.")
            note("For lasting tokens, and for viewers, set MONGOBEAT_JWT_KEY.")
        if not server.is_local:
            note(f"Listening on {host} without TLS. On a network that others share, put a proxy in front.")
        server.run()
