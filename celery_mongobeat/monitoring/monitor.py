"""The maintenance task that finds stalled jobs, pauses those that keep failing, and claims the alerts.

One node at a time does it, to save work. Two at once do no harm: each write names what it has read.
"""

from collections.abc import Callable, Iterator, Sequence

from ..control.editor import Editor
from ..db.connection import Connection
from ..log import fields, logger
from ..nodes.heartbeat import NodeHeartbeat
from ..runs.history import History
from ..states import Trouble
from ..text import bounded, printable
from .alerts.outbox import Outbox
from .alerts.rules import Alert, Streak, failures_wanted, review, should_pause, streak_of
from .failure_pause import ACTOR, paused_after_failures
from .listing import Listing
from .monitor_queries import MonitorQueries
from .snapshot import ClusterSnapshot
from .stalls import Evidence, examine
from .summaries import AlertState, Summary

_CHECKS = 2000  # The most in one look.
_BATCH = 200


class Monitor:
    def __init__(self, db: Connection, node: str, receivers: Callable[[], Sequence[str]]) -> None:
        self._db, self._node, self._receivers = db, node, receivers
        # Where the two sweeps go on.
        self._changes_after: str | None = None
        self._clock_after: str | None = None

    def look(self, nodes: Sequence[NodeHeartbeat], now: int, suspects: Sequence[str] = ()) -> None:
        """`nodes` are the live ones. `suspects` are jobs whose damage no index can show."""
        watching = MonitorQueries(self._db)
        snapshot = ClusterSnapshot(now, nodes)
        if (due := watching.due_checks(now, _CHECKS)) is None:
            return
        for names in _batches(due):
            self._check(names, snapshot, guarded=all(node.guarded for node in nodes))
        step = watching.changed(snapshot, self._changes_after)
        for names in _batches(list(dict.fromkeys([*step.names, *suspects]))):
            self._review(names, snapshot)
        self._changes_after = step.after
        self._mind_the_clock()

    def _check(self, names: Sequence[str], snapshot: ClusterSnapshot, *, guarded: bool) -> None:
        db = self._db
        # Rows first: a send leaves its row only when it is in history, so one of the two reads has it.
        summaries = Listing(db).some(names, snapshot)
        evidence = MonitorQueries(db).evidence(names) if guarded else {}
        stall_ms = db.settings.stall_ms
        MonitorQueries(db).write_stall_checks(
            [
                (each, examine(each, evidence.get(each.row.name, Evidence()), stall_ms, snapshot.now))
                for each in summaries
            ]
        )

    def _review(self, names: Sequence[str], snapshot: ClusterSnapshot) -> None:
        db = self._db
        self._post(names)  # What a node has claimed just before it died.
        summaries = Listing(db).some(names, snapshot)
        streaks = self._streaks(summaries)
        if failing := [each for each in summaries if should_pause(each, streaks[each.row.name])]:
            self._pause(failing, snapshot.now)
            summaries = Listing(db).some(names, snapshot)
        changes: list[tuple[Summary, AlertState | None, Alert | None]] = []
        for summary in summaries:
            name = summary.row.name
            alert_state, event, trouble, message = review(summary, streaks.get(name, Streak()), snapshot.now)
            if (alert_state or AlertState()) != summary.alert_state:
                new_id = db.runtime.random_id() + db.runtime.random_id()
                alert = None
                if event and trouble:
                    alert = Alert(new_id, name, event, trouble, snapshot.now, _fitted(message))
                changes.append((summary, alert_state and alert_state._replace(id=new_id), alert))
        MonitorQueries(db).write_alert_states(changes)
        self._post([summary.row.name for summary, _, alert in changes if alert])

    def _streaks(self, summaries: Sequence[Summary]) -> dict[str, Streak]:
        by_depth: dict[int, list[Summary]] = {}
        for summary in summaries:
            if summary.trouble == Trouble.FAILING:
                # Skipped ticks and queued runs lie between the failures.
                by_depth.setdefault(3 * failures_wanted(summary) + 7, []).append(summary)
        streaks = {summary.row.name: Streak() for summary in summaries}
        for depth, group in by_depth.items():
            records = History(self._db).recent([each.row.name for each in group], depth)
            for each in group:
                name = each.row.name
                streaks[name] = streak_of(records.get(name, ()), each)
        return streaks

    def _pause(self, summaries: Sequence[Summary], now: int) -> None:
        """Only the rows as they were judged. One that has changed since comes up again in the next look."""
        rows = {each.row.name: each.row for each in summaries}
        editor = Editor(self._db, ACTOR, clock=lambda: now)
        editor.edit(list(rows), paused_after_failures, retry=False, read=lambda names: dict(rows))

    def _post(self, names: Sequence[str]) -> None:
        """Move claimed alerts from their rows to the outbox. Any node may repeat any of these steps."""
        if not names or not (news := MonitorQueries(self._db).news(names)):
            return
        for alert in Outbox(self._db).post([each for each in news.values() if each], self._receivers()):
            log = logger.error if alert.is_bad_news else logger.info
            extra = fields(alert.job_name, node=self._node)
            log("Job %r %s. %s", alert.job_name, alert.predicate, printable(alert.message), extra=extra)
        MonitorQueries(self._db).drop_news(news)

    def _mind_the_clock(self) -> None:
        """No index knows which jobs wait for a clock that has stepped back, so go through all, once."""
        watching = MonitorQueries(self._db)
        if not watching.note_time():
            self._clock_after = None
            return
        self._clock_after = watching.check_rows_ahead(self._clock_after).after
        if self._clock_after is None:
            watching.accept_clock()


def _batches(names: Sequence[str]) -> Iterator[Sequence[str]]:
    return (names[start : start + _BATCH] for start in range(0, len(names), _BATCH))


def _fitted(message: str) -> str:
    """Cut in the middle, where a long error is, so that the next step at the end stays."""
    return bounded(message if len(message) <= 900 else f"{message[:550]} … {message[-300:]}")
