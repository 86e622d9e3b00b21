"""The values that the release gave, and the comparison that allows additions and nothing else."""

import json
from collections import defaultdict
from pathlib import Path

from harness import RELEASE

FIXTURES = Path(__file__).parents[1] / "fixtures"
FOLDER = FIXTURES / f"release-{RELEASE}"

#: Under this key is a list of the arguments that a caller must give. It may lose items, and gain none.
REQUIRED = "required arguments"

#: MongoDB's `$max` compares these subdocuments of a row key by key, so a new key may only go last.
ORDERED = ("sent", "ended", "skip")


def load(name):
    return json.loads((FOLDER / f"{name}.json").read_text(encoding="utf-8"))


def differences(old, new, path=""):
    """What `new` has lost or changed, as sentences. A dict may gain keys; a list must keep its length."""
    if isinstance(old, dict) and isinstance(new, dict):
        for key, value in old.items():
            if key not in new:
                yield f"{path}/{key} is gone; it was {value!r}"
            elif key == REQUIRED:
                yield from (f"{path} now requires {each}" for each in new[key] if each not in value)
            else:
                yield from differences(value, new[key], f"{path}/{key}")
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for index, (before, now) in enumerate(zip(old, new, strict=True)):
            yield from differences(before, now, f"{path}/{index}")
    elif type(old) is not type(new) or old != new:
        yield f"{path} is {new!r}; it was {old!r}"


def assert_none(differences):
    found = list(differences)
    assert not found, "Changed since the release:\n" + "\n".join(found)


def format_differences(old, new, path=""):
    """For documents of one kind, by name: keys out of order, and keys that the release would leave out.

    The release reads a key that is absent as its default. If it writes a key in some documents and not in
    this one, then that key is no addition here: it changes what the document says.
    """
    known = defaultdict(set)
    for document in old.values():
        for place, subdocument, _ in _subdocuments(document, document):
            known[place] |= subdocument.keys()
    for name in old.keys() & new.keys():
        for place, before, now in _subdocuments(old[name], new[name]):
            where = "/".join([path, name, *place])
            for key in sorted((now.keys() - before.keys()) & known[place]):
                yield f"{where}/{key} is {now[key]!r}; the release left it out"
            if len(place) == 1 and place[0] in ORDERED and list(now)[: len(before)] != list(before):
                yield f"{where} has its keys in the order {list(now)}; it was {list(before)}"


def _subdocuments(old, new, place=()):
    if isinstance(old, dict) and isinstance(new, dict):
        yield place, old, new
        for key in old.keys() & new.keys():
            yield from _subdocuments(old[key], new[key], (*place, key))
    elif isinstance(old, list) and isinstance(new, list):
        for before, now in zip(old, new, strict=False):
            yield from _subdocuments(before, now, place)
