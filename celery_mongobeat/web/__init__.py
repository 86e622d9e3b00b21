"""The HTTP routes, the dashboard and the metrics, as one WSGI app. It needs the `web` extra."""

from importlib.util import find_spec as _find_spec

for _module in ("flask", "waitress", "jwt", "cryptography", "prometheus_client"):
    if _find_spec(_module) is None:
        raise ModuleNotFoundError(
            f"{_module} is missing: install mongobeat with its [web] extra, "
            "or run: pip install flask waitress 'pyjwt[crypto]' prometheus-client",
            name=_module,
        )

from .application import create_app  # noqa: E402

__all__ = ["create_app"]
