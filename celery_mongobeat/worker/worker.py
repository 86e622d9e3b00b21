"""What the runs of one worker share."""

from ..db.connection import Connection
from ..runs.outcomes import Outcomes
from .late_writes import LateWrites
from .outage import Outage
from .steps.directory import WorkerDirectory


class Worker:
    """Clocks, chance and threads are the connection's, so one process can hold several workers."""

    def __init__(self, db: Connection, outage: Outage | None = None) -> None:
        self.db, self.runtime = db, db.runtime
        self.outcomes = Outcomes(db)  # Shared, since it remembers what the server cannot do.
        self.outage = outage or Outage(db)
        self.late_writes = LateWrites(db.runtime)
        self.directory = WorkerDirectory(db, self.outage)
