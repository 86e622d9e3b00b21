"""Every MongoDB query. Documents never leave this package."""

from ..control.queries import ControlQueries
from ..control.repair import Repair
from ..db.connection import Connection
from ..monitoring.alerts.outbox import Outbox
from ..monitoring.listing import Listing
from ..monitoring.monitor_queries import MonitorQueries
from ..monitoring.trouble_queries import TroubleQueries
from ..nodes.registry import Nodes
from ..nodes.schedule_hashes import ScheduleHashes
from ..runs.history import History
from ..runs.leases import Leases
from ..runs.outcomes import Outcomes
from ..runs.start_marks import StartMarks
from ..runtime import SYSTEM, Runtime
from ..settings import Settings
from ..ticks.claims import Claims
from ..ticks.confirmations import Confirmations
from ..ticks.reading import Rows


class Store:
    """One namespace of one database. Building it does no I/O, and it is safe across threads and `fork`."""

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self.runtime = connection.runtime
        self.rows = Rows(connection)
        self.claims = Claims(connection)
        self.confirmations = Confirmations(connection)
        self.history = History(connection)
        self.nodes = Nodes(connection)
        self.starts = StartMarks(connection)
        self.leases = Leases(connection)
        self.outcomes = Outcomes(connection, self.starts)
        self.controls = ControlQueries(connection)
        self.mending = Repair(connection)
        self.troubles = TroubleQueries(connection)
        self.listing = Listing(connection, self.troubles)
        self.watching = MonitorQueries(connection, self.troubles)
        self.outbox = Outbox(connection)
        self.schedule_hashes = ScheduleHashes(connection)

    @property
    def settings(self) -> Settings:
        return self.connection.settings


def open_store(settings: Settings, timeout_seconds: float, runtime: Runtime = SYSTEM) -> Store:
    return Store(Connection(settings, timeout_seconds, runtime))
