"""Changes rows while nodes, workers and other operators are changing them too."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import TypeVar

from ..client.reading import not_found
from ..errors import InvalidJob, MongobeatError, StoreUnavailable
from ..jobs.definition import check_name
from ..store import Store
from ..ticks.claims import Refused, Swap
from ..ticks.rows import Row

T = TypeVar("T")

#: How many rows to pass to `edit_many` at a time.
BULK = 1000
_BULK_BYTES = 4 * 1024 * 1024  # Of arguments, so that large jobs too are written within the time limit.
_REPLICATION_SECONDS = 0.01

#: Takes a row and the time. It may be called several times, and refuses by raising a `MongobeatError`.
Edit = Callable[[Row, int], Row]
#: The row before and after, or the refusal.
Edited = tuple[Row, Row] | MongobeatError
#: For history: the job's name, what happened, and the details.
Event = tuple[str, str, str | None]


class Editor:
    def __init__(self, store: Store, actor: str | None = None) -> None:
        self._store, self.actor = store, actor

    def edit(
        self, name: str, edit: Edit, *, event: str | None = None, leases_too: bool = False
    ) -> tuple[Row, Row]:
        """Edit a job that exists, or raise the refusal. History gets `event` if the row changed."""

        def edit_job(row: Row, now: int) -> Row:
            if not row.is_job and not (leases_too and row.rev is not None):
                raise not_found(self._store, name)
            return edit(row, now)

        (result,) = self.edit_many([(check_name(name), edit_job)])
        if isinstance(result, MongobeatError):
            raise result
        if event and result[0] != result[1]:
            self.record([(name, event, None)])
        return result

    def edit_many(self, wanted: Sequence[tuple[str, Edit]], *, dry_run: bool = False) -> list[Edited]:
        """Apply each edit to its row, again if someone else got there first."""
        edits = _Edits(self._store, wanted, dry_run)
        runtime, time_limit = self._store.runtime, self._store.connection.timeout_seconds
        give_up_at = runtime.uptime() + time_limit
        while left := edits.left():
            edits.try_once(left)
            if len(edits.left()) < len(left):
                give_up_at = runtime.uptime() + time_limit
            elif runtime.uptime() > give_up_at:
                raise StoreUnavailable(f"job {wanted[left[0]][0]!r} did not settle in time: try again")
        return [edits.results[index] for index in range(len(wanted))]

    def record(self, events: Sequence[Event]) -> None:
        if events:
            with suppress(StoreUnavailable):  # The change is made, and the caller must not think otherwise.
                self._store.history.record_changes(events, self._store.connection.now(), self.actor)


class _Edits:
    """One call of `edit_many`. An edit goes by its position in `wanted`."""

    def __init__(self, store: Store, wanted: Sequence[tuple[str, Edit]], dry_run: bool) -> None:
        self._store, self._wanted, self._dry_run = store, wanted, dry_run
        self.results: dict[int, Edited] = {}
        self._outraced: set[int] = set()

    def left(self) -> list[int]:
        return [index for index in range(len(self._wanted)) if index not in self.results]

    def try_once(self, indexes: Sequence[int]) -> None:
        rows = self._store.rows.read(self._wanted[index][0] for index in indexes)
        now = self._store.connection.now()  # After the read, so that it is past every tick that a row shows.
        changes: dict[int, tuple[Row, Row]] = {}
        idle: dict[int, tuple[Row, Edited]] = {}
        contested = []
        for index in indexes:
            if (row := rows.pop(self._wanted[index][0], None)) is None:
                continue  # The name came twice. Its second edit waits for the first.
            result = self._apply(index, row, now)
            if (change := _change(result)) is None:
                idle[index] = row, result
            elif index in self._outraced and row.is_job and row.edit_priority_until <= now:
                # Nodes are nearer to MongoDB, and would win every race for a busy job. Taking the right of
                # way defeats other operators' writes too, so one that somebody has taken serves for all.
                contested.append(row.name)
            else:
                changes[index] = change
        if contested:
            self._store.rows.take_edit_priority(contested)
        self._write(changes, now)
        self._accept_idle(idle, now)

    def _apply(self, index: int, row: Row, now: int) -> Edited:
        try:
            return InvalidJob(row.error) if row.unreadable else (row, self._wanted[index][1](row, now))
        except MongobeatError as error:
            return error

    def _write(self, changes: dict[int, tuple[Row, Row]], now: int) -> None:
        if self._dry_run:
            self.results.update(changes)
            return
        pairs = [(old, new._replace(edit_priority_until=0)) for old, new in changes.values()]
        for index, outcome in zip(changes, self._store.claims.swap(pairs, now), strict=True):
            if outcome is Swap.WON:
                self.results[index] = changes[index]
            elif isinstance(outcome, Refused):
                self.results[index] = outcome
            else:
                self._outraced.add(index)

    def _accept_idle(self, idle: dict[int, tuple[Row, Edited]], now: int) -> None:
        """An edit that writes nothing may rest on a write that timed out, which a failover can still undo.

        Its answer stands only if it is the same without such writes.
        """
        durable = self._store.rows.read((row.name for row, _ in idle.values()), durable=True)
        needless_waits = []
        for index, (row, result) in idle.items():
            kept = durable[row.name]
            if kept.rev == row.rev or _change(self._apply(index, kept, now)) is None:
                self.results[index] = result
                if index in self._outraced and row.edit_priority_until > now:
                    needless_waits.append((row, row._replace(edit_priority_until=0)))
        self._store.claims.swap(needless_waits, now)
        if not idle.keys() <= self.results.keys():
            self._store.runtime.sleep(_REPLICATION_SECONDS)


def batches(items: Iterable[T], size_of: Callable[[T], int]) -> Iterator[list[T]]:
    """Lists of as many items as one `edit_many` should take, by number and by bytes."""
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


def _change(result: Edited) -> tuple[Row, Row] | None:
    return result if isinstance(result, tuple) and result[0] != result[1] else None
