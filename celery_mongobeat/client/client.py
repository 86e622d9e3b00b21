"""`Client`: the public calls, each of which one of the parts in `admin.py` carries out."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from types import TracebackType
from typing import Any, Self, Unpack

from ..errors import ConfigError
from ..jobs.types import JobChanges, JobOptions
from ..settings import load_settings
from ..store import Store
from .admin import TIMEOUT_SECONDS, Admin, open_admin
from .inputs import label
from .reports import HistoryEntry, JobInfo, NodeInfo, RegisterResult, ResetResult, RunNowResult, UpcomingRun


class Client:
    """Reads and changes the jobs of one namespace.

    It needs MongoDB alone, does no I/O when it is built, and is safe across threads and `fork`. A call that
    is refused changes nothing. After `StoreUnavailable`, the change may or may not have been made.
    """

    def __init__(
        self,
        app: Any = None,
        *,
        url: str | None = None,
        namespace: str | None = None,
        timeout: float = TIMEOUT_SECONDS,
        actor: str | None = None,
    ) -> None:
        """Take the settings from the app and the environment; `url` and `namespace` win over both.

        `timeout` is the seconds after which a request to MongoDB raises `StoreUnavailable`. With
        `mongobeat_enabled` false, no URL is needed until the first call. `actor` is the name that history
        shows for this client's changes and requests.
        """
        if isinstance(app, str):
            raise ConfigError("the first argument is the Celery app: pass a URL as url=...")
        if not isinstance(timeout, int | float) or not timeout > 0:
            raise ConfigError("timeout is invalid: use a number of seconds above zero")
        try:
            self._actor = label(actor)
        except ValueError as error:
            raise ConfigError(f"actor is invalid: {error}") from None
        self._arguments = (app, url, namespace, timeout)
        settings = load_settings(app, url=url, namespace=namespace, need_url=False)
        self._opened = self._open() if settings.enabled or settings.url else None

    @property
    def _admin(self) -> Admin:
        if self._opened is None:
            self._opened = self._open()
        return self._opened

    def _open(self) -> Admin:
        return open_admin(*self._arguments).acting_as(self._actor)

    # Registering.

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
        if_version: str | None = None,
        **job_options: Unpack[JobOptions],
    ) -> JobInfo:
        """Store a job. The same definition again changes nothing, so every process may call this at boot.

        Another definition raises `JobExists`, unless `replace`, which keeps the pause, the lease and the
        history. `paused` and `last_run_at` apply to a new job only.

        `if_version` replaces only the job of that `JobInfo.version`, and otherwise raises `JobChanged`.
        """
        job = {"name": name, "task": task, "schedule": schedule, **job_options}
        job |= {"args": args, "kwargs": kwargs, "options": options}
        job |= {"replace": replace, "paused": paused, "last_run_at": last_run_at}
        self._admin.registrar.register(job, if_version)
        return self.job(name)

    def update(self, name: str, *, if_version: str | None = None, **changes: Unpack[JobChanges]) -> JobInfo:
        """Change only what is named, in one atomic write. None brings back an option's default."""
        self._admin.registrar.update(name, changes, if_version)
        return self.job(name)

    def register_many(self, jobs: Iterable[Mapping[str, Any]]) -> RegisterResult:
        """`register` for dicts of its arguments, in bulk. It stores the good ones and reports the others."""
        return self._admin.registrar.register_many(jobs)

    def sync(
        self, prefix: str, jobs: Iterable[Mapping[str, Any]], *, allow_empty: bool = False
    ) -> RegisterResult:
        """Make the stored jobs whose names start with `prefix` equal to `jobs`: create, replace and remove.

        Pauses stay, and a refused entry leaves its job as it was. Nothing is removed before the whole list
        has been read, or if an entry has no name.
        """
        return self._admin.registrar.sync(prefix, jobs, allow_empty)

    def unregister(self, name: str, purge: bool = False, *, if_version: str | None = None) -> None:
        """Remove a stored or orphaned job and erase its arguments. `purge` erases its history too."""
        self._admin.registrar.unregister(name, purge, if_version)

    # Steering.

    def pause(
        self, name: str, reason: str | None = None, until: datetime | timedelta | str | None = None
    ) -> None:
        """No tick is claimed after this returns. A send that is under way may still go out.

        Pauses stack by reason, and the job goes on when the last is lifted. One with `until`, a time or a
        duration from now, lifts itself. The same reason again changes only `until`.
        """
        self._admin.steering.pause(name, reason, until)

    def resume(self, name: str, reason: str | None = None, catchup: str | None = None) -> None:
        """Lift the pause with this reason, or without one every pause.

        If that leaves none, the ticks of the paused time are recorded as skipped. `catchup`, "latest" or
        "all", sends them as a backfill instead.
        """
        self._admin.steering.resume(name, reason, catchup)

    def pause_many(
        self,
        prefix: str,
        reason: str | None = None,
        until: datetime | timedelta | str | None = None,
        *,
        dry_run: bool = False,
    ) -> int:
        """`pause` for each job whose name starts with `prefix`. Returns how many changed, or would.

        It is no transaction. If some jobs refuse, the others change, and then `InvalidJob` is raised.
        """
        return self._admin.steering.pause_many(prefix, reason, until, dry_run=dry_run)

    def resume_many(
        self, prefix: str, reason: str | None = None, catchup: str | None = None, *, dry_run: bool = False
    ) -> int:
        """`resume` in the way of `pause_many`."""
        return self._admin.steering.resume_many(prefix, reason, catchup, dry_run=dry_run)

    def run_now(self, name: str) -> RunNowResult:
        """Ask the nodes for one extra run, even if the job is paused. Its cadence stays."""
        return self._admin.steering.run_now(name)

    def rerun(self, name: str, tick: datetime | str) -> RunNowResult:
        """Ask for one new run for a past instant, which need not be a tick of the present schedule."""
        return self._admin.steering.rerun(name, tick)

    def backfill(
        self, name: str, start: datetime | str, end: datetime | str, *, dry_run: bool = False
    ) -> int:
        """Ask for one new run for each tick in `[start, end)`, oldest first. Returns how many.

        With `dry_run` it only counts them.
        """
        steering = self._admin.steering
        return steering.backfill_count(name, start, end) if dry_run else steering.backfill(name, start, end)

    def cancel(self, name: str) -> int:
        """Drop the requested runs that no node has claimed yet. Returns how many."""
        return self._admin.steering.cancel(name)

    def reset(self, name: str, *, force: bool = False, dry_run: bool = False) -> ResetResult:
        """Mend a row that is damaged, or whose last tick lies in the future. Definition and history stay.

        The result says what changed, and whether ticks may be sent a second time. A stored job whose task,
        schedule or arguments are beyond repair is refused; `force` unregisters it.
        """
        return self._admin.steering.reset(name, force=force, dry_run=dry_run)

    def release(self, name: str, force: bool = False) -> bool:
        """Abort the lease's holder. The lease passes on when it exits or expires; with `force`, at once.

        Returns whether there was a holder, or with `force` a queued run.
        """
        return self._admin.steering.release(name, force)

    # Reading.

    def jobs(
        self,
        prefix: str | None = None,
        state: str | None = None,
        after: str | None = None,
        limit: int | None = None,
        *,
        search: str | None = None,
        troubled: bool = False,
    ) -> Iterator[JobInfo]:
        """The jobs in name order, read a page at a time. `after` is the last name of an earlier call.

        `search` is text that the name or the description has, in any letter case. `troubled` keeps the jobs
        whose `trouble` is set, and finds them by an index.
        """
        return self._admin.reader.jobs(
            prefix=prefix, state=state, after=after, search=search, troubled=troubled, limit=limit
        )

    def job(self, name: str) -> JobInfo:
        """One job, or a name that only `lease()` has used. Raises `JobNotFound`."""
        return self._admin.reader.job(name)

    def nodes(self) -> list[NodeInfo]:
        """The live nodes, in the order in which they started."""
        return self._admin.reader.nodes()

    def history(
        self,
        name: str,
        limit: int = 20,
        before: HistoryEntry | datetime | str | None = None,
        *,
        failures_only: bool = False,
    ) -> list[HistoryEntry]:
        """Newest first. It outlives `unregister`, unless that purged it.

        For the next page, pass the last entry or its `cursor` as `before`. A time there leaves out every
        entry of that time, and several can share one.
        """
        return self._admin.reader.history(name, limit, before, failures_only=failures_only)

    def failures(
        self,
        prefix: str | None = None,
        since: datetime | timedelta | str | None = None,
        limit: int = 100,
        before: HistoryEntry | datetime | str | None = None,
    ) -> list[HistoryEntry]:
        """The failed runs and sends of all jobs, newest first. `since` may be a duration before now."""
        return self._admin.reader.failures(prefix, since, limit, before)

    def upcoming(
        self, within: timedelta | float | str, prefix: str | None = None, limit: int = 1000
    ) -> list[UpcomingRun]:
        """The ticks of all jobs that are to be sent in the coming time, in that order."""
        return self._admin.reader.upcoming(within, prefix, limit)

    def next_runs(self, name: str, count: int = 5, after: datetime | None = None) -> list[datetime]:
        """The coming ticks, before jitter, paused or not. A custom schedule gives only its next check."""
        return self._admin.reader.next_runs(name, count, after)

    # Connections.

    def close(self) -> None:
        """Close the connections. A later call opens new ones."""
        if self._opened is not None:
            self._opened.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self.close()


def client_on(store: Store) -> Client:
    """A client with the connection and the runtime of a given store. Not a public interface."""
    client = Client.__new__(Client)
    client._opened = Admin(store)
    return client
