"""Makes text from users and servers safe to store, log and print."""

import re
from collections.abc import Callable

MAX_ERROR = 1000

_PASSWORD = re.compile(r"(://[^\s:/@]{0,256}:)\S{0,2048}@")
_SECRET_OPTION = re.compile(r"([?&;]\w{0,64}(?:password|secret|token|properties)\w{0,64}=)[^\s&]*", re.I)
# HTTP libraries quote a URL's path alone, so a query counts after anything but a space.
_QUERY = re.compile(r"(?<=\S)\?[\w.%\[\]~+$:-]{1,256}[=&][^\s\"<>]*")
_QUERY_VALUE = re.compile(r"=[^&]+")
_CLOSERS = "')]},.:"  # At a URL's end, these belong to the sentence around it.


def mask(text: str) -> str:
    """Hide the passwords and the query values of any URLs in the text."""
    return _QUERY.sub(_masked_query, mask_passwords(text))


def _masked_query(match: re.Match[str]) -> str:
    query = match[0].rstrip(_CLOSERS)
    return _QUERY_VALUE.sub("=**", query) + match[0][len(query) :]


def mask_passwords(text: str) -> str:
    return _SECRET_OPTION.sub(r"\1**", _PASSWORD.sub(r"\1**@", text))


def address(url: str) -> str:
    """A server's URL with no password and no options."""
    return mask(url).partition("?")[0]


def printable(text: str) -> str:
    """Escape whatever a terminal or a log would act on rather than show."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def bounded(text: str) -> str:
    """Fit a message for storing: no passwords, valid UTF-8, at most MAX_ERROR characters."""
    text = mask(text[: 4 * MAX_ERROR]).encode(errors="backslashreplace").decode()
    return text if len(text) <= MAX_ERROR else text[: MAX_ERROR - 1] + "…"


def describe(error: BaseException, hide: Callable[[str], str] = str) -> str:
    """An exception as one bounded message. `hide` gets the whole text, since a cut may split a secret."""
    try:
        detail = hide(str(error))
    except Exception:  # A broken __str__ must not cost a run its record.
        detail = ""
    return bounded(f"{type(error).__name__}: {detail}" if detail else type(error).__name__)
