"""What an analyst types to search the history."""

import os
import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import polars as pl

from detector.history.terms import Terms
from stream_features.errors import UserError
from stream_features.networks import parse_network

_LABEL = re.compile(r"[a-z][a-z0-9_-]*")  # a local name, such as wpad
_FILE = re.compile(r"\.(txt|csv|tsv|json|lst|list|ioc|stix|gz)$")


def typed_terms(words: Iterable[str]) -> list[str]:
    """In the history's spelling. As in a list of indicators, a word may be defanged, or a URL."""
    return [_network(word) or _other(word)[0] for word in words]


def _network(word: str) -> str | None:
    try:
        network = parse_network(word)
    except ValueError:
        return None
    return str(network.network_address if network.num_addresses == 1 else network)


def _other(word: str) -> tuple[str, list[str]]:
    """The term, and any doubts about it."""
    from detector.indicators.values import NO_TOP, UNREADABLE, UNSEEN, classify  # reads the lists of domains

    word = word.encode(errors="replace").decode()
    if _LABEL.fullmatch(word.lower()) and len(word) < 32:  # a longer one is a hash
        return word.lower(), []
    value, cause = classify(pl.Series([word])).select("value", "cause").row(0)
    if cause in (UNREADABLE, UNSEEN):
        raise UserError(f"cannot look up {word[:100]!r}: it is {cause}")
    doubt = f"{value} is no file, and is {NO_TOP}; it was looked up as a local name"
    return str(value), [doubt] if cause == NO_TOP else []


def terms_and_files(words: Iterable[str | os.PathLike[str]]) -> tuple[Terms, list[str]]:
    """A word that names a file stands for the indicators in it. The notes say what was left out of those."""
    texts, notes = [], []
    for word in words:
        if isinstance(word, str) and (network := _network(word)):
            texts.append(network)
        elif isinstance(word, str) and not (os.path.exists(word) or _is_file_name(word)):
            term, doubts = _other(word)
            texts.append(term)
            notes += doubts
        else:
            listed, left_out = _read(Path(word))
            texts += listed
            notes += [f"{word}: {note}" for note in left_out]
    if not texts:  # an empty answer would pass for an all-clear
        raise UserError("; ".join(["there is no address, network or domain to look up", *notes]))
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
