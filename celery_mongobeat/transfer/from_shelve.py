"""Stock beat's schedule file. It holds only what the app declared, so last runs are all it can give."""

import dbm
import re
import shelve
from pathlib import Path

from celery.utils.time import maybe_make_aware

from ..text import describe
from .entries import ForeignEntry, ImportSource, SourceError

_OBSOLETE = "it is no longer in beat_schedule, so stock beat would remove it"


def read(path: str) -> ImportSource:
    """Unpickles the file, which runs whatever code its author chose."""
    # Some kinds of dbm add a suffix to the name that beat was given, and people name the file that they see.
    name = path if dbm.whichdb(path) else re.sub(r"\.(db|dat|dir|bak)$", "", path)
    if dbm.whichdb(name) is None and not Path(path).exists():
        raise SourceError(
            f"there is no file {path!r}: stock beat's is celerybeat-schedule, unless -s names it"
        )
    try:
        with shelve.open(name, "r") as shelf:
            entries = [
                ForeignEntry(str(key), maybe_make_aware(entry.last_run_at), None, obsolete=_OBSOLETE)
                for key, entry in shelf["entries"].items()
            ]
    except Exception as error:
        raise SourceError(
            f"{path!r} cannot be read as stock beat's schedule file ({describe(error)}): "
            "stop beat first, and use the Python that it ran on"
        ) from None
    return ImportSource(f"stock beat's file {path}", len(entries), entries)
