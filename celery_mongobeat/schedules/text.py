"""The first step of every parser here: text as people type it, within a length limit."""

MAX_LENGTH = 1000


def tidy(text: str, what: str) -> str:
    """Trim ``text`` and turn each run of white space into one space."""
    if len(text) > MAX_LENGTH:
        raise ValueError(f"{what} may have {MAX_LENGTH} characters at most, and this has {len(text)}")
    return " ".join(text.split())
