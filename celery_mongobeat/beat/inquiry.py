"""Before a node takes sends over: closes their owners' sessions, and reads the receipts."""

from collections.abc import Sequence

from ..db.connection import Connection
from ..ticks.mongodb_sessions import Handovers
from ..ticks.receipts import IN_MONGODB, Receipts, session_of
from ..ticks.rows import Row
from ..ticks.takeover import PlanContext, has_lapsed, has_outlived_receipts
from .publish import Publisher

_SESSIONS_REMEMBERED = 8


class Inquiry:
    def __init__(self, db: Connection, publisher: Publisher) -> None:
        self._handovers, self._publisher = Handovers(db), publisher
        #: A closed session never changes, and a dead node's sends may take several batches.
        self._closed: dict[str, Receipts] = {}

    def receipts(self, rows: Sequence[Row], context: PlanContext) -> dict[str, Receipts]:
        """For each claim that has left a send unfinished, if its session could be closed."""
        lapsed = {
            send.owner: None
            for row in rows
            for send in row.pending
            if send.owner
            and send.is_pending
            and send.owner not in context.unanswered_claims
            and has_lapsed(send, context)
            and not has_outlived_receipts(send, context.now)
        }
        found: dict[str, Receipts | None] = {}
        of_sessions: dict[str, Receipts | None] = {}
        for claim in lapsed:
            if (session := session_of(claim)) == IN_MONGODB:
                found[claim] = self._handovers.close(claim, context.now)
            elif session is not None:
                if session not in of_sessions:
                    of_sessions[session] = self._closed.get(session) or self._close(session)
                found[claim] = of_sessions[session]
        return {claim: receipts for claim, receipts in found.items() if receipts is not None}

    def _close(self, session: str) -> Receipts | None:
        # The loop finds out when the broker is back. Asking here too would hold up the other rows.
        receipts = None if self._publisher.problem else self._publisher.close_session(session)
        if receipts is not None and receipts.is_complete:
            self._closed = dict([*self._closed.items(), (session, receipts)][-_SESSIONS_REMEMBERED:])
        return receipts
