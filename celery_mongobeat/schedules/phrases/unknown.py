"""What to say about a word that no part of the grammar takes."""

import re
from difflib import get_close_matches

from .tokens import MONTHS, WEEKDAYS, Misread, TokenStream

_EXAMPLE = "weekdays at 9am"
_FORTNIGHTLY = "DTSTART:20300107T090000 RRULE:FREQ=WEEKLY;INTERVAL=2"
_NEEDS_START = "needs a date to count from", _FORTNIGHTLY, "the 1st and 15th of the month at 9am"
#: Words that people use, and that cannot be taken. Each has the reason, and what to write instead.
_REFUSED = {
    r"bi ?weekly": ("may be twice a week or every two weeks", "mondays and thursdays at 9am", _FORTNIGHTLY),
    r"bi ?monthly|semi ?monthly": (
        "may be twice a month or every two months, and names no days",
        "the 1st and 15th of the month at 9am",
        "the 1st of jan, mar, may, jul, sep and nov at 9am",
    ),
    r"(?:bi|semi) ?(?:annual(?:ly)?|yearly)": ("names no dates", "every 1 January and 1 July at 9am"),
    r"fortnight(?:ly)?|other|alternate|alternating": _NEEDS_START,
    r"holidays?": ("belongs in the exclude option, as in 'holidays:US'", _EXAMPLE),
    r"today|tonight|tomorrow|next|this|now": (
        "depends on when it is read",
        "2030-01-07T09:00Z",
        "mondays at 9am",
    ),
    r"(?:business|working|office) hour": ("names no times", "every hour from 9am to 5pm on weekdays"),
    r"sunrise|sunset|dawn|dusk": ("needs a place, which Celery's solar() takes", "every day at 6am"),
    r"(?:19|2[0-9])[0-9]{2}": (
        "looks like a year, which belongs in start_at, end_at or a one-off time",
        "2030-01-07T09:00Z",
        "every 6 April at 9am",
    ),
}
_COMMON = (
    "every daily weekly monthly quarterly yearly annually hourly weekdays weekends minutes hours seconds "
    "month quarter except between midnight noon morning evening first third fourth last working"
)


def unknown_word(tokens: TokenStream) -> Misread:
    """The cursor is where a part should start."""
    start, words = tokens.position, tokens.words
    for index in range(start, len(words)):
        for length in (2, 1):
            for pattern, (reason, *examples) in _REFUSED.items():
                if re.fullmatch(pattern, " ".join(words[index : index + length])):
                    tokens.position = index + length
                    return Misread(f"{tokens.typed(index)!r} {reason}", *examples)
    if re.match(r"every ([0-9]+|second|[0-9]+\w\w) (week|month|quarter|year)", " ".join(words[start:])):
        tokens.position = start + 3
        return Misread(f"{tokens.typed(start)!r} {_NEEDS_START[0]}", *_NEEDS_START[1:])
    tokens.position = max(start, tokens.furthest)
    if tokens.is_at_end:
        return Misread(f"{tokens.typed(min(start, len(words) - 1))!r} is not complete", _EXAMPLE)
    word = tokens.typed() or tokens.peek()
    close = [
        each
        for each in get_close_matches(word, [*WEEKDAYS, *MONTHS, *_COMMON.split()], n=1, cutoff=0.75)
        if each not in (word, tokens.peek())
    ]
    return Misread(
        f"{word!r} is not understood here" + "".join(f" (is it {each!r}?)" for each in close), _EXAMPLE
    )
