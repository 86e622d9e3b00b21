"""A converted rrule has the ticks that dateutil gives it."""

import json
import random
from datetime import UTC, datetime, timedelta, timezone
from itertools import islice

import pytest
from celery import Celery
from dateutil.rrule import FR, MO
from redbeat.decoder import RedBeatJSONDecoder, RedBeatJSONEncoder
from redbeat.schedules import rrule

from celery_mongobeat.importers.entries import Details, ForeignEntry, ImportSource, convert
from celery_mongobeat.importers.rrules import from_rrule
from celery_mongobeat.schedules import from_ms, to_ms
from celery_mongobeat.ticks.rows import Row
from celery_mongobeat.ticks.spans import span_of

START = datetime(2025, 1, 31, 9, 30, 15, tzinfo=timezone(timedelta(hours=5, minutes=30)))
APP = Celery(set_as_current=False)


def stored(*args, **parts):
    """The rule as RedBeat reads it back."""
    return json.loads(json.dumps(rrule(*args, **parts), cls=RedBeatJSONEncoder), cls=RedBeatJSONDecoder)


def ticks(rule, last_run, count):
    entry = ForeignEntry("job", last_run, lambda: from_rrule(Details("t", rule)))
    (item,) = convert(ImportSource("", 1, [entry]), APP, {}, last_run, replace=False)
    row = item.content.apply(Row("job"), to_ms(last_run))
    span, found = span_of(row.definition, row.anchor, row.watermark), []
    while len(found) < count and (tick := span.first()) is not None:
        found.append(from_ms(tick))
        span = span._replace(after=tick)
    return found


def random_parts(pick, freq):
    choices = {
        "bymonth": [3, [1, 7]],
        "byhour": [0, [6, 18]],
        "byminute": [0, [5, 35]],
        "bysecond": [0, [10, 40]],
        **pick.choice([{"bymonthday": [1, -1, [15, 30]]}, {"byweekday": [MO, 6, [MO, FR]]}]),
    }
    if freq in ("MINUTELY", "SECONDLY"):  # dateutil would walk through the gaps step by step.
        choices = {part: choices[part] for part in ("byminute", "bysecond")}
    parts = {part: pick.choice(values) for part, values in choices.items() if pick.random() < 0.3}
    if not parts and freq not in ("YEARLY", "MONTHLY"):
        parts["interval"] = pick.choice([1, 2, 7])
    return parts | pick.choice([{}, {}, {"count": 1}, {"count": 4}, {"until": START + timedelta(days=70)}])


@pytest.mark.parametrize("freq", rrule.FREQ_MAP)
def test_converted_rules_tick_as_dateutil_does(freq):
    pick = random.Random(freq)
    for _ in range(25):
        rule = stored(freq, dtstart=START, **random_parts(pick, freq))
        last_run = START.astimezone(UTC) + timedelta(seconds=pick.choice([-100_000, 0, 4000]))
        assert ticks(rule, last_run, 8) == list(islice(rule.rrule.xafter(last_run), 8)), rule


@pytest.mark.parametrize(
    ("freq", "parts"),
    [
        ("MONTHLY", {"interval": 2}),
        ("WEEKLY", {"interval": 2, "byweekday": [MO, FR], "wkst": 4, "until": START + timedelta(days=28)}),
        ("MONTHLY", {"byweekday": FR, "bysetpos": -1, "count": 3}),
        ("MONTHLY", {"byweekday": FR, "bymonthday": 13}),
        ("MONTHLY", {"bymonthday": -2, "byhour": [6, 18]}),
        ("YEARLY", {"byeaster": 0}),
        ("YEARLY", {"byweekno": [1, 20], "byweekday": MO}),
        ("YEARLY", {"byyearday": [100, -1]}),
        ("SECONDLY", {"count": 200_000}),
    ],
)
def test_a_rule_that_cron_cannot_say_ticks_as_dateutil_does(freq, parts):
    rule = stored(freq, dtstart=START, **parts)
    assert "RRULE:" in from_rrule(Details("t", rule)).schedule
    for last_run in (START - timedelta(days=1), START + timedelta(days=1)):
        assert ticks(rule, last_run, 8) == list(islice(rule.rrule.xafter(last_run), 8))
