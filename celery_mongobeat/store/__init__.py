"""Every MongoDB query. Documents never leave this package."""

from ..settings import Settings
from .connection import Connection
from .listing import Listing
from .locks import Locks
from .nodes import Nodes
from .runs import Runs
from .work import Work


class Store:
    """One namespace of one database. Building it does no I/O, and it is safe across threads and `fork`."""

    def __init__(self, settings: Settings, timeout: float) -> None:
        self.connection = Connection(settings, timeout)
        self.locks = Locks(self.connection)
        self.runs = Runs(self.connection)
        self.nodes = Nodes(self.connection)
        self.listing = Listing(self.connection)
        self.work = Work(self.connection)
