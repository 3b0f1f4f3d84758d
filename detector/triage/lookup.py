"""What an analyst types to search the history, and how the answer reads on a terminal."""

import os
import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import polars as pl

from detector.files.summary import Printer
from detector.history.terms import Terms
from detector.records.history import Lookup, LookupRow, Searched
from detector.triage.units import size
from detector.triage.wording import service, terms_in_words
from stream_features.errors import UserError
from stream_features.networks import parse_network

_LABEL = re.compile(r"[a-z][a-z0-9_-]*")  # a local name, such as wpad
_FILE = re.compile(r"\.(txt|csv|tsv|json|lst|list|ioc|stix|gz)$")


def typed_terms(words: Iterable[str]) -> list[str]:
    """In the history's spelling. As in a list of indicators, a word may be defanged, or a URL."""
    return [_network(word) or _other(word) for word in words]


def _network(word: str) -> str | None:
    try:
        network = parse_network(word)
    except ValueError:
        return None
    return str(network.network_address if network.num_addresses == 1 else network)


def _other(word: str) -> str:
    from detector.indicators.values import UNREADABLE, UNSEEN, classify  # reads the lists of domains

    if _LABEL.fullmatch(word.lower()) and len(word) < 32:  # a longer one is a hash
        return word.lower()
    value, cause = classify(pl.Series([word])).select("value", "cause").row(0)
    if cause in (UNREADABLE, UNSEEN):
        raise UserError(f"cannot look up {word[:100]!r}: it is {cause}")
    return str(value)


def terms_and_files(words: Iterable[str | os.PathLike[str]]) -> tuple[Terms, list[str]]:
    """A word that names a file stands for the indicators in it. The notes say what was left out of those."""
    texts, notes = [], []
    for word in words:
        if isinstance(word, str) and (_network(word) or not (os.path.exists(word) or _is_file_name(word))):
            texts += typed_terms([word])
        else:
            listed, left_out = _read(Path(word))
            texts += listed
            notes += [f"{word}: {note}" for note in left_out]
    return Terms(texts), notes


def _read(path: Path) -> tuple[list[str], list[str]]:
    """What is too common or too private to be watched for can still be looked up."""
    from detector.indicators import values
    from detector.indicators.reading import read_indicators

    harmless = [values.RESERVED, values.NO_TOP, values.WIDE]
    listed, is_wanted = read_indicators(path, harmless), pl.col("cause").is_in(harmless)
    others = values.classify(listed.problems.filter(is_wanted)["text"])["value"]
    notes = replace(listed, problems=listed.problems.filter(~is_wanted)).notes()
    return [*listed.frame["value"], *others.drop_nulls()], notes


def _is_file_name(word: str) -> bool:
    """A mistyped file must not pass for a domain that nobody has used."""
    return bool(_FILE.search(word.lower())) and "://" not in word and "[" not in word


def period(searched: Searched) -> str:
    return f"{searched.since:%Y-%m-%d %H:%M} to {searched.until:%Y-%m-%d %H:%M} UTC"


def nothing_found(searched: Searched, source: str) -> str:
    what = terms_in_words(searched.terms)
    if not searched.since:
        return f"Nothing is known of {what}: the history of {source} is empty."
    return f"No traffic with {what} in the history of {source}, {period(searched)}."


def print_lookup(out: Printer, found: Lookup) -> None:
    links = f"{found.total:,} link{'s' * (found.total != 1)}"
    hosts = f"{found.hosts:,} host{'s' * (found.hosts != 1)}"
    out.line(
        f"{links} of {hosts} with {terms_in_words(found.searched.terms)}, {period(found.searched)}", "bold"
    )
    head = ("host", "peer", "service", "first seen", "last seen", "flows", "sent", "received", "name")
    out.table(head, map(_cells, found.rows), right=(5, 6, 7))
    if (rest := found.total - len(found.rows)) > 0:
        out.line(f"  and {rest:,} more; --limit or --json lists them")


def _cells(row: LookupRow) -> list[str]:
    return [
        f"[{row.site}] {row.host}" if row.site else row.host,
        row.peer or f"(only asked DNS, {row.lookups:,}×)",
        service(row) or "-",
        *(f"{time:%Y-%m-%d %H:%M}" for time in (row.first_seen, row.last_seen)),
        f"{row.flows:,}",
        *("-" if count is None else size(count) for count in (row.bytes_sent, row.bytes_received)),
        row.peer_name or "",
    ]
