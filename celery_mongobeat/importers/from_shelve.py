"""Stock beat's schedule file. It holds only what the app declared, so last runs are all it can give."""

import dbm
import re
import shelve
from pathlib import Path
from typing import Any

from celery.utils.time import maybe_make_aware

from ..text import describe
from ..timing import DAY_MS, SECOND_MS
from .entries import ForeignEntry, ImportSource, SourceError

_SUFFIXES = ("", ".db", ".dat", ".dir")
_OBSOLETE = "it is no longer in beat_schedule, so stock beat would remove it"


def read(path: str) -> ImportSource:
    """Unpickles the file, which runs whatever code its author chose."""
    # Some kinds of dbm add a suffix to the name that beat was given, and people name the file that they see.
    name = path if dbm.whichdb(path) else re.sub(r"\.(db|dat|dir|bak)$", "", path)
    if dbm.whichdb(name) is None and not Path(path).exists():
        raise SourceError(
            f"there is no file {path!r}: stock beat's is celerybeat-schedule, unless -s names it"
        )
    return _read(name, path)[0]


def read_if_fresh(app: Any, path: str | None, wall_clock: float) -> ImportSource | None:
    """For a node's first start: the file that stock beat would open, or None if there is none.

    Raises `SourceError` for one that is over a day old, or that stock beat would not go on from.
    """
    files = [file for suffix in _SUFFIXES if path and (file := Path(f"{path}{suffix}")).is_file()]
    if not path or not files:
        return None
    if wall_clock - max(file.stat().st_mtime for file in files) > DAY_MS / SECOND_MS:
        raise SourceError(f"stock beat's file {path} is over a day old")
    source, zone = _read(str(path), str(path))
    if any(
        old not in (None, new)
        for old, new in zip(zone, (app.conf.timezone, app.conf.enable_utc), strict=True)
    ):
        raise SourceError(f"stock beat's file {path} is from before a change of timezone or enable_utc")
    return source


def _read(name: str, path: str) -> tuple[ImportSource, tuple[object, object]]:
    """Also gives the `timezone` and `enable_utc` that the file was written with."""
    try:
        with shelve.open(name, "r") as shelf:
            entries = [
                ForeignEntry(str(key), maybe_make_aware(entry.last_run_at), None, None, _OBSOLETE)
                for key, entry in shelf["entries"].items()
            ]
            zone = shelf.get("tz"), shelf.get("utc_enabled")
    except Exception as error:
        raise SourceError(
            f"{path!r} cannot be read as stock beat's schedule file ({describe(error)}): "
            "stop beat first, and use the Python that it ran on"
        ) from None
    return ImportSource(f"stock beat's file {path}", len(entries), entries), zone
