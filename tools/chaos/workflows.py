"""Jobs whose runs have steps. They are judged apart from the others, since a tick is many messages."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import combinations
from typing import Any, NamedTuple

from celery import group, signature

from chaos.jobs import CLOCK_SLACK_SECONDS, Window, from_ms

STEP = "chaos.step"
#: For each job, the steps that a run must have done to be ok.
STEPS = {"flow-declared": "abcd", "flow-replaces": "abc", "flow-children": "abc"}
#: In place of a job's name, for a step that its run does not follow.
UNFOLLOWED = "flow-unfollowed"


class WorkflowRun(NamedTuple):
    """Mongobeat's own word."""

    job: str
    tick: int
    status: str
    unfollowed: int
    ended: int | None  # On the wall clock, in milliseconds.


class Workflows(NamedTuple):
    lines: Sequence[Mapping[str, Any]] = ()  # The steps' own notes in the journal.
    runs: Sequence[WorkflowRun] = ()


def is_workflow(job: str) -> bool:
    return job in STEPS or job == UNFOLLOWED


def step(name: str, then: str = "") -> Any:
    return signature(STEP, (name, then), immutable=True)


def entries(window: Window) -> dict[str, dict[str, Any]]:
    """A killed worker loses the steps that it holds, so only `max_hold` ends some runs."""
    common = {
        "schedule": "2s",
        "max_hold": "15s",
        "start_at": from_ms(window.start),
        "end_at": from_ms(window.end),
    }
    return {
        "flow-declared": {"task": step("a") | step("b") | group(step("c"), step("d")), "overlap": "skip"}
        | common,
        "flow-replaces": {"task": step("a", "replace"), "overlap": "replace"} | common,
        "flow-children": {"task": step("a", "send"), "overlap": "wait", "follow": "children"} | common,
    }


def steps_started_twice(workflows: Workflows) -> Iterator[str]:
    for (job, tick, name), lines in _by(workflows.lines, "step started", "job", "tick", "name").items():
        if len(lines) > 1:
            yield f"{job} at {tick}: step {name} started {len(lines)} times"


def overlaps(workflows: Workflows) -> Iterator[str]:
    """A step holds the lease from the first to the last moment at which it saw it unaborted."""
    steps = _by(workflows.lines, "step held", "job", "tick", "name")
    spans = sorted((lines[0]["at"], lines[-1]["at"], key) for key, lines in steps.items())
    for (_, end, first), (start, _, second) in combinations(spans, 2):
        if first[0] == second[0] and first[1] != second[1] and start < end:
            yield f"{first[0]}: step {first[2]} at {first[1]}, and step {second[2]} at {second[1]}"


def false_successes(workflows: Workflows) -> Iterator[str]:
    """A step counts only if it was done by its run's end. One that the run has forgotten still runs later."""
    done = _by(workflows.lines, "step done", "job", "tick")
    for job, tick, status, unfollowed, ended in workflows.runs:
        if status != "ok" or unfollowed:
            continue
        in_time = (
            line for line in done.get((job, tick), ()) if line["time"] <= ended / 1000 + CLOCK_SLACK_SECONDS
        )
        if missing := set(STEPS[job]) - {line["name"] for line in in_time}:
            yield f"{job} at {tick}: it was ok without {' and '.join(sorted(missing))}"


def _by(lines: Iterable[Mapping[str, Any]], event: str, *keys: str) -> dict[tuple[Any, ...], list[Any]]:
    found = defaultdict(list)
    for line in lines:
        if line["event"] == event:
            found[tuple(line[key] for key in keys)].append(line)
    return found
