"""Users' code that publishes a tick through a producer of its own, which leaves no receipt."""

from ..db.connection import Connection
from ..errors import StoreUnavailable
from ..ticks.confirmations import Confirmations
from ..ticks.rows import ClaimedSend
from .user_code.messages import TickMessages

_Key = tuple[str, str, str]  # A claim, a job's name and a send's id.


class OwnPublishes:
    """Without a note on the row, a node that took the send over would find no receipt, and repeat it."""

    def __init__(self, db: Connection) -> None:
        self._confirmations = Confirmations(db)
        self._is_allowed: dict[_Key, bool] = {}

    def before_publish(self, claimed: ClaimedSend) -> None:
        """On the thread of the users' code. It raises to stop the publish."""
        key = _key(claimed)
        if key not in self._is_allowed:
            self._is_allowed[key] = False
            self._is_allowed[key] = self._confirmations.put_in_doubt(claimed)
        if not self._is_allowed[key]:
            raise StoreUnavailable("the tick was not published, as this node may no longer own it")

    def what_was_made(self, claimed: ClaimedSend, made: TickMessages | None) -> TickMessages | None:
        """None if a publish was stopped: that is no fault of the job's, and the send goes back."""
        return made if not self._is_allowed or self._is_allowed.get(_key(claimed), True) else None

    def settled(self, claimed: ClaimedSend, now: int) -> ClaimedSend:
        """A send that goes back after such a publish stays in doubt."""
        has_published = bool(self._is_allowed) and self._is_allowed.pop(_key(claimed), False)
        if has_published and claimed.send.is_pending:
            return claimed.becomes(claimed.send.unanswered("the app has published it by itself", now))
        return claimed


def _key(claimed: ClaimedSend) -> _Key:
    return claimed.claim, claimed.row.name, claimed.send.id
