"""Turns the model's named tuples into documents and back, by a table of keys. `schema.py` has the tables."""

from collections.abc import Callable, Mapping
from enum import StrEnum
from typing import Any, Generic, NamedTuple, TypeVar

from .layout import Doc

T = TypeVar("T")

_REQUIRED: Any = object()
_TIME_RANGE_MS = range(-62_135_596_800_000, 253_402_300_800_000)  # The years 1 to 9999.


class Damaged(ValueError):
    """A stored value is not of the kind that mongobeat writes."""

    def __init__(self, problem: str, path: str = "") -> None:
        super().__init__(f"its field {path} {problem}" if path else problem)
        self.problem, self.path = problem, path


class FieldType(NamedTuple):
    read: Callable[[Any], Any]  # Raises ValueError for a value of another kind.
    write: Callable[[Any], Any] | None = None


class Key(NamedTuple):
    field: str
    kind: FieldType
    #: What a document without the key means. It is part of the format, whatever the field's own default is.
    default: Any = _REQUIRED
    always_written: bool = False
    #: Whether null means the default. Where the default could stop a job without a word, null is damage.
    nullable: bool = True


class Codec(Generic[T]):
    def __init__(self, build: Callable[..., T], keys: Mapping[str, Key]) -> None:
        self._build, self.keys = build, keys
        self._defaults = {key.field: key.default for key in keys.values() if key.default is not _REQUIRED}
        self.kind = FieldType(self.read, self.write)

    def write(self, value: T) -> Doc:
        """In the order of the table, without the keys that are at their default."""
        doc = {}
        for name, (field, kind, default, always_written, _) in self.keys.items():
            item = getattr(value, field)
            if always_written or item != default:
                doc[name] = item if kind.write is None or item is None else kind.write(item)
        return doc

    def read(self, doc: object, **given: object) -> T:
        """Unknown keys are ignored, since a later release may add some."""
        if not isinstance(doc, dict):
            raise Damaged(f"is {_described(doc)}, not a document")
        values = self._defaults.copy()
        for name, item in doc.items():
            key = self.keys.get(name)
            if key is None or (item is None and key.nullable and key.default is not _REQUIRED):
                continue
            try:
                values[key.field] = key.kind.read(item)
            except Damaged as damage:
                raise Damaged(damage.problem, f"{name}.{damage.path}".rstrip(".")) from None
            except ValueError as error:
                raise Damaged(f"is invalid: {error}", name) from None
        if len(values) < len(self.keys):
            raise Damaged("is missing", next(n for n, key in self.keys.items() if key.field not in values))
        return self._build(**values, **given)


def _described(value: object) -> str:
    """Never the value itself, which may be a job's arguments."""
    return "null" if value is None else f"of type {type(value).__name__}"


def _of_type(wanted: type, words: str) -> Callable[[Any], Any]:
    def read(value: object) -> object:
        if not isinstance(value, wanted):
            raise Damaged(f"is {_described(value)}, not {words}")
        return value

    return read


def _read_number(value: object) -> int:
    # MongoDB's shell stores any number that someone types as a double.
    if isinstance(value, float) and value.is_integer():
        return int(value)
    if not isinstance(value, int) or isinstance(value, bool):
        raise Damaged(f"is {_described(value)}, not a whole number")
    return value


def _read_time(value: object) -> int:
    if (time := int(_read_number(value))) not in _TIME_RANGE_MS:
        raise Damaged("is outside the years 1 to 9999")
    return time


def one_of(choices: type[StrEnum]) -> FieldType:
    by_text = {choice.value: choice for choice in choices}

    def read(value: object) -> StrEnum:
        if not isinstance(value, str) or value not in by_text:
            raise Damaged(f"is none of {', '.join(by_text)}")
        return by_text[value]

    return FieldType(read, str)


def list_of(kind: FieldType) -> FieldType:
    read_list, write = _of_type(list, "a list"), kind.write or (lambda item: item)
    return FieldType(
        lambda items: tuple(map(kind.read, read_list(items))), lambda items: list(map(write, items))
    )


TEXT = FieldType(_of_type(str, "text"))
FLAG = FieldType(_of_type(bool, "true or false"))
NUMBER = FieldType(_read_number)
TIME = FieldType(_read_time)
