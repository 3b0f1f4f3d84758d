"""Lists as text: one indicator a line, or a table with a header, such as CSV or a Zeek intel file."""

import csv
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from ipaddress import IPv4Address, summarize_address_range
from itertools import chain
from typing import NamedTuple

import polars as pl

from detector.indicators.entries import NOT_FOR_DETECTION, Listed, listed, require_few
from detector.indicators.values import NO_TOP, UNREADABLE, UNSEEN, classify, refanged

_MOST_BEFORE_HEADER = 100  # lines
_LONGEST_HEADER = 4096
_MOST_CELLS = 256  # of a line without a header
_CROWDED = f"over {_MOST_CELLS} entries on one line"
_BROKEN_QUOTES = "a quote that is not closed where its cell ends"

# Headings, in lower case and without spaces or punctuation. Those of the first set go before the second's.
_INDICATOR = {"indicator", "indicators", "ioc", "iocs", "value", "iocvalue", "indicatorvalue", "observable"}
_INDICATOR |= {"observablevalue"}
_PEER = {"ip", "ips", "ipv4", "ipv6", "ipaddress", "ipaddr", "address", "dstip", "destinationip", "cidr"}
_PEER |= {"network", "subnet", "domain", "domains", "domainname", "host", "hostname", "fqdn", "url"}
_ROLES = {
    "type": ("type", "indicatortype", "ioctype"),
    "to_ids": ("toids",),
    "author": ("source", "metasource", "reporter"),
    "confidence": ("confidence", "confidencelevel", "metaconfidence", "metacifconfidence"),
    "valid_from": ("validfrom",),
    "valid_until": (
        "validuntil",
        "validto",
        "expires",
        "expiresat",
        "expiry",
        "expiration",
        "expirationdate",
    ),
}
_LABELS = (
    *("label", "labels", "tag", "tags", "threat", "threattype", "malware", "malwareprintable", "category"),
    *("description", "metadesc", "comment", "comments", "note", "notes"),
)
_KNOWN = {*_INDICATOR, *_PEER, *_LABELS, *chain(*_ROLES.values())}
_OTHER_TYPES = r"(?i)hash|md5|sha-?\d|file|e-?mail|user|software|mutex|reg(?:istry|key)|cve|yara|ja[34]"

_COMMENT = r"^\s*(?:[#;!]|//|\[Adblock)"
_REMARK = r"(?:^|\s)(?:#|//|;\s).*$"
_LEAD_IN = r"^(?:[-*•]|\d+[.)]|[A-Za-z][\w ]{0,30}:)\s+"  # a bullet, a number, or such as "C2 server:"
_SINK = r"^(?:0\.0\.0\.0|127\.0\.0\.1|::1?)\s+"  # that a hosts file sends names to
_SEPARATORS = ",;\t|"
_SEVERAL = r"^(?:[^\s,;|]+[.:][^\s,;|]+(?:[\s,;|]+|$))+$"
_RANGE = r"^\d{1,3}(?:\.\d{1,3}){3}-\d{1,3}(?:\.\d{1,3}){3}$"


class _Header(NamedTuple):
    line: int  # from 1
    separator: str
    headings: list[str]


def read_text(text: str, source: str) -> Listed:
    lines = text.replace("\0", "").replace("\r\n", "\n").replace("\r", "\n").split("\n")
    if not (header := _header(lines)):
        return listed(_loose(lines), source)
    # What stands above a header is a title, unless it is a list of its own.
    above = _loose(lines[: header.line - 1]).filter(pl.col("cause").is_null())
    return listed(pl.concat([above, _table(lines, header)], how="diagonal"), source)


def _header(lines: Sequence[str]) -> _Header | None:
    """A title may look like one, so the fullest wins. Many feeds write theirs as a comment."""
    found = []
    for number, line in enumerate(lines[:_MOST_BEFORE_HEADER], 1):
        is_comment = line.startswith("#") and not line.startswith("#fields")
        line = re.sub(r"^#(fields\s|\s*)", "", line[:_LONGEST_HEADER])
        separator = max(_SEPARATORS, key=line.count)
        headings = [re.sub(r"[\W_]", "", cell.lower()) for cell in line.split(separator)]
        if is_comment or len(headings) == 1:  # it may be a remark, or head only one part of a list
            below = next(
                (
                    row
                    for row in lines[number : number + _MOST_BEFORE_HEADER]
                    if row.strip() and not row.startswith("#")
                ),
                "",
            )
            if len(headings) == 1 or below.count(separator) < len(headings) - 1:
                continue
        # A row such as "domain,evil.example" holds the same words, but beside something with a dot in it.
        if _value_columns(headings) and not re.search(r"\w\W?\.\W?\w|:\w*:", line.replace("meta.", "")):
            found.append(_Header(number, separator, headings))
    return max(found, key=lambda header: len(_KNOWN.intersection(header.headings)), default=None)


def _value_columns(headings: Sequence[str]) -> list[int]:
    columns = ([n for n, name in enumerate(headings) if name in names] for names in (_INDICATOR, _PEER))
    return next(filter(None, columns), [])


def _table(lines: list[str], header: _Header) -> pl.DataFrame:
    headings = header.headings
    wanted = [n for n, name in enumerate(headings) if name in _KNOWN and name not in headings[:n]]
    rows = _rows(lines, header, wanted)

    def cells(names: Sequence[str]) -> list[pl.Expr]:
        return [pl.col(str(number)) for number in wanted if headings[number] in names]

    nothing = pl.lit(None, pl.String)
    rows = rows.with_columns(
        **{role: pl.coalesce(*cells(names), nothing) for role, names in _ROLES.items()},
        labels=pl.concat_str(*cells(_LABELS), nothing, separator=", ", ignore_nulls=True),
    )
    cause = (
        pl.when(pl.col("type").str.contains(_OTHER_TYPES))
        .then(pl.lit(UNSEEN))
        .when(pl.col("to_ids").str.to_lowercase().is_in(["0", "false", "no"]))
        .then(pl.lit(NOT_FOR_DETECTION))
    )
    values = [str(number) for number in _value_columns(headings) if number in wanted]
    is_lacking = pl.all_horizontal(pl.col(values).is_null())
    rows = rows.with_columns(pl.col("cause").fill_null(cause))
    entries = [rows.filter(pl.col(name).is_not_null()).with_columns(text=name) for name in values]
    entries = list(map(_one_by_one, entries))
    entries.append(rows.filter(is_lacking).with_columns(text="line"))
    entries[-1] = entries[-1].with_columns(pl.col("cause").fill_null(UNREADABLE))
    kept = ("text", "place", "cause", "author", "labels", "confidence", "valid_from", "valid_until")
    return _classified(pl.concat(entries).select(kept).sort("place", maintain_order=True))


def _one_by_one(entries: pl.DataFrame) -> pl.DataFrame:
    """A cell may hold several, or be one of MISP's pairs: "address|port" and "domain|address"."""
    if not entries["text"].str.contains(r"[\s,;|]").any():
        return entries
    text = refanged(pl.col("text")).str.replace_all(r"(\d) - (\d)", "$1-$2").str.replace(r"\|\d{1,5}$", "")
    # A URL may have those characters in its path, and a sentence is no list.
    is_list = text.str.contains(_SEVERAL) & ~text.str.contains(r"^[^\s,;|]*/\S*[A-Za-z]\S*$")
    parts = text.str.extract_all(r"(?:[^\s,;|/]*/\S*[A-Za-z]\S*|[^\s,;|]+)")
    is_list &= parts.list.len() <= _MOST_CELLS
    return entries.with_columns(text=pl.when(is_list).then(parts).otherwise(pl.concat_list(text))).explode(
        "text"
    )


def _rows(lines: list[str], header: _Header, wanted: list[int]) -> pl.DataFrame:
    """The wanted cells under their columns' numbers, and each row's `place`, `line` and `cause`."""
    frame = _numbered(lines)[header.line :]
    frame = frame.with_columns(
        cells=pl.col("line").str.split(header.separator), cause=pl.lit(None, pl.String)
    )
    is_zeek = lines[header.line - 1].startswith("#fields")  # in which a quote is a character like any other
    if not is_zeek and frame["line"].str.contains('"', literal=True).any():
        schema = {"place": pl.UInt32, "cells": pl.String, "cause": pl.String}
        quoted = pl.DataFrame(list(_quoted(lines, header)), schema, orient="row")
        frame = quoted.with_columns(
            pl.col("cells").str.split("\0"), line=frame["line"].gather(quoted["place"] - header.line - 1)
        )
    is_blank = pl.col("line").str.strip_chars(f' "{header.separator}') == ""
    texts = {str(n): pl.col("cells").list.get(n, null_on_oob=True).str.strip_chars() for n in wanted}
    return frame.filter(~is_blank & ~pl.col("line").str.starts_with("#")).select(
        "place",
        "line",
        "cause",
        **{name: pl.when(~text.is_in(["", "-", "None", "null"])).then(text) for name, text in texts.items()},
    )


def _quoted(lines: list[str], header: _Header) -> Iterator[tuple[int, str | None, str | None]]:
    """A cell may span lines. After a quote that is never closed, reading goes on with the next line."""
    first = header.line
    while first < len(lines):
        rest = ("" if lines[n].startswith("#") else lines[n] + "\n" for n in range(first, len(lines)))
        reader, start = (
            csv.reader(rest, delimiter=header.separator, skipinitialspace=True, strict=True),
            first,
        )
        try:
            for cells in reader:
                yield first + 1, "\0".join(cells), None
                first = start + reader.line_num
        except csv.Error:
            yield (first := first + 1), None, _BROKEN_QUOTES


def _loose(lines: list[str]) -> pl.DataFrame:
    """A line that holds nothing but indicators lists them all. Any other lists the first that begins a cell,
    so that neither a sentence nor a column of sources is taken for one."""
    line = pl.col("line")
    frame = _numbered(lines).filter(line.str.contains(r"[^\s,;|\"]") & ~line.str.contains(_COMMENT))
    is_lone = ~line.str.contains(r"[\s,;|]") | line.str.contains(r"^(?:\|\||\w+://)\S+$")
    lone, rest = frame.filter(is_lone).rename({"line": "text"}), frame.filter(~is_lone)

    body = refanged(line.str.strip_chars().str.replace(_REMARK, "")).str.strip_prefix("||")
    body = body.str.replace(_LEAD_IN, "").str.replace(_SINK, "").str.replace_all(r"(\d) - (\d)", "$1-$2")
    rest = rest.with_columns(
        labels=line.str.extract(f"({_REMARK})").str.strip_chars(" \t#/;"),
        text=body.str.extract_all(f"[{_SEPARATORS}]? *[^\\s{_SEPARATORS}]+"),
    )
    is_crowded = pl.col("text").list.len() > _MOST_CELLS
    crowded = rest.filter(is_crowded).select("place", text=line.str.head(80), cause=pl.lit(_CROWDED))
    words = rest.filter(~is_crowded).explode("text")
    words = words.with_columns(
        pl.col("text").str.strip_chars(f" ({_SEPARATORS})"),
        begins=pl.col("place").is_first_distinct() | pl.col("text").str.contains(f"^[{_SEPARATORS}]"),
    )
    words = _classified(words.with_row_index("word"))
    is_meant = ~pl.col("cause").is_in([UNREADABLE, UNSEEN, NO_TOP]).fill_null(False)
    first = pl.when(is_meant & pl.col("begins")).then("word").min().over("place")
    words = words.with_columns(is_taken=is_meant.all().over("place") | (pl.col("word") == first))
    unread = words.filter(~pl.col("is_taken").any().over("place") & pl.col("place").is_first_distinct())
    parts = [_classified(lone), words.filter("is_taken"), unread.with_columns(text="line"), crowded]
    entries = pl.concat(parts, how="diagonal").sort("place", maintain_order=True)
    return entries.drop("line", "word", "begins", "is_taken")


def _numbered(lines: list[str]) -> pl.DataFrame:
    return pl.Series("line", lines, pl.String).to_frame().with_row_index("place", 1)


def _classified(entries: pl.DataFrame) -> pl.DataFrame:
    """With the columns of `classify`. A range of addresses becomes the networks that make it up."""
    if (is_range := entries["text"].str.contains(_RANGE).fill_null(False)).any():
        ranges, parts, count = entries.filter(is_range), [], 0
        for text in ranges["text"]:
            parts.append(_networks_in(text))
            require_few(count := count + len(parts[-1]))
        networks = pl.Series(parts)
        entries = pl.concat([entries.filter(~is_range), ranges.with_columns(text=networks).explode("text")])
    found = classify(entries["text"])
    if "cause" in entries:
        found = found.with_columns(cause=pl.coalesce(entries["cause"], "cause"))
    return entries.with_columns(found)


def _networks_in(text: str) -> list[str]:
    with suppress(ValueError):
        first, last = map(IPv4Address, text.split("-"))
        if int(last) - int(first) >= 1 << 24:
            return [f"{first}/0"]  # too wide as a whole, though its parts might not be
        return list(map(str, summarize_address_range(first, last)))
    return [text]
