"""`Client`. Each of its base classes has one group of its calls."""

from ..db.connection import Connection
from .overriding import OverridingCalls
from .pausing import PausingCalls
from .registering import RegisteringCalls
from .repairing import RepairingCalls
from .requesting import RequestingCalls


class Client(RegisteringCalls, OverridingCalls, PausingCalls, RequestingCalls, RepairingCalls):
    """Reads and changes the jobs of one namespace.

    It needs MongoDB alone, does no I/O when it is built, and is safe across threads and `fork`. A call that
    is refused changes nothing. After `StoreUnavailable`, the change may or may not have been made.
    """


def client_on(db: Connection) -> Client:
    """A client with this connection and its runtime, for the simulator and the tests."""
    client = Client(url=db.settings.url)
    client._connection.opened = db
    return client
