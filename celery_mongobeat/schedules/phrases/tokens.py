"""A phrase as a row of tokens, in one spelling for each word, and a cursor on it."""

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeVar

from .. import english

T = TypeVar("T")

_ORDINALS = (
    "first second third fourth fifth sixth seventh eighth ninth tenth eleventh twelfth thirteenth fourteenth "
    "fifteenth sixteenth seventeenth eighteenth nineteenth twentieth"
)
_NUMBERS = (
    "one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen "
    "seventeen eighteen nineteen twenty"
)
WEEKDAYS = [name.lower() for name in english.WEEKDAYS]
MONTHS = [name.lower() for name in english.MONTHS]

#: Other spellings of a word. Several words stand for several tokens.
_SPELLINGS = {
    "every": "each",
    "every day": "everyday",
    "and": "& plus",
    "to": "- through thru until till til",
    "at": "@",
    "except": "excluding",
    "yearly": "annually",
    "noon": "midday",
    "oclock": "o'clock",
    "last": "final",
    "nearest": "closest",
    "2nd to last": "penultimate",
    "working": "business work",
    "working day": "workday workdays",
    "millisecond": "milliseconds ms",
    "sec": "seconds secs s",  # "second" may be an ordinal, and these may not.
    "minute": "minutes min mins m",
    "hour": "hours hr hrs h",
    "day": "days",
    "week": "weeks",
    "month": "months",
    "quarter": "quarters",
    "year": "years",
    "weekday": "weekdays",
    "weekend": "weekends",
    "morning": "mornings",
    "afternoon": "afternoons",
    "evening": "evenings",
    "night": "nights",
    "weekday night": "weeknight weeknights",
    "tuesday": "tues",
    "wednesday": "weds",
    "thursday": "thur thurs",
    "september": "sept",
    "30": "thirty",
    "40": "forty",
    "50": "fifty",
    "60": "sixty",
    "90": "ninety",
    "30th": "thirtieth",
}
_NORMAL = {
    **{spelling: word for word, spellings in _SPELLINGS.items() for spelling in spellings.split()},
    **{name[:3]: name for name in (*WEEKDAYS, *MONTHS)},
    **{f"{name}s": name for name in WEEKDAYS},
    **{word: str(number) for number, word in enumerate(_NUMBERS.split(), 1)},
    **{word: english.ordinal(number) for number, word in enumerate(_ORDINALS.split(), 1) if word != "second"},
}
_TOKEN = re.compile(
    r"[0-9]+(?:[:.][0-9]+){0,2} ?[ap]m\b"  # 9am, 9.30 pm
    r"|[0-9]*(?::[0-9]+)+(?:\.[0-9]+)?"  # 09:30, :15
    r"|[0-9]+(?:st|nd|rd|th)\b|[0-9]+(?:\.[0-9]+)?"
    r"|o'? ?clock|[^\W\d_]+\.?|\S"
)
# "Forty-five", "twenty first". Without its hyphen, "twenty second" may be a length of time.
_TENS = re.compile(
    r"\b(twenty|thirty|forty|fifty)(?:[ -](one|two|three|four|five|six|seven|eight|nine)"
    r"|[ -](first|(?<=-)second|third|fourth|fifth|sixth|seventh|eighth|ninth))\b"
)
_JOINING_HYPHEN = re.compile(
    r"\b(half|quarter|month|year|bi|semi|week|working|business|to|end|of)-(?=[a-z])|-(?=to-)"
)


class Misread(ValueError):
    """What is wrong with a phrase, and a phrase that works."""

    def __init__(self, problem: str, *examples: str) -> None:
        stop = "" if problem.endswith("?") else "."
        super().__init__(f"{problem}{stop} Write it like {' or '.join(map(repr, examples))}")


class Token(NamedTuple):
    word: str
    #: As the user wrote it, for messages.
    typed: str


class TokenStream:
    def __init__(self, text: str) -> None:
        self._tokens = list(_tokenize(text))
        self.position = 0
        #: How far any reader has come. The word that none of them understood is there.
        self.furthest = 0

    @property
    def is_at_end(self) -> bool:
        return self.position >= len(self._tokens)

    @property
    def words(self) -> list[str]:
        return [token.word for token in self._tokens]

    def peek(self, ahead: int = 0) -> str:
        """Empty beyond either end."""
        index = self.position + ahead
        return self._tokens[index].word if 0 <= index < len(self._tokens) else ""

    def typed(self, start: int | None = None) -> str:
        """What the user wrote from `start` up to the cursor, or else at the cursor."""
        tokens = self._tokens[self.position :][:1] if start is None else self._tokens[start : self.position]
        return " ".join(filter(None, (token.typed for token in tokens))).replace(" ,", ",")

    def take(self, *choices: str) -> str | None:
        """Move past the first of these words, or rows of words, that comes next."""
        for choice in choices:
            words = choice.split()
            if all(self.peek(ahead) == word for ahead, word in enumerate(words)):
                self.position += len(words)
                return choice
        return None

    def match(self, pattern: str) -> re.Match[str] | None:
        """Move past the next token, if it is of this shape."""
        if match := re.fullmatch(pattern, self.peek()):
            self.position += 1
        return match

    def number(self) -> int | None:
        match = self.match("[0-9]{1,9}")
        return int(match[0]) if match else None

    def attempt(self, read: Callable[["TokenStream"], T | None]) -> T | None:
        """What `read` finds. If that is nothing, the cursor stays where it was."""
        start = self.position
        if (found := read(self)) is None:
            self.furthest, self.position = max(self.furthest, self.position), start
        return found

    def listed(self, read: Callable[["TokenStream"], T | None], *fillers: str) -> list[T]:
        """`a, b and c`. One of the `fillers` may come again before each item, as in `at 9am and at 5pm`."""

        def another(tokens: "TokenStream") -> T | None:
            if not tokens.take(", and", ",", "and", "/"):
                return None
            tokens.take(*fillers)
            return read(tokens)

        items: list[T] = []
        while (item := self.attempt(another if items else read)) is not None:
            items.append(item)
        return items


def _tokenize(text: str) -> Iterator[Token]:
    text = re.sub("[\u2010-\u2015\u2212]", "-", text.lower()).replace("\u2019", "'")
    text = re.sub(r"(?<![a-z])([ap])\.m\b\.?", r"\1m", text)
    text = _TENS.sub(_tens_in_digits, _JOINING_HYPHEN.sub(r"\1 ", text))
    for typed in _TOKEN.findall(text):
        word = typed.replace(" ", "").removesuffix(".") or typed
        first, *others = _NORMAL.get(word, word).split()
        yield Token(first, typed)
        yield from (Token(other, "") for other in others)


def _tens_in_digits(match: re.Match[str]) -> str:
    tens = int(_NORMAL[match[1]])
    if match[2]:
        return str(tens + int(_NORMAL[match[2]]))
    return english.ordinal(tens + _ORDINALS.split().index(match[3]) + 1)
