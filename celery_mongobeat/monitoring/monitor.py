"""The maintenance task that finds stalled jobs, pauses those that keep failing, and claims the alerts.

One node at a time does it, to save work. Two at once do no harm: each write names what it has read.
"""

from collections.abc import Callable, Iterator, Sequence

from ..control import pauses
from ..log import fields, logger
from ..nodes.heartbeat import NodeHeartbeat
from ..states import Trouble
from ..store import Store
from ..text import bounded, printable
from ..ticks.claims import Swap
from .alerts.rules import Alert, Streak, failures_wanted, review, should_pause, streak_of
from .stalls import Evidence, examine
from .state_expressions import Moment
from .summaries import AlertState, Summary
from .trouble import FAILURE_PAUSE

_CHECKS = 2000  # The most in one look.
_BATCH = 200
_ACTOR = "mongobeat"


class Monitor:
    def __init__(self, store: Store, node: str, receivers: Callable[[], Sequence[str]]) -> None:
        self._store, self._node, self._receivers = store, node, receivers
        # Where the two sweeps go on.
        self._changes_after: str | None = None
        self._clock_after: str | None = None

    def look(self, nodes: Sequence[NodeHeartbeat], now: int, suspects: Sequence[str] = ()) -> None:
        """`nodes` are the live ones. `suspects` are jobs whose damage no index can show."""
        watching = self._store.watching
        moment = Moment(now, sorted({node.schedule_hash for node in nodes}))
        if (due := watching.due_checks(now, _CHECKS)) is None:
            return
        for names in _batches(due):
            self._check(names, moment, guarded=all(node.guarded for node in nodes))
        step = watching.changed(moment, self._changes_after)
        for names in _batches(list(dict.fromkeys([*step.names, *suspects]))):
            self._review(names, moment)
        self._changes_after = step.after
        self._mind_the_clock()

    def _check(self, names: Sequence[str], moment: Moment, *, guarded: bool) -> None:
        store = self._store
        # Rows first: a send leaves its row only when it is in history, so one of the two reads has it.
        summaries = store.listing.some(names, moment)
        evidence = store.watching.evidence(names) if guarded else {}
        stall_ms = store.settings.stall_ms
        store.watching.write_stall_checks(
            [
                (each, examine(each, evidence.get(each.row.name, Evidence()), stall_ms, moment.now))
                for each in summaries
            ]
        )

    def _review(self, names: Sequence[str], moment: Moment) -> None:
        store = self._store
        self._post(names)  # What a node has claimed just before it died.
        summaries = store.listing.some(names, moment)
        streaks = self._streaks(summaries)
        if failing := [each for each in summaries if should_pause(each, streaks[each.row.name])]:
            self._pause(failing, moment.now)
            summaries = store.listing.some(names, moment)
        changes: list[tuple[Summary, AlertState | None, Alert | None]] = []
        for summary in summaries:
            name = summary.row.name
            alert_state, event, trouble, message = review(summary, streaks.get(name, Streak()), moment.now)
            if (alert_state or AlertState()) != summary.alert_state:
                new_id = store.runtime.random_id() + store.runtime.random_id()
                alert = None
                if event and trouble:
                    alert = Alert(new_id, name, event, trouble, moment.now, _fitted(message))
                changes.append((summary, alert_state and alert_state._replace(id=new_id), alert))
        store.watching.write_alert_states(changes)
        self._post([summary.row.name for summary, _, alert in changes if alert])

    def _streaks(self, summaries: Sequence[Summary]) -> dict[str, Streak]:
        by_depth: dict[int, list[Summary]] = {}
        for summary in summaries:
            if summary.trouble == Trouble.FAILING:
                # Skipped ticks and queued runs lie between the failures.
                by_depth.setdefault(3 * failures_wanted(summary) + 7, []).append(summary)
        streaks = {summary.row.name: Streak() for summary in summaries}
        for depth, group in by_depth.items():
            records = self._store.history.recent([each.row.name for each in group], depth)
            for each in group:
                name = each.row.name
                streaks[name] = streak_of(records.get(name, ()), each.results.failures_in_a_row)
        return streaks

    def _pause(self, summaries: Sequence[Summary], now: int) -> None:
        """A row that a claim has changed meanwhile comes up again in the next look."""
        store = self._store
        pairs = [
            (each.row, pauses.pause(each.row, now, reason=FAILURE_PAUSE, by=_ACTOR)) for each in summaries
        ]
        outcomes = zip(pairs, store.claims.swap(pairs, now), strict=True)
        paused = [row.name for (row, _), outcome in outcomes if outcome is Swap.WON]
        if paused:
            store.history.record_changes([(name, "paused", FAILURE_PAUSE) for name in paused], now, _ACTOR)

    def _post(self, names: Sequence[str]) -> None:
        """Move claimed alerts from their rows to the outbox. Any node may repeat any of these steps."""
        if not names or not (news := self._store.watching.news(names)):
            return
        for alert in self._store.outbox.post([each for each in news.values() if each], self._receivers()):
            log = logger.error if alert.is_bad_news else logger.info
            state = f"is {alert.trouble}" if alert.is_bad_news else "has recovered"
            extra = fields(alert.job_name, node=self._node)
            log("Job %r %s. %s", alert.job_name, state, printable(alert.message), extra=extra)
        self._store.watching.drop_news(news)

    def _mind_the_clock(self) -> None:
        """No index knows which jobs wait for a clock that has stepped back, so go through all, once."""
        watching = self._store.watching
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
