"""The one way to change a job, while nodes, workers and other operators are changing it too."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple, TypeVar

from ..db.connection import Connection
from ..errors import InvalidJob, MongobeatError, StoreUnavailable
from ..jobs.checks import check_name
from ..runs.history import History
from ..ticks.claims import Claims, Refused, Swap
from ..ticks.reading import Rows
from ..ticks.rows import Row
from .change import Change, Edit
from .followed_jobs import no_longer_followed, unmark_if_unfollowed
from .queries import ControlQueries

T = TypeVar("T")

#: How many rows to edit at a time.
BULK = 1000
_BULK_BYTES = 4 * 1024 * 1024  # Of arguments, so that large jobs too are written within the time limit.
_REPLICATION_SECONDS = 0.01

#: Gives the row of each name.
Read = Callable[[Sequence[str]], dict[str, Row]]


class Edited(NamedTuple):
    old: Row
    change: Change
    at: int  # The time that the edit was given.

    @property
    def new(self) -> Row:
        return self.change.row

    @property
    def has_changed(self) -> bool:
        return self.new != self.old


class Editor:
    def __init__(
        self, db: Connection, actor: str | None = None, *, clock: Callable[[], int] | None = None
    ) -> None:
        """History shows `actor` with each change. A node passes its `clock`, to save asking MongoDB."""
        self.db, self.actor, self.clock = db, actor, clock or db.now

    def edit_job(
        self,
        name: str,
        edit: Edit,
        *,
        leases_too: bool = False,
        dry_run: bool = False,
        read: Read | None = None,
    ) -> Edited:
        """Edit a job that exists, or raise the refusal. `leases_too` takes any name that has a row."""

        def edit_if_found(row: Row, now: int) -> Change:
            if not row.is_job and not (leases_too and row.rev is not None):
                raise ControlQueries(self.db).not_found(name)
            return edit(row, now)

        (result,) = self.edit([check_name(name)], edit_if_found, dry_run=dry_run, read=read)
        if isinstance(result, MongobeatError):
            raise result
        return result

    def edit(
        self,
        names: Iterable[str],
        edit: Edit,
        *,
        retry: bool = True,
        dry_run: bool = False,
        read: Read | None = None,
    ) -> list[Edited | MongobeatError]:
        """Apply the edit to each row, and record in history what changed. Returns a result for each name.

        If someone else changes a row first, the edit is applied to the row as it then is. A node's own work
        passes `retry=False`: such a row then counts as unchanged, and the node meets it again next time.
        """
        return _Edits(self, [(name, edit) for name in names], retry, dry_run, read).run()

    def edit_each(
        self, wanted: Sequence[tuple[str, Edit]], *, dry_run: bool = False
    ) -> list[Edited | MongobeatError]:
        """Like `edit`, with an edit for each name. If a name comes twice, both are applied, in order."""
        return _Edits(self, wanted, True, dry_run, None).run()

    def edit_together(
        self, rows: Sequence[Row], edit: Edit, *, dry_run: bool = False
    ) -> list[Edited | MongobeatError]:
        """Like `edit`, for many rows that have just been read, and an edit that can safely be made twice."""
        edits = _Edits(self, [(row.name, edit) for row in rows], True, dry_run, None)
        edits.try_once({row.name: row for row in rows}, together=True)
        return edits.run()

    def record(self, events: Sequence[tuple[str, str, str | None]], now: int) -> None:
        """Tell history of changes that are made: each job's name, what happened, and the details."""
        with suppress(StoreUnavailable):  # The caller must not think that the change has failed.
            History(self.db).record_changes(events, now, self.actor)


class _Edits:
    """One call of the editor. An edit goes by its position in `wanted`."""

    def __init__(
        self,
        editor: Editor,
        wanted: Sequence[tuple[str, Edit]],
        retry: bool,
        dry_run: bool,
        read: Read | None,
    ) -> None:
        self._editor, self._db, self._clock = editor, editor.db, editor.clock
        self._wanted, self._retry, self._dry_run = wanted, retry, dry_run
        self._rows, self._claims = Rows(editor.db), Claims(editor.db)
        self._read = read or self._rows.read
        self._results: dict[int, Edited | MongobeatError] = {}
        self._outraced: set[int] = set()
        self._maybe_written: dict[int, Edited] = {}

    def run(self) -> list[Edited | MongobeatError]:
        runtime, time_limit = self._db.runtime, self._db.timeout_seconds
        give_up_at = runtime.uptime() + time_limit
        while left := self._left():
            self.try_once(self._read([self._wanted[index][0] for index in left]))
            if len(self._left()) < len(left):
                give_up_at = runtime.uptime() + time_limit
            elif runtime.uptime() > give_up_at:
                raise StoreUnavailable(f"job {self._wanted[left[0]][0]!r} did not settle in time: try again")
        return [self._results[index] for index in range(len(self._wanted))]

    def try_once(self, rows: dict[str, Row], *, together: bool = False) -> None:
        now, left = self._clock(), self._left()  # After the read, so that it is past every tick of a row.
        changes: dict[int, Edited] = {}
        idle: dict[int, tuple[Row, Edited | MongobeatError]] = {}
        contested = []
        for index in left:
            if (row := rows.pop(self._wanted[index][0], None)) is None:
                continue  # The name came twice, and its second edit waits for the first.
            result = self._apply(index, row, now)
            if not (isinstance(result, Edited) and result.has_changed):
                idle[index] = row, result
            elif index in self._outraced and row.is_job and row.edit_priority_until <= now:
                # Nodes are nearer to MongoDB, and would win every race for a busy job. Taking edit priority
                # defeats other operators' writes too, so one that somebody has taken serves for all.
                contested.append(row.name)
            else:
                changes[index] = result
        if contested:
            self._rows.take_edit_priority(contested)
        try:
            self._write(changes, now, together)
            self._accept_idle(idle, now)
        finally:
            self._record([self._results[index] for index in left if index in self._results], now)

    def _left(self) -> list[int]:
        return [index for index in range(len(self._wanted)) if index not in self._results]

    def _apply(self, index: int, row: Row, now: int) -> Edited | MongobeatError:
        if row.unreadable:
            return InvalidJob(row.error)
        try:
            return Edited(row, self._wanted[index][1](row, now), now)
        except MongobeatError as error:
            return error

    def _write(self, changes: Mapping[int, Edited], now: int, together: bool) -> None:
        if self._dry_run:
            self._results.update(changes)
            return
        # An operator's write ends the edit priority. A node's own work leaves it to whoever took it.
        pairs = [
            (each.old, each.new._replace(edit_priority_until=0) if self._retry else each.new)
            for each in changes.values()
        ]
        outcomes = self._claims.swap(pairs, now, together=together)
        for (index, edited), outcome in zip(changes.items(), outcomes, strict=True):
            if outcome is Swap.WON:
                self._results[index] = edited
            elif isinstance(outcome, Refused):
                self._results[index] = outcome
            elif not self._retry:
                self._results[index] = edited._replace(change=Change(edited.old))
            elif outcome is Swap.UNKNOWN:
                self._maybe_written[index] = edited
            else:
                self._outraced.add(index)

    def _accept_idle(self, idle: Mapping[int, tuple[Row, Edited | MongobeatError]], now: int) -> None:
        """An edit that writes nothing may rest on a write that timed out, which a failover can still undo.

        So an operator gets that answer only if it is the same without such writes.
        """
        if not self._retry or self._dry_run:
            self._results.update({index: result for index, (_, result) in idle.items()})
            return
        durable = self._rows.read((row.name for row, _ in idle.values()), durable=True)
        needless_waits = []
        for index, (row, result) in idle.items():
            kept = durable[row.name]
            again = result if kept.rev == row.rev else self._apply(index, kept, now)
            if isinstance(again, Edited) and again.has_changed:
                continue
            was_written = index in self._maybe_written and isinstance(result, Edited) and row.is_job
            self._results[index] = self._maybe_written[index] if was_written else result
            if index in self._outraced and row.edit_priority_until > now:
                needless_waits.append((row, row._replace(edit_priority_until=0)))
        self._claims.swap(needless_waits, now)
        if not idle.keys() <= self._results.keys():
            self._db.runtime.sleep(_REPLICATION_SECONDS)

    def _record(self, results: Sequence[Edited | MongobeatError], now: int) -> None:
        events = [
            (each.old.name, each.change.event, each.change.detail)
            for each in changed(results)
            if each.change.event
        ]
        if events and not self._dry_run:
            self._editor.record(events, now)
        unfollowed = no_longer_followed((each.old, each.new) for each in results if isinstance(each, Edited))
        if unfollowed and not self._dry_run:
            unmark_if_unfollowed(self._db, unfollowed, now)


def changed(results: Iterable[Edited | MongobeatError]) -> list[Edited]:
    """Of the editor's results, those that changed their row."""
    return [each for each in results if isinstance(each, Edited) and each.has_changed]


def batches(items: Iterable[T], size_of: Callable[[T], int]) -> Iterator[list[T]]:
    """Lists of as many items as one `edit_each` should take, by number and by bytes."""
    batch: list[T] = []
    size = 0
    for item in items:
        batch.append(item)
        size += size_of(item)
        if len(batch) >= BULK or size >= _BULK_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch
