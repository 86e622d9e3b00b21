"""Jobs at run time."""

import secrets
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from itertools import islice
from typing import Any

from ..errors import InvalidJob, MongobeatError, StoreUnavailable
from ..model import edits
from ..model.jobs import check_name, checked, instant
from ..model.rows import FOREVER, Row, item_id, run_id
from .reader import Reader
from .registration import Edit, edit_rows, read_registration
from .reports import JobInfo, RegisterResult, RunNowResult

BULK = 1000


class Client(Reader):
    """Reads and changes the jobs of one namespace.

    It needs MongoDB alone, does no I/O when it is built, and is safe across threads and `fork`. A call that
    is refused changes nothing. After `StoreUnavailable`, the change may or may not have been made.
    """

    _indexed = False

    def register(
        self,
        name: str,
        task: str,
        schedule: object,
        *,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
        options: Mapping[str, Any] | None = None,
        replace: bool = False,
        paused: bool = False,
        last_run_at: datetime | None = None,
        **job_options: Any,
    ) -> JobInfo:
        """Store a job. The same definition again changes nothing, so every process may call this at boot.

        Another definition raises `JobExists`, unless `replace`, which keeps the pause, the lease and the
        history. `paused` and `last_run_at` apply to a new job only.
        """
        job = {
            "name": name,
            "task": task,
            "schedule": schedule,
            "args": args,
            "kwargs": kwargs,
            "options": options,
        }
        job |= {"replace": replace, "paused": paused, "last_run_at": last_run_at, **job_options}
        for error in self.register_many([job]).failures.values():
            raise error
        return self.job(name)

    def register_many(self, jobs: Iterable[Mapping[str, Any]]) -> RegisterResult:
        """`register` for dicts of its arguments, in bulk. It stores the good ones and reports the others."""
        counts: Counter[str] = Counter()
        failures: dict[str, Exception] = {}
        numbered = enumerate(jobs, 1)
        while chunk := list(islice(numbered, BULK)):
            wanted: list[tuple[str, Edit]] = []
            for position, job in chunk:
                try:
                    registration = read_registration(job, self._settings.timezone)
                    wanted.append((registration.name, registration.apply))
                except InvalidJob as error:
                    name = job.get("name") if isinstance(job, Mapping) else None
                    failures[name if name and isinstance(name, str) else f"#{position}"] = error
            for (name, _), result in zip(wanted, self._store_jobs(wanted), strict=True):
                if isinstance(result, MongobeatError):
                    failures[name] = result
                else:
                    counts[result] += 1
        return RegisterResult(
            created=counts["created"],
            replaced=counts["replaced"],
            unchanged=counts["unchanged"],
            failures=failures,
        )

    def unregister(self, name: str, purge: bool = False) -> None:
        """Remove a stored or orphaned job and erase its arguments. `purge` erases its history too."""
        old, _ = self._edit(name, self._unregister, leases_too=purge)
        self._close_histories([old], purge)

    def pause(self, name: str) -> None:
        """No tick is claimed after this returns. A send that is under way may still go out."""
        self._edit(name, edits.pause, event="paused")

    def resume(self, name: str) -> None:
        """Go on with the next tick. Those of the paused time are not sent."""
        self._edit(name, edits.resume, event="resumed")

    def run_now(self, name: str) -> RunNowResult:
        """Ask the nodes for one extra run, even if the job is paused. Its cadence stays."""
        request = secrets.token_hex(6)
        old, new = self._edit(
            name, lambda row, now: row if row.held(now) else edits.run_now(row, request, now)
        )
        if new == old or new.definition is None:
            return RunNowResult(acquired=False, reason="locked", task_id=None)
        run = run_id(self._settings.namespace, name, item_id(new.backlog[-1].until, request))
        return RunNowResult(acquired=True, reason=None, task_id=new.definition.task_id or run)

    def backfill(self, name: str, start: datetime, end: datetime) -> int:
        """Ask for one new run for each tick in `[start, end)`, oldest first. Returns how many."""
        request = secrets.token_hex(6)
        old, new = self._edit(
            name, lambda row, now: edits.backfill(row, *tick_range(row, start, end), request, now)
        )
        return 0 if new == old else new.backlog[-1].count(FOREVER)

    def release(self, name: str, force: bool = False) -> bool:
        """Abort the lease's holder. The lease passes on when it exits or expires; with `force`, at once.

        Returns whether there was a holder, or with `force` a queued run.
        """
        old, new = self._edit(
            name, lambda row, now: edits.release(row, now, force=force), event="released", leases_too=True
        )
        return new != old or (new.lease is not None and new.revoked == new.lease.holder)

    def _unregister(self, row: Row, now: int) -> Row:
        if row.source == "declared" and any(
            node.roster == row.roster for node in self._store.nodes.live(now)
        ):
            raise InvalidJob(
                f"job {row.name!r} is declared by a live node: remove it from beat_schedule, or pause it"
            )
        return edits.unregister(row, now) if row.is_job else row

    def _close_histories(self, removed: Sequence[Row], purge: bool) -> None:
        if purge:
            self._store.runs.purge([row.name for row in removed])
        else:
            self._note([(row.name, "unregistered", edits.dropped(row)) for row in removed])

    def _edit(
        self, name: str, edit: Edit, *, event: str | None = None, leases_too: bool = False
    ) -> tuple[Row, Row]:
        def edit_job(row: Row, now: int) -> Row:
            if not row.is_job and not (leases_too and row.rev is not None):
                raise self._not_found(name)
            return edit(row, now)

        (result,) = edit_rows(self._store, [(check_name(name), edit_job)])
        if isinstance(result, MongobeatError):
            raise result
        if event and result[0] != result[1]:
            self._note([(name, event, None)])
        return result

    def _store_jobs(
        self, wanted: Sequence[tuple[str, Edit]], *, dry_run: bool = False
    ) -> list[str | MongobeatError]:
        """Says of each job whether it was created, replaced or unchanged."""
        outcomes: list[str | MongobeatError] = []
        changes: list[tuple[str, str, str | None]] = []
        for result in edit_rows(self._store, wanted, dry_run=dry_run):
            if isinstance(result, MongobeatError):
                outcomes.append(result)
                continue
            old, new = result
            if old.definition and new.definition and (old.definition, old.call) != (new.definition, new.call):
                changes.append((new.name, "changed", edits.difference(old.definition, new.definition)))
            outcomes.append("unchanged" if old == new else "replaced" if old.is_job else "created")
        if dry_run:
            return outcomes
        self._note(changes)
        if "created" in outcomes and not self._indexed:
            # While the collection is small. A user without the privilege leaves it to the nodes.
            self._indexed = True
            with suppress(StoreUnavailable):
                self._store.connection.ensure_indexes(self._store.connection.timeout)
        return outcomes

    def _note(self, events: Sequence[tuple[str, str, str | None]]) -> None:
        if events:
            with suppress(StoreUnavailable):  # The change is made, and the caller must not think otherwise.
                self._store.runs.note(events, self._store.connection.now())


def tick_range(row: Row, start: object, end: object) -> tuple[int, int]:
    zone = row.definition.timezone if row.definition else "UTC"
    return checked(row.name, "start", instant, start, zone), checked(row.name, "end", instant, end, zone)
