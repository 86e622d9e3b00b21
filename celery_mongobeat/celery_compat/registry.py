"""Looks a task up without finalizing its app."""

from typing import Any

from celery import _state, shared_task
from celery.local import maybe_evaluate


def known_task(app: Any, name: str) -> Any:
    """The task of this name, or None.

    `app.tasks` would finalize the app. A caller that runs at import would so fire `on_after_finalize` before
    later modules have connected to it, and the periodic tasks that they add there would be lost.
    """
    with app._finalize_mutex:
        if not app.finalized and app.autofinalize and name not in app._tasks:
            for pending in list(app._pending):  # Of `@app.task`.
                maybe_evaluate(pending)
            for make_task in list(_state._on_app_finalizers):
                if (
                    make_task.__module__ == shared_task.__module__
                ):  # Celery's own tasks must be made only once.
                    make_task(app)
        return app._tasks.get(name)
