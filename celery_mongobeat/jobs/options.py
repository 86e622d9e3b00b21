"""The one table of job options.

The parser, the stored form, exports, the flags, `status NAME`, `JobInfo` and the dashboard's form all come
from it. A new option is a row here, and a typed field at the end of `Definition`, `JobOptions` and `JobInfo`.
"""

from collections.abc import Mapping
from types import MappingProxyType
from typing import NamedTuple

from ..states import Catchup, Follow, Overlap
from .option_kinds import (
    DESCRIPTION,
    DURATION,
    DURATION_OR_ZERO,
    END_TIME,
    LABELS,
    LEASE_LENGTH,
    POOL,
    STALL_LENGTH,
    SWITCH,
    TIME,
    OptionKind,
    count_up_to,
    one_of,
)

MAX_RUNS = 10**12
MAX_FAILURES = 1000

_TICKS, _LATENESS, _TROUBLE = "Start, end and days off", "Overlap and lateness", "Trouble and alerts"


class Option(NamedTuple):
    name: str
    kind: OptionKind
    label: str  # In the dashboard's form.
    help: str  # Of its flag.
    #: Its field in `Definition`, and its stored key. An option without them goes into the schedule.
    field: str = ""
    key: str = ""
    default: object = None
    #: The oldest format of a row, and of an export's line, that can hold a job with this option set.
    row_format: int = 1
    export_format: int = 1
    flag: str = ""  # If it is not the name.
    decides_ticks: bool = False  # The command `next` takes it too.
    always_shown: bool = False  # `status NAME` gives it even at its default.
    #: The rest is for the form. An option without a group has a place of its own there.
    group: str = ""
    example: str = ""
    hint: str = ""
    choices: Mapping[str, str] = MappingProxyType({})


OPTIONS = (
    Option(
        "description",
        kind=DESCRIPTION,
        field="description",
        key="description",
        label="Description",
        help="What the job is for.",
        export_format=2,
    ),
    Option(
        "timezone",
        kind=OptionKind("ZONE"),
        label="Time zone",
        help="An IANA name. Default: the job's own, else the app's or the nodes'.",
    ),
    Option(
        "start_at",
        kind=TIME,
        field="start_at",
        key="startAt",
        group=_TICKS,
        label="Starts",
        help="No ticks before this ISO 8601 time.",
        example="2030-01-07 09:00",
        decides_ticks=True,
    ),
    Option(
        "end_at",
        kind=END_TIME,
        field="end_at",
        key="endAt",
        group=_TICKS,
        label="Ends",
        help="No ticks after this one.",
        example="2030-12-31",
        decides_ticks=True,
    ),
    Option(
        "exclude",
        kind=OptionKind("DAYS", is_list=True),
        group=_TICKS,
        label="Excluded days",
        help="weekends, holidays:US, DATE or DATE/DATE. May be repeated.",
        example="weekends\n2030-12-25",
        hint="One on each line.",
        decides_ticks=True,
        export_format=2,
    ),
    Option(
        "if_excluded",
        kind=OptionKind("POLICY"),
        group=_TICKS,
        label="A tick on such a day",
        help="skip (the default), earlier or later.",
        choices={"": "Is skipped", "earlier": "Moves earlier", "later": "Moves later"},
        decides_ticks=True,
        export_format=2,
    ),
    Option(
        "max_runs",
        kind=count_up_to(MAX_RUNS),
        field="max_runs",
        key="maxRuns",
        group=_TICKS,
        label="Most runs",
        help="Finish after this many scheduled runs.",
        example="No limit",
        decides_ticks=True,
        row_format=2,
        export_format=2,
    ),
    Option(
        "run_at_once",
        kind=SWITCH,
        field="run_at_once",
        key="runAtOnce",
        default=False,
        group=_TICKS,
        label="When the job is created",
        help="Add one run when the job is created.",
        choices={"": "Wait for its first tick", "true": "Run it at once"},
        export_format=3,
    ),
    Option(
        "remove_after",
        kind=DURATION,
        field="remove_after_ms",
        key="removeAfter",
        group=_TICKS,
        label="Remove when finished for",
        help="Remove it this long after it has finished.",
        example="7d",
        export_format=2,
    ),
    Option(
        "overlap",
        kind=one_of(Overlap),
        field="overlap",
        key="overlap",
        default=Overlap.ALLOW,
        group=_LATENESS,
        label="While the last run goes on",
        help="allow (the default), skip, wait or replace.",
        choices={"": "Run anyway", "skip": "Skip the tick", "wait": "Wait for it", "replace": "Replace it"},
        always_shown=True,
    ),
    Option(
        "catchup",
        kind=one_of(Catchup),
        field="catchup",
        key="catchup",
        default=Catchup.LATEST,
        group=_LATENESS,
        label="After an outage",
        help="Which owed ticks to send: latest (the default) or all.",
        choices={"": "Send the latest tick", "all": "Send every tick"},
        always_shown=True,
    ),
    Option(
        "pool",
        kind=POOL,
        field="pool",
        key="pool",
        group=_LATENESS,
        label="Pool",
        help="One of mongobeat_pools, which limits how many runs go on at once.",
        example="crm",
        row_format=3,
        export_format=3,
    ),
    Option(
        "follow",
        kind=one_of(Follow),
        field="follow",
        key="follow",
        default=Follow.STEPS,
        group=_LATENESS,
        label="A run lasts until",
        help="How far a run reaches: task, steps (the default) or children.",
        choices={
            "": "Its steps have ended",
            "children": "All that it sends has ended",
            "task": "Its task has ended",
        },
        export_format=3,
    ),
    Option(
        "lease_seconds",
        kind=LEASE_LENGTH,
        field="lease_ms",
        key="lease",
        group=_LATENESS,
        label="Lease",
        help="How long a lease outlives its last heartbeat.",
        example="5m",
        always_shown=True,
    ),
    Option(
        "max_hold",
        kind=DURATION,
        field="max_hold_ms",
        key="maxHold",
        group=_LATENESS,
        label="Longest run",
        help="Abort a run that has lasted this long.",
        example="1h",
    ),
    Option(
        "deadline",
        kind=DURATION,
        field="deadline_ms",
        key="deadline",
        group=_LATENESS,
        label="Deadline",
        help="Miss a tick that is not sent within this time.",
        example="10m",
        hint="A tick that is later than this is missed.",
    ),
    Option(
        "jitter",
        kind=DURATION_OR_ZERO,
        field="jitter_ms",
        key="jitter",
        default=0,
        group=_LATENESS,
        label="Jitter",
        help="Send up to this much later.",
        example="30s",
        hint="Spreads jobs that share a tick.",
    ),
    Option(
        "stall_after",
        kind=STALL_LENGTH,
        field="stall_after_ms",
        key="stallAfter",
        group=_TROUBLE,
        label="Stalled after",
        help="It is stalled if a run has not started by then.",
        example="5m",
        export_format=2,
    ),
    Option(
        "alert_after",
        kind=count_up_to(MAX_FAILURES),
        field="alert_after",
        key="alertAfter",
        default=1,
        group=_TROUBLE,
        label="Alert after failures in a row",
        help="Alert after this many failures in a row. Default: 1.",
        example="1",
        export_format=2,
    ),
    Option(
        "pause_after_failures",
        kind=count_up_to(MAX_FAILURES),
        field="pause_after_failures",
        key="pauseAfter",
        group=_TROUBLE,
        label="Pause after failures in a row",
        help="Pause it after this many failures in a row.",
        example="Never",
        export_format=2,
    ),
    Option(
        "labels",
        kind=LABELS,
        field="labels",
        key="labels",
        default=(),
        group="Labels",
        label="Labels",
        flag="--label",
        help="A label to find the job by. May be repeated.",
        example="tenant=acme\nplan=free",
        hint="One key=value on each line.",
        export_format=3,
    ),
)
JOB_OPTIONS = frozenset(option.name for option in OPTIONS)
#: By name, those that have a field in `Definition`.
FIELD_OPTIONS = {option.name: option for option in OPTIONS if option.field}
OPTION_OF_FIELD = {option.field: option for option in FIELD_OPTIONS.values()}
