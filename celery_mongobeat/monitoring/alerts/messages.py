"""Words one message for any number of alerts. No I/O."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from ...states import Trouble
from ...text import mask, printable
from .rules import Alert, AlertKind

MAX_BODY = 3500
_TOLD_IN_FULL = 5
_NAME_SHOWN = 200
#: What chat services turn into a mention or a disguised link, even in text that is otherwise escaped.
_ACTIVE = re.compile(r"<(?=\s*(?:[!@#]|\w+:))|(?<!\w)@(?=\w)|@(?=everyone|here|channel)|\](?=\()", re.I)
_INVISIBLE = "\u200b"


class Notification(NamedTuple):
    title: str
    body: str
    is_bad_news: bool


def compose(alerts: Sequence[Alert], namespace: str, max_body: int = MAX_BODY) -> Notification:
    """`alerts` are oldest first. The body has at most `max_body` characters."""
    lines = [_line(alert) for alert in alerts[: _TOLD_IN_FULL + 1]]
    latest = list({(alert.job_name, alert.backfill_tick is None): alert for alert in alerts}.values())
    groups: dict[str, list[Alert]] = defaultdict(list)
    for alert in sorted(latest, key=lambda alert: not alert.is_bad_news):
        groups[_news(alert)].append(alert)

    if len(alerts) == 1 or (len(alerts) <= _TOLD_IN_FULL and len("\n\n".join(lines)) <= max_body):
        body = "\n\n".join(lines)
    else:
        share = max_body // len(groups) - 2
        body = "\n\n".join(_digest(news, group, share) for news, group in groups.items())
    if len(latest) == 1:
        subject = f"{_name(latest[0])} {_news(latest[0])}"
    else:
        subject = ", ".join(f"{_jobs(len(group))} {news}" for news, group in groups.items())
    return Notification(
        title(subject, namespace), _cut(body, max_body), any(each.is_bad_news for each in latest)
    )


def title(subject: str, namespace: str) -> str:
    return "mongobeat" + ("" if namespace == "default" else f" ({_inert(namespace)})") + f": {subject}"


def _digest(news: str, group: Sequence[Alert], room: int) -> str:
    """The first few with their causes, and as many more names as fit."""
    step = "\nSee them all with: celery mongobeat status --troubled" if group[0].is_bad_news else ""
    text, told = f"{_jobs(len(group))} {news}.", 0
    room -= len(step) + len("\nAnd 1,000,000 more.")
    for alert in group[: _TOLD_IN_FULL if step else 0]:
        line = "\n" + _cut(_line(alert), room // 2)
        if len(text) + len(line) > room * 3 // 4:
            break
        text, told = text + line, told + 1
    for index, alert in enumerate(group[told:]):
        name = (", " if index else "\nAlso: " if told else "\n") + _name(alert)
        if len(text) + len(name) > room:
            break
        text, told = text + name, told + 1
    return text + (f"\nAnd {len(group) - told:,} more." if told < len(group) else "") + step


def _line(alert: Alert) -> str:
    labels = f" ({_inert(_cut(', '.join(alert.labels), _NAME_SHOWN))})" if alert.labels else ""
    subject = alert.subject if alert.is_of_pool else f"Job {_name(alert)}{labels}"
    return f"{subject} {alert.predicate}. {_inert(alert.message)}"


def _news(alert: Alert) -> str:
    words = {
        AlertKind.PAUSED: "paused after failures",
        AlertKind.RECOVERED: "recovered",
        AlertKind.CLOSED: "stopped",
    }
    if alert.backfill_tick is not None:
        return "failed in a backfill"
    return words.get(alert.event, "missed a tick" if alert.trouble == Trouble.MISSED else alert.trouble)


def _jobs(count: int) -> str:
    return f"{count:,} job{'' if count == 1 else 's'}"


def _name(alert: Alert) -> str:
    return f"'{_inert(_cut(alert.job_name, _NAME_SHOWN))}'"


def _inert(text: str) -> str:
    """Users' text on one line, so that it forges no header and no other alert. Apprise escapes HTML."""
    return _ACTIVE.sub(lambda match: match[0] + _INVISIBLE, printable(mask(text)))


def _cut(text: str, most: int) -> str:
    return text if len(text) <= most else text[: max(most - 1, 0)] + "…"
