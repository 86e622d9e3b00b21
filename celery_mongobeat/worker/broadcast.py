"""A message to a fanout exchange is meant to run once for each recipient. So each has a run of its own."""

from ..db.connection import Connection
from ..runs.records import Attempt
from ..runs.start_marks import StartMarks
from ..states import Overlap
from .received import derived_run_id


def own_run(db: Connection, attempt: Attempt, overlap: str, recipient: str | None) -> tuple[Attempt, str]:
    """The attempt with this recipient's run id, and the overlap policy of that run.

    The first recipient takes the run that beat has recorded, which would otherwise look stalled. Any of
    them may get the lease first, so none is skipped: they take turns.
    """
    if recipient is None:
        return attempt, overlap
    if StartMarks(db).first_recipient(attempt, recipient) != recipient:
        attempt = attempt._replace(run_id=derived_run_id(attempt.run_id, recipient))
    return attempt, Overlap.WAIT if overlap == Overlap.SKIP else overlap
