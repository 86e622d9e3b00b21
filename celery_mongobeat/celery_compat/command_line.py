"""Keeps the `celery` command from importing the app that `-A` names."""

import sys
from itertools import pairwise

from celery import Celery


class UnloadedApp(Celery):  # type: ignore[misc]
    """An empty app. Its `main` is the text that `-A` gave."""


def leave_app_unloaded_for(group: str, command: str) -> None:
    """If the command line has these two words, the command gets an `UnloadedApp`.

    Celery imports the app before any subcommand runs. So call this while it imports its plugins.
    """
    celerys_command = sys.modules.get("celery.bin.celery")
    if celerys_command is not None and (group, command) in pairwise(sys.argv):
        vars(celerys_command)["find_app"] = UnloadedApp
