"""What a search of the history covered, in words."""

from detector.records.history import Searched
from detector.triage.wording import terms_in_words


def period(searched: Searched) -> str:
    return f"{searched.since:%Y-%m-%d %H:%M} to {searched.until:%Y-%m-%d %H:%M} UTC"


def nothing_found(searched: Searched, source: str) -> str:
    what = terms_in_words(searched.terms)
    if not searched.since:
        return (
            f"Nothing is known of {what}: the history of {source} is empty. "
            "It lacks the flows that were scored before an upgrade, or with history.days at 0."
        )
    return f"No traffic with {what} in the history of {source}, {period(searched)}."
