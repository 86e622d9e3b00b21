"""The maintenance task that finds stalled jobs, pauses those that keep failing, and claims the alerts.

One node at a time does it, to save work. Two at once do no harm: each write names what it has read.
Indexes give it the rows that have changed, so a job that stays in trouble costs it nothing.
"""

from collections.abc import Callable, Iterator, Sequence

from ..control.change import Change
from ..control.editor import Editor
from ..db.connection import Connection
from ..db.layout import Doc
from ..log import fields, logger
from ..nodes.heartbeat import NodeHeartbeat
from ..runs.history import History
from ..states import JobState, Trouble
from ..text import bounded, printable
from ..ticks.rows import Row
from ..timing import CLOCK_STEP_MS, SECOND_MS, SURVEY_MS
from .alerts.outbox import Outbox
from .alerts.rules import Alert, Streak, backfill_alert, failures_wanted, judge, should_pause, streak_of
from .clock_steps import ClockSteps
from .failure_pause import ACTOR, paused_after_failures
from .listing import Listing
from .monitor_queries import MonitorQueries
from .pools import post_pool_alerts
from .snapshot import ClusterSnapshot
from .stall_queries import StallQueries
from .stalls import Evidence, examine
from .summaries import AlertState, Summary
from .trouble_queries import NoIndex

_PER_LOOK = 1000  # The most checks in one look, and the most reviews of rows that have changed.
_BATCH = 200


class Monitor:
    def __init__(
        self,
        db: Connection,
        node: str,
        receivers: Callable[[], Sequence[str]],
        has_posted: Callable[[], None] = lambda: None,
    ) -> None:
        self._db, self._node, self._receivers, self._has_posted = db, node, receivers, has_posted
        self._queries, self._stalls, self._clock = MonitorQueries(db), StallQueries(db), ClockSteps(db)
        self._has_indexes = False
        self._wants_survey, self._surveyed_at = True, float("-inf")
        self._latest_time = 0
        self._clock_after: str | None = None  # Where the sweep after a step of the clock goes on.

    def has_work(self, now: int) -> bool:
        """Apart from what `filters` finds. Until the indexes are built there is none, so nothing scans."""
        try:
            has_changes, self._has_indexes = bool(self._queries.changed(1)), True
        except NoIndex:
            self._has_indexes = False
            return False
        uptime = self._db.runtime.uptime()
        has_stepped_back = self._latest_time - now > CLOCK_STEP_MS
        self._latest_time = max(self._latest_time, now)
        if uptime - self._surveyed_at >= SURVEY_MS / SECOND_MS or has_stepped_back or self._clock_after:
            self._wants_survey, self._surveyed_at = True, uptime
            return True
        return has_changes

    def filters(self, nodes: Sequence[NodeHeartbeat], now: int) -> list[Doc]:
        """For the rows whose time for a look has come."""
        if not self._has_indexes:
            return []
        return [self._stalls.due_by(now), *self._queries.reviews_due(ClusterSnapshot(now, nodes))]

    def look(self, nodes: Sequence[NodeHeartbeat], now: int, suspects: Sequence[str] = ()) -> bool:
        """`nodes` are the live ones, and `suspects` are jobs whose damage no index can show.

        Returns whether there is more.
        """
        snapshot, guarded = ClusterSnapshot(now, nodes), all(node.guarded for node in nodes)
        surveys, self._wants_survey = self._wants_survey, False
        if surveys and guarded:
            self._stalls.ask_for_checks(list(self._stalls.running()), now)
        try:
            self._check(due := self._stalls.due_checks(now, _PER_LOOK), snapshot, guarded=guarded)
            changed = self._queries.changed(_PER_LOOK)
        except NoIndex:
            return False
        others = [*self._queries.due(snapshot), *(self._queries.overdue_changes(snapshot) if surveys else ())]
        names = list(dict.fromkeys([*changed, *others, *suspects]))
        written = sum(self._review(batch, snapshot) for batch in _batches(names))
        if surveys:
            post_pool_alerts(self._db, snapshot, self._post)
            self._mind_the_clock()
        return (len(changed) == _PER_LOOK or len(due) == _PER_LOOK) and written > 0

    def _check(self, due: Sequence[str], snapshot: ClusterSnapshot, *, guarded: bool) -> None:
        db, stalls, now = self._db, self._stalls, snapshot.now
        running = stalls.running() if due and guarded else {}
        for names in _batches(due):
            # Rows first: a send leaves its row only when it is in history, so one of the two reads has it.
            summaries = Listing(db).some(names, snapshot)
            evidence = stalls.evidence(summaries, running, now) if guarded else {}
            stalls.write(
                [
                    (each, examine(each, evidence.get(each.row.name, Evidence()), db.settings.stall_ms, now))
                    for each in summaries
                ]
            )

    def _review(self, names: Sequence[str], snapshot: ClusterSnapshot) -> int:
        """Returns the number of alert states that have changed."""
        db, queries = self._db, self._queries
        self._post_news(names)  # What a node has claimed just before it died.
        summaries = Listing(db).some(names, snapshot)
        streaks = self._streaks(summaries)
        if failing := [s for s in summaries if s.row.must_pause or should_pause(s, streaks[s.row.name])]:
            self._pause(failing, snapshot.now)
            summaries = Listing(db).some(names, snapshot)
        changes: list[tuple[Summary, AlertState | None, Alert | None]] = []
        wanting_each_result = []
        for summary in summaries:
            name = summary.row.name
            alert_state, event, trouble, message = judge(summary, streaks.get(name, Streak()), snapshot.now)
            if alert_state and alert_state.review and alert_state.review.wants_each_result:
                wanting_each_result.append(summary)
            if (alert_state or AlertState()) != summary.alert_state or summary.untold:
                new_id = db.runtime.random_id() + db.runtime.random_id()
                alert = None
                if event and trouble:
                    alert = _finished(Alert(new_id, name, event, trouble, snapshot.now, message), summary)
                changes.append((summary, alert_state and alert_state._replace(id=new_id), alert))
        queries.write_alert_states(changes)
        queries.mark_results_seen(wanting_each_result)
        self._post_news([summary.row.name for summary, _, alert in changes if alert])
        self._post_backfill_failures(summaries, snapshot.now)
        return len(changes)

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
        by_name = {each.row.name: each for each in summaries}

        def paused(row: Row, now: int) -> Change:
            if by_name[row.name].state in (JobState.FINISHED, JobState.ORPHANED) and not row.backlog:
                return Change(row._replace(must_pause=False))  # There is nothing to stop.
            return paused_after_failures(row, now)

        Editor(self._db, ACTOR, clock=lambda: now).edit(
            list(by_name), paused, retry=False, read=lambda names: {name: by_name[name].row for name in names}
        )

    def _post_news(self, names: Sequence[str]) -> None:
        """Move claimed alerts from their rows to the outbox. Any node may repeat any of these steps."""
        if names and (news := self._queries.news(names)):
            self._post([each for each in news.values() if each])
            self._queries.drop_news(news)

    def _post_backfill_failures(self, summaries: Sequence[Summary], now: int) -> None:
        """The id of such an alert follows from its request, so the outbox takes it once."""
        namespace = self._db.namespace
        alerts = [
            _finished(backfill_alert(namespace, s.row.name, note, now), s)
            for s in summaries
            for note in s.untold_requests
        ]
        self._post(alerts)
        self._queries.mark_requests_told(summaries)

    def _post(self, alerts: Sequence[Alert]) -> None:
        if not alerts:
            return
        for alert in Outbox(self._db).post(alerts, self._receivers()):
            log = logger.error if alert.is_bad_news else logger.info
            extra = fields(alert.job_name, node=self._node)
            log("%s %s. %s", alert.subject, alert.predicate, printable(alert.message), extra=extra)
        self._has_posted()

    def _mind_the_clock(self) -> None:
        """No index knows which jobs wait for a clock that has stepped back, so go through all, once."""
        seen, self._latest_time = self._latest_time, 0
        if not self._clock.note_time(seen):
            self._clock_after = None
            return
        self._clock_after = self._clock.check_rows_ahead(self._clock_after)
        if self._clock_after is None:
            self._clock.accept()


def _batches(names: Sequence[str]) -> Iterator[Sequence[str]]:
    return (names[start : start + _BATCH] for start in range(0, len(names), _BATCH))


def _finished(alert: Alert, summary: Summary) -> Alert:
    job = summary.row.definition
    return alert._replace(
        message=_fitted(alert.message), labels=job.labels if job else (), told_as=summary.alert_state.told_as
    )


def _fitted(message: str) -> str:
    """Cut in the middle, where a long error is, so that the next step at the end stays."""
    return bounded(message if len(message) <= 900 else f"{message[:550]} … {message[-300:]}")
