"""An incident as a few lines for a person, in which no text from a flow can act as markup."""

import re
from typing import NamedTuple

from detector.feed import alert
from detector.records.incident import Incident

# Chat services differ in how a mark is escaped, and some offer no way. A twin that only looks alike is safe.
_TWINS = str.maketrans("@<>*`~[]|\\&#", "＠‹›∗ˋ∼［］¦∖＆＃")
_EMPHASIS = re.compile(r"(?<![^\W_])_|_(?![^\W_])")
_LINKING = re.compile(r"[.。．｡](?=[^\W\d_]|\d[\w-]*[^\W\d_])|:(?=//)|(?<=mailto):|(?<=tel):", re.IGNORECASE)
_LEAST_SUMMARY = 80


class Notice(NamedTuple):
    title: str
    body: str


def inert(text: str) -> str:
    """One line with no mention, link or formatting. Names are defanged, as analysts write them.

    >>> inert("@all see http://evil.example\\nBcc: x")
    '＠all see http[:]//evil[.]example Bcc: x'
    """
    line = "".join(mark if mark.isprintable() else " " for mark in text).translate(_TWINS)
    return _LINKING.sub(lambda found: f"[{found[0]}]", _EMPHASIS.sub("＿", line))


def notice(incident: Incident, link: str | None, markdown: bool, room: int) -> Notice:
    """`room` is the most characters that the service takes. The summary gives way first."""
    name = f" ({incident.asset.name})" if incident.asset and incident.asset.name else ""
    site = f" at {incident.site}" if incident.site else ""
    again = ", again" if incident.opening > 1 else ""
    again += " in a story" if incident.story else ""
    heading = f"{incident.severity.capitalize()}: {alert.title(incident)}{again}, {incident.host}{name}{site}"
    title = _cut(inert(heading), 150)
    where = f"[Open in the console]({link})" if markdown and link else link or f"Incident {incident.id}"
    steps = [f"- {step.replace('`', '')}" for step in alert.next_steps(incident)]
    rest = "\n\n".join([f"Last seen {incident.last_seen:%Y-%m-%d %H:%M:%S} UTC", where, "\n".join(steps)])
    # A service without titles gets it as the body's first line.
    summary = _cut(inert(incident.summary), max(room - len(title) - len(rest) - 4, _LEAST_SUMMARY))
    return Notice(title, f"{summary}\n\n{rest}".rstrip())


def _cut(text: str, length: int) -> str:
    return text if len(text) <= length else f"{text[: length - 1]}…"
