"""STIX 2.1 indicator objects, from a bundle or from TAXII.

Patterns are matched with regular expressions over whole columns, as a parser in Python would take many
minutes for a million. A pattern that asks for more than an address or a name is left out, not widened.
"""

from collections.abc import Sequence

import msgspec
import polars as pl
from msgspec import Raw, Struct

from detector.indicators.entries import BAD_JSON, REVOKED, Listed, listed
from detector.indicators.values import UNSEEN

_COMPLEX = "a pattern that asks for more than an address, a domain or a URL"
_OBSERVABLE = "an observable that no indicator object marks as bad"
_OBSERVABLES = ("ipv4-addr", "ipv6-addr", "domain-name", "url")

_AT_ONCE = 4096  # objects, which then stay in the CPU's cache

_STRING = r"'(?:[^'\\]|\\.)*'"
_VALUE = (
    r"(?:(?:ipv[46]-addr|domain-name|url|(?:x-opencti-)?hostname):value"
    r"|network-traffic:(?:src|dst)_ref\.value|domain-name:resolves_to_refs\[[*\d]+\]\.value)"
)
_LISTING = rf"{_VALUE}\s*(?:==?|ISSUBSET|IN)\s*(?:{_STRING}|\(\s*{_STRING}(?:\s*,\s*{_STRING})*\s*\))"
_SERVICE = (
    r"network-traffic:(?:(?:src|dst)_(?:port|ref\.type)|protocols\[[*\d]+\])"
    rf"\s*(?:==?|IN)\s*(?:{_STRING}|\d+|\([^()]*\))"
)
_SIMPLE = rf"^\[{_VALUE} ?= ?'[^'\\]*'\]$"
# A string matches by itself too, so that nothing inside one is taken for a comparison.
_TOKEN = rf"\b{_LISTING}|{_STRING}"


class _Object(Struct, gc=False):
    type: str
    id: str = ""
    modified: str = ""
    pattern: str = ""
    pattern_type: str = "stix"
    name: str | None = None
    labels: tuple[str, ...] = ()
    indicator_types: tuple[str, ...] = ()
    confidence: int | None = None
    valid_from: str | None = None
    valid_until: str | None = None
    revoked: bool = False
    created_by_ref: str | None = None


_DECODER = msgspec.json.Decoder(_Object, strict=False)
_COLUMNS = (
    *("object", "modified", "pattern", "cause", "labels", "name"),
    *("confidence", "valid_from", "valid_until", "author"),
)


def objects_of(encoded: Sequence[Raw]) -> pl.DataFrame:
    """A row for each object that matters. Frames of several pages can be joined for `read_objects`."""
    firsts = range(0, len(encoded) or 1, _AT_ONCE)
    return pl.concat((_frame(encoded[first : first + _AT_ONCE], first) for first in firsts), rechunk=True)


def _frame(encoded: Sequence[Raw], before: int) -> pl.DataFrame:
    rows: list[tuple[str | None, ...]] = []
    for number, raw in enumerate(encoded, before + 1):
        try:
            item = _DECODER.decode(raw)
        except BAD_JSON as error:
            rows.append(_bare(f"object {number}", f"a malformed object: {error}"))
            continue
        if item.type == "indicator":
            is_revoked = item.revoked or "benign" in item.indicator_types
            rows.append(
                (
                    item.id or f"object {number}",
                    item.modified,
                    item.pattern,
                    REVOKED if is_revoked else None if item.pattern_type == "stix" else UNSEEN,
                    ", ".join(item.indicator_types + item.labels),
                    item.name,
                    None if item.confidence is None else str(item.confidence),
                    item.valid_from,
                    item.valid_until,
                    item.created_by_ref,
                )
            )
        elif item.type == "identity":
            rows.append(_bare(item.id, None, item.name))
        elif item.type in _OBSERVABLES:
            rows.append(_bare(item.id, _OBSERVABLE))
    columns = zip(*rows, strict=True) if rows else [()] * len(_COLUMNS)
    return pl.DataFrame([pl.Series(*named, pl.String) for named in zip(_COLUMNS, columns, strict=True)])


def _bare(id_: str, cause: str | None, name: str | None = None) -> tuple[str | None, ...]:
    return id_, None, None, cause, None, name, None, None, None, None


def read_objects(objects: pl.DataFrame, source: str) -> Listed:
    """Of several versions of an object, the latest counts."""
    if objects["object"].is_duplicated().any():
        # Without the zone, a time with fewer decimals sorts before one with more.
        by_age = objects.with_row_index().sort(pl.col("modified").str.strip_suffix("Z"), maintain_order=True)
        objects = by_age.unique("object", keep="last").sort("index").drop("index")
    is_identity = pl.col("pattern").is_null() & pl.col("cause").is_null()
    authors = objects.filter(is_identity)
    objects = objects.filter(~is_identity).with_columns(
        pl.col("author").replace_strict(authors["object"], authors["name"], default=None), place="object"
    )
    is_simple = pl.col("pattern").str.contains(_SIMPLE).fill_null(False)
    simple = objects.filter(is_simple).with_columns(text=pl.col("pattern").str.split("'").list.get(1))
    entries = pl.concat([simple, _compound(objects.filter(~is_simple))])
    # A name that only repeats the value tells nothing.
    name = pl.when((pl.col("name") != pl.col("text")) & (pl.col("name") != pl.col("pattern"))).then("name")
    labels = pl.concat_str("labels", name, separator=", ", ignore_nulls=True)
    return listed(entries.with_columns(labels=labels).drop("pattern", "name", "modified"), source)


def _compound(objects: pl.DataFrame) -> pl.DataFrame:
    pattern = pl.col("pattern")
    comparisons = pattern.str.extract_all(_TOKEN).list.filter(~pl.element().str.starts_with("'"))
    texts = comparisons.list.join(" ").str.extract_all(_STRING)
    others = pattern.str.replace_all(rf"\b{_LISTING}|{_SERVICE}|{_STRING}", "")
    # Two addresses that must both be there, as a flow's two ends, do not make each one bad.
    both_ends = pattern.str.contains("src_ref.value") & pattern.str.contains("dst_ref.value")
    is_narrower = others.str.contains(r"\b(?:FOLLOWEDBY|REPEATS|START)\b") | (
        others.str.contains(r"\bAND\b") & (others.str.contains(":") | both_ends)
    )
    cause = (
        pl.when(~pattern.str.contains(_VALUE))
        .then(pl.lit(UNSEEN))
        .when(is_narrower | (texts.list.len() == 0))
        .then(pl.lit(_COMPLEX))
    )
    objects = objects.with_columns(pl.col("cause").fill_null(cause), text=texts)
    taken = objects.filter(pl.col("cause").is_null()).explode("text")
    left = objects.filter(pl.col("cause").is_not_null()).with_columns(text=pattern)
    return pl.concat([taken.with_columns(pl.col("text").str.strip_chars("'")), left])
