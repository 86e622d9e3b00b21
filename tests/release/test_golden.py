"""Today's code keeps all that the release stored, sent and offered. It may only add to it."""

import pytest

from tests.release import golden, surface
from tests.release.golden import assert_none
from tests.release.scenario import Scenario

#: The differences that are meant, each by how its sentence starts, and why the release can bear it.
INTENDED = {
    "/commands/status --json/jobs/too late/trouble": "A missed tick is trouble.",
    "/routes/GET /api/cron/body/jobs/too late/trouble": "The same.",
    **{f"/indexes/cron_lock {name} is gone": "Its nodes build it." for name in ("grave", "noted", "removal")},
    "/cron_lock/sent: shop:declared/check": "A job that is due when first seen gets its stall check too.",
    '/routes/POST /api/cron/resume {"prefix": "paused", "dry_run": true}/body/count is 0': (
        "A resume by prefix, with no reason, lifts only what such a pause has set."
    ),
    "/indexes/cron_lock pausesStand is gone": "Only its nodes read that index, and they build it.",
}


def test_public_names_keep_their_signatures_and_fields():
    old = golden.load("names")
    assert_none(golden.differences(old, surface.names(among=old)))


def test_commands_keep_their_arguments_and_flags():
    assert_none(golden.differences(golden.load("commands"), surface.commands()))


def test_settings_keep_their_names_and_values():
    assert_none(golden.differences(golden.load("settings"), surface.settings()))


def test_documents_messages_and_json_are_those_of_the_release(cluster, mongo_url, redis_url):
    old, new = golden.load("scenario"), Scenario(cluster, mongo_url, redis_url).play()
    found = list(golden.differences(old, new))
    for kind in ("cron_lock", "cron_run", "cron_node", "messages"):
        found += golden.format_differences(old[kind], new[kind], f"/{kind}")
    assert_none(each for each in found if not each.startswith(tuple(INTENDED)))


ROWS = {"a": {"def": {"task": "t"}, "sent": {"at": 1, "tick": 2}}, "b": {"def": {"task": "t", "jitter": 5}}}


@pytest.mark.parametrize(
    ("row", "problem"),
    [
        ({"def": {"task": "t", "new": 1}, "sent": {"at": 1, "tick": 2, "new": 3}, "new": 1}, None),
        ({"def": {}, "sent": {"at": 1, "tick": 2}}, "/a/def/task is gone"),
        ({"def": {"task": "u"}, "sent": {"at": 1, "tick": 2}}, "/a/def/task is 'u'"),
        ({"def": {"task": "t"}, "sent": {"at": True, "tick": 2}}, "/a/sent/at is True"),
        ({"def": {"task": "t", "jitter": 0}, "sent": {"at": 1, "tick": 2}}, "the release left it out"),
        ({"def": {"task": "t"}, "sent": {"tick": 2, "at": 1}}, "in the order"),
        ({"def": {"task": "t"}, "sent": {"new": 3, "at": 1, "tick": 2}}, "in the order"),
    ],
)
def test_the_comparison_of_documents_allows_only_new_keys(row, problem):
    new = ROWS | {"a": row}
    found = [*golden.differences(ROWS, new), *golden.format_differences(ROWS, new)]
    assert [problem in each for each in found] == ([True] if problem else [])


@pytest.mark.parametrize(
    ("function", "is_compatible"),
    [
        (lambda name, limit=20, more=None, *, force=False, other=1: None, True),
        (lambda name, limit=20, force=False: None, True),
        (lambda name=None, limit=20, *, force=False: None, True),
        (lambda name, more=None, limit=20, *, force=False: None, False),
        (lambda name, limit=10, *, force=False: None, False),
        (lambda job, limit=20, *, force=False: None, False),
        (lambda name, *, limit=20, force=False: None, False),
        (lambda name, limit=20, *, force=False, needed: None, False),
        (lambda name, limit=20: None, False),
    ],
)
def test_the_comparison_of_signatures_allows_only_new_optional_arguments(function, is_compatible):
    old = surface.signature(lambda name, limit=20, *, force=False: None)
    assert (not list(golden.differences(old, surface.signature(function)))) == is_compatible
