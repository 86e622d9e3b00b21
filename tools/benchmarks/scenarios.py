"""The scenarios: which trials each needs, which figures it makes of them, and the targets."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from benchmarks.burst import Burst
from benchmarks.figures import Figure, Samples
from benchmarks.footprint import Idle, Restart
from benchmarks.hourly import Hourly
from benchmarks.load import Load
from benchmarks.overhead import PLAIN, VARIANTS, Overhead
from benchmarks.pool import Pool
from benchmarks.production import ROWS, Production
from benchmarks.register import Register
from benchmarks.rig import Trial
from benchmarks.steady import Steady
from benchmarks.workload import BATCH, DJANGO, LOOP, MONGO, OURS, REDBEAT, STOCK
from harness import RELEASE


class Sizes(NamedTuple):
    burst: int = 10_000
    stored: int = 1_000_000
    declared: int = 100_000
    registered: int = 20_000
    runs: int = 200
    counted: int = 5_000
    pooled: int = 5_000
    ticks: int = 34  # A hundred in three rounds.
    idle_seconds: float = 10
    hourly_seconds: int = 600
    limit: float = 20  # Seconds, for the schedulers whose time grows with the square of the jobs.


FULL = Sizes()
QUICK = Sizes(
    burst=500,
    stored=10_000,
    declared=2_000,
    registered=2_000,
    runs=30,
    counted=300,
    pooled=60,
    ticks=5,
    idle_seconds=2,
    hourly_seconds=5,
    limit=3,
)


class Scenario(NamedTuple):
    title: str
    trials: Sequence[Trial]
    figures: Callable[[Samples], Iterator[Figure]]
    #: Trials that run in one round only: those that count, those that last minutes, and slow peers.
    once: Sequence[Trial] = ()
    #: Its own way to print the samples, in place of the list of figures.
    table: Callable[[Samples], str] | None = None


def _time(label: str, samples: Samples, trial: Burst) -> Figure:
    cut = [sample["messages"] for sample in samples.get(trial, []) if sample["cut_off"]]
    return Figure(label, samples.series(trial), "s", note=f"cut off, {max(cut):,} sent" if cut else "")


def burst(sizes: Sizes) -> Scenario:
    """Jobs due at once, stored and declared, against RedBeat and the bare loop."""
    loop, batch, redbeat = (Burst(contender, sizes.burst) for contender in (LOOP, BATCH, REDBEAT))
    ours = {"stored": Burst(OURS, sizes.burst), "declared": Burst(OURS, sizes.burst, declared=True)}

    def figures(samples: Samples) -> Iterator[Figure]:
        of = samples.series
        for trial in (loop, batch, redbeat):
            yield _time(trial.contender, samples, trial)
        for kind, trial in ours.items():
            yield _time(f"{OURS}, {kind}", samples, trial)
            yield Figure(f"{kind}: first message", of(trial, "first"), "ms", ("at most", 250))
            yield Figure(f"{kind} / {LOOP}", of(trial) / of(loop), "x", ("at most", 1.2))
            yield Figure(f"{kind} / {BATCH}", of(trial) / of(batch), "x")
            yield Figure(f"{REDBEAT} / {kind}", of(redbeat) / of(trial), "x", ("at least", 3))

    trials = [batch, loop, *ours.values(), redbeat]
    return Scenario(f"{sizes.burst:,} jobs due at once: from due to the last message", trials, figures)


def production(sizes: Sizes, rows: Sequence[str] = tuple(ROWS), *, with_release: bool = True) -> Scenario:
    """The burst on replica sets and over slow links, beside the last release, as a Markdown table."""
    plan = Production(sizes.burst, rows, with_release=with_release)
    title = f"{sizes.burst:,} stored jobs due at once, with MongoDB as in production"
    return Scenario(title, plan.trials(), plan.figures, table=plan.table)


def _large(sizes: Sizes) -> Burst:
    return Burst(OURS, 10 * sizes.burst, pulse=True)


def large(sizes: Sizes) -> Scenario:
    """Ten times as many at once, with a one-second job beside them."""
    small, big = Burst(OURS, sizes.burst), _large(sizes)

    def figures(samples: Samples) -> Iterator[Figure]:
        of = samples.series
        for trial in (small, big):
            yield _time(f"{trial.jobs:,} jobs", samples, trial)
        yield Figure(f"{big.jobs:,} / {small.jobs:,}", of(big) / of(small), "x", ("at most", 11))
        yield Figure("one-second job: worst lateness", of(big, "pulse_late"), "s", ("at most", 2))

    return Scenario(f"{big.jobs:,} stored jobs due at once", [small, big], figures)


def nodes(sizes: Sizes) -> Scenario:
    """The burst on three nodes: time, shares and lost claims."""
    one, three = Burst(OURS, sizes.burst), Burst(OURS, sizes.burst, nodes=3)

    def figures(samples: Samples) -> Iterator[Figure]:
        of = samples.series
        yield _time("one node", samples, one)
        yield _time("three nodes", samples, three)
        yield Figure("three / one", of(three) / of(one), "x", ("at most", 1.3))
        yield Figure("sends of the busiest node", of(three, "most_share"), "%")
        yield Figure("sends of the second node", of(three, "middle_share"), "%")
        yield Figure("sends of the third node", of(three, "least_share"), "%", ("at least", 15))
        yield Figure("claims lost", of(three, "lost"), "%", ("under", 20))

    return Scenario(f"{sizes.burst:,} stored jobs due at once, on three nodes", [one, three], figures)


def idle(sizes: Sizes) -> Scenario:
    """A million stored jobs, none due: memory, CPU and time to ready."""
    stock = Idle(STOCK)
    one, many = (Idle(OURS, stored, sizes.idle_seconds) for stored in (0, sizes.stored))

    def figures(samples: Samples) -> Iterator[Figure]:
        of = samples.series
        yield Figure(f"{STOCK}, one job: ready", of(stock, "ready"), "s")
        for label, trial in (("one job", one), ("all jobs", many)):
            yield Figure(f"{label}: ready", of(trial, "ready"), "s")
            yield Figure(f"{label}: memory", of(trial, "memory"), "MB")
            yield Figure(f"{label}: CPU", of(trial, "cpu"), "%", ("under", 1) if trial is many else None)
            yield Figure(f"{label}: MongoDB's CPU", of(trial, "mongod_cpu"), "%")
        yield Figure("memory, all jobs / one", of(many, "memory") / of(one, "memory"), "x", ("at most", 1.15))
        yield Figure(
            f"ready, all jobs - {STOCK}", of(many, "ready") - of(stock, "ready"), "s", ("at most", 2)
        )

    return Scenario(f"{sizes.stored:,} stored jobs, none due", [stock, one, many], figures)


def hourly(sizes: Sizes) -> Scenario:
    """A million hourly jobs, spread over the hour, on two nodes: lateness and MongoDB's load."""
    trial = Hourly(sizes.stored, sizes.hourly_seconds)

    def figures(samples: Samples) -> Iterator[Figure]:
        for name, label, unit, target in (
            ("ticks", "ticks", "", None),
            ("p50", "lateness, p50", "ms", None),
            ("p99", "lateness, p99", "ms", ("under", 1000)),
            ("worst", "lateness, worst", "ms", None),
            ("operations", "MongoDB's operations", "/s", None),
            ("documents", "documents written", "/s", None),
            ("mongod_cpu", "MongoDB's CPU", "%", None),
            ("cpu", "CPU of both nodes", "%", None),
            ("lost", "claims lost", "%", None),
        ):
            yield Figure(label, samples.series(trial, name), unit, target)

    return Scenario(str(trial), [], figures, once=[trial])


def declared(sizes: Sizes) -> Scenario:
    """Many declared jobs: memory and restart, against stock beat."""
    stock, ours = Restart(STOCK, sizes.declared), Restart(OURS, sizes.declared)

    def figures(samples: Samples) -> Iterator[Figure]:
        of = samples.series
        for trial in (stock, ours):
            yield Figure(f"{trial.contender}: first start", of(trial, "first_start"), "s")
            yield Figure(f"{trial.contender}: restart", of(trial, "ready"), "s")
            yield Figure(f"{trial.contender}: memory", of(trial, "memory"), "MB")
            yield Figure(f"{trial.contender}: peak memory", of(trial, "peak_memory"), "MB")
        yield Figure(f"restart / {STOCK}", of(ours, "ready") / of(stock, "ready"), "x", ("at most", 1))
        yield Figure(f"memory / {STOCK}", of(ours, "memory") / of(stock, "memory"), "x", ("under", 1))

    return Scenario(f"{sizes.declared:,} declared jobs", [stock, ours], figures)


def steady(sizes: Sizes) -> Scenario:
    """A one-second job on three nodes: lateness, drift, and a killed node."""
    ours, redbeat = Steady(OURS, sizes.ticks), Steady(REDBEAT, min(sizes.ticks, 10))

    def figures(samples: Samples) -> Iterator[Figure]:
        of = samples.series
        ticks = sizes.ticks * len(samples.get(ours, []))
        for percent, limit in ((50, 10), (99, 50)):
            late = samples.percentile(ours, "lateness", percent)
            yield Figure(f"lateness, p{percent} of {ticks} ticks", late, "ms", ("under", limit))
        # The limit is what the scatter of so few ticks lets one tell from none.
        yield Figure("drift with each tick", of(ours, "drift"), "ms", ("under", 0.2))
        yield Figure("after a kill: worst lateness", of(ours, "late_after_kill"), "ms", ("under", 50))
        yield Figure("after a kill: longest gap", of(ours, "gap"), "s")
        yield Figure(f"{REDBEAT}: drift with each tick", of(redbeat, "drift"), "ms")
        yield Figure(f"{REDBEAT}, 5 s lock, after a kill: longest gap", of(redbeat, "gap"), "s")

    return Scenario("A one-second job on three nodes", [ours], figures, once=[redbeat])


def register(sizes: Sizes) -> Scenario:
    """The rates of register_many, pause_many and resume_many."""
    trial = Register(sizes.registered)

    def figures(samples: Samples) -> Iterator[Figure]:
        for call in ("register_many", "pause_many", "resume_many"):
            yield Figure(call, samples.series(trial, call), "/s", ("at least", 5000))

    return Scenario(f"Storing, pausing and resuming {trial.jobs:,} jobs", [trial], figures)


def worker(sizes: Sizes) -> Scenario:
    """The round trips and time that lease() and the guard add to a run."""
    trial = Overhead(sizes.runs)

    def figures(samples: Samples) -> Iterator[Figure]:
        of = samples.series
        plain = of(trial, f"{PLAIN}_seconds")
        yield Figure("a run with neither", plain, "ms")
        for queue, variant in VARIANTS.items():
            if queue != PLAIN:
                target = ("at most", 2) if queue in ("lease", "guard") else None
                yield Figure(f"{variant.label}: round trips", of(trial, f"{queue}_trips"), "", target)
                yield Figure(f"{variant.label}: time added", of(trial, f"{queue}_seconds") - plain, "ms")

    return Scenario("What lease() and the guard add to a run", [trial], figures)


def load(sizes: Sizes) -> Scenario:
    """MongoDB's counts for a tick and for an idle node, and the bytes kept, beside the last release."""
    trials = [
        Load(sizes.counted, 3 * sizes.idle_seconds, guarded, release)
        for guarded in (False, True)
        for release in (False, True)
    ]

    def figures(samples: Samples) -> Iterator[Figure]:
        for trial in trials:
            who = (RELEASE if trial.release else OURS) + ", guarded" * trial.guarded
            idle = "a node and a worker" if trial.guarded else "a node"
            # A node's start writes a few documents too.
            targets = {"documents": ("under", 4.1)}
            if not trial.guarded:
                targets = {"documents": ("under", 2.1), "idle_operations": ("at most", 6)}
            for name, label, unit in (
                ("documents", "documents written for a tick", ""),
                ("index_keys", "index keys written for a tick", ""),
                ("operations", "operations for a tick", ""),
                ("idle_operations", f"operations of {idle}, idle", "/s"),
                ("connections", f"connections of {idle}", ""),
                ("row_bytes", "a row", "B"),
                ("row_index_bytes", "a row's index keys", "B"),
                ("record_bytes", "a history record", "B"),
                ("record_index_bytes", "a history record's index keys", "B"),
            ):
                target = None if trial.release else targets.get(name)
                yield Figure(f"{who}: {label}", samples.series(trial, name), unit, target)

    return Scenario(
        f"MongoDB's load, from one tick of {sizes.counted:,} stored jobs", [], figures, once=trials
    )


def pool(sizes: Sizes) -> Scenario:
    """Jobs of 2 s through a pool of 20 slots: how busy the slots are."""
    trial = Pool(sizes.pooled, slots=20, seconds=2)

    def figures(samples: Samples) -> Iterator[Figure]:
        of = samples.series
        yield Figure("slots busy", of(trial, "busy"), "%", ("at least", 85))
        yield Figure("from the first start to the last end", of(trial, "elapsed"), "s")
        yield Figure("operations for a run", of(trial, "operations"), "")
        yield Figure("documents written for a run", of(trial, "documents"), "")

    return Scenario(str(trial), [], figures, once=[trial])


def rabbitmq(sizes: Sizes) -> Scenario:
    """The burst with RabbitMQ as the broker."""
    loop, ours = (Burst(contender, sizes.burst, rabbitmq=True) for contender in (LOOP, OURS))

    def figures(samples: Samples) -> Iterator[Figure]:
        of = samples.series
        yield _time(f"{LOOP}, without confirms", samples, loop)
        yield _time(OURS, samples, ours)
        yield Figure(f"{OURS}: first message", of(ours, "first"), "ms")
        yield Figure(f"{OURS} / {LOOP}", of(ours) / of(loop), "x")

    return Scenario(f"{sizes.burst:,} stored jobs due at once, with RabbitMQ", [loop, ours], figures)


def scaling(sizes: Sizes) -> Scenario:
    """Burst time against job count, for all five schedulers. --plot draws it."""
    counts = [sizes.burst // 100, sizes.burst // 10, sizes.burst]
    ours = [*(Burst(OURS, jobs) for jobs in counts), _large(sizes)]
    peers = [Burst(REDBEAT, jobs) for jobs in counts]
    peers += [Burst(peer, jobs, limit=sizes.limit) for peer in (STOCK, DJANGO, MONGO) for jobs in counts]

    def figures(samples: Samples) -> Iterator[Figure]:
        for trial in sorted([*ours, *peers], key=lambda trial: trial.jobs):
            yield _time(f"{trial.jobs:,} jobs, {trial.contender}", samples, trial)

    return Scenario("Jobs due at once: from due to the last message", ours, figures, once=peers)


SCENARIOS = {
    scenario.__name__: scenario
    for scenario in (
        burst,
        production,
        large,
        nodes,
        idle,
        hourly,
        declared,
        steady,
        register,
        worker,
        load,
        pool,
        rabbitmq,
        scaling,
    )
}
