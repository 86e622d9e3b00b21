"""The words of a list. Cron strings that share their days are told as one, as a phrase would name them."""

from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise, product

from . import english
from .base import Schedule
from .cron import Cron
from .offsets import DAY
from .pattern import Times, combinations, is_even

_MOST_TIMES = 10_000
_FEWEST_STEPS = 4


@lru_cache(maxsize=1024)
def list_words(parts: tuple[Schedule, ...]) -> str:
    groups: dict[object, list[Schedule]] = {}
    for part in parts:
        key = (part.pattern.days, part.own_zone) if isinstance(part, Cron) else part
        groups.setdefault(key, []).append(part)
    sentences = []
    for group in groups.values():
        as_one = _as_one([part for part in group if isinstance(part, Cron)]) if len(group) > 1 else None
        sentences += [as_one] if as_one else [part.words for part in group]
    return english.joined(sentences)


def _as_one(crons: Sequence[Cron]) -> str | None:
    """None, unless those words would read back to the same ticks, also when the clocks change."""
    patterns, days = [cron.pattern for cron in crons], crons[0].pattern.days
    if sum(len(each.hours) * len(each.minutes) * len(each.seconds) for each in patterns) > _MOST_TIMES:
        return None
    real_time = {Times(each.hours, each.minutes, each.seconds): each.real_time for each in patterns}
    times = sorted({h * 3600 + m * 60 + s for each in real_time for h, m, s in product(*each)})
    as_steps = {each: is_even(each.hours, 24) or is_even(each.minutes, 60) for each in combinations(times)}
    window = _window(times, may_cross_midnight=not english.on_days(days, ""))
    if window and real_time == as_steps and len(real_time) == len(patterns):
        step, first, last = window
        phrase = (
            f"{english.every_step(step)} from {english.time_of_day(first)} to {english.time_of_day(last)}"
        )
    elif len(times) <= english.MOST_TIMES_LISTED and not any(each.real_time for each in patterns):
        phrase = "at " + english.listed(map(english.time_of_day, times))
    else:
        return None
    return english.sentence(english.on_days(days, phrase), crons[0].own_zone)


def _window(times: list[int], *, may_cross_midnight: bool) -> tuple[int, int, int] | None:
    """The step, the first time and the last, if the times are evenly spaced."""
    if len(times) <= _FEWEST_STEPS:
        return None
    gaps = [later - earlier for earlier, later in pairwise([*times, times[0] + DAY])]
    step = Counter(gaps).most_common(1)[0][0]
    odd = [index for index, gap in enumerate(gaps) if gap != step] or [len(gaps) - 1]
    if len(odd) > 1 or (odd[0] != len(gaps) - 1 and not may_cross_midnight):
        return None
    return step, times[(odd[0] + 1) % len(times)], times[odd[0]]
