"""What became of some records: each is a flow, skipped or rejected."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import polars as pl

from stream_features.flows import SCHEMA
from stream_features.formats import limits

_SKIPS = {
    "not_a_flow": "not a flow record",
    "name": "a DNS, TLS, HTTP or DHCP record, read for its name",
    "no_name": "a DNS, TLS, HTTP or DHCP record that gives no name",
    "not_ip": "not IP traffic",
    "no_data": "an interval without data",
    "joined": "the other direction of a flow, a part of one, or a running total",
    "copy": "a flow that another sensor or file has given",
    "netflow_event": "a Suricata netflow event, which repeats a flow event (see --format suricata-netflow)",
    "icmp_error": "an ICMP error, which is about another flow",
    "header": "a repeated header or a summary",
}
_REJECTIONS = {
    "empty": "an empty message",
    "too_large": "past the limit on size",
    "too_deep": f"nested more than {limits.MAX_NESTING} deep",
    "malformed": "cut short or garbled",
    "unknown_format": "not in a known format",
    "missing_field": "a needed field is missing",
    "bad_address": "not an IP address",
    "bad_time": "a time that cannot be read",
    "ambiguous_time": "a time that could mean several",
    "time_out_of_range": f"a start outside the years {limits.FIRST_YEAR} to {limits.LAST_YEAR}",
    "bad_number": "not a number in range",
}
SKIPS, REASONS = tuple(_SKIPS), tuple(_REJECTIONS)
_REJECTED = pl.Schema({"id": pl.String, "reason": pl.String, "detail": pl.String, "index": pl.Int64})
_NO_FLOWS, _NO_REJECTIONS = SCHEMA.to_frame(), _REJECTED.to_frame()


def explain(reason: str) -> str:
    """The words for why a record was skipped or rejected."""
    return _SKIPS.get(reason) or _REJECTIONS.get(reason, reason)


def excerpt(text: bytes | str, length: int = 60) -> str:
    """The start of some input, quoted so that it is safe in a terminal or a log."""
    shown = text[:length]
    return repr(shown.decode(errors="replace") if isinstance(shown, bytes) else shown) + "…" * (shown != text)


@dataclass
class Decoded:
    flows: pl.DataFrame = field(default_factory=_NO_FLOWS.clone)
    index: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))
    """For each flow, its message in the list given, its row in a frame, or its line in a file."""
    skipped: dict[str, int] = field(default_factory=dict)
    rejected: pl.DataFrame = field(default_factory=_NO_REJECTIONS.clone)
    notes: list[str] = field(default_factory=list)
    bytes_read: int = 0
    mappings: dict[str, dict[str, str]] = field(default_factory=dict)
    """For each format that was met, the column or key that each field came from."""
    files: int = 0
    """How many files gave their first flow."""


class Rejection(NamedTuple):
    record: int
    reason: str
    detail: str


class Tally:
    """Gathers the outcomes of a batch's records, which are numbered from 0, in any order."""

    def __init__(self) -> None:
        self.parts: list[tuple[np.ndarray, pl.DataFrame]] = []
        self.skipped: Counter[str] = Counter()
        self.rejections: list[Rejection] = []
        self.notes: dict[str, None] = {}
        self.mappings: dict[str, dict[str, str]] = {}
        self.clues = 0  # all the `times` flags that start times have shown

    def skip(self, count: int, reason: str) -> None:
        if count:
            self.skipped[reason] += int(count)

    def reject(self, records: np.ndarray, reason: str, detail: Callable[[int], str]) -> None:
        self.rejections += [Rejection(record, reason, detail(record)) for record in records.tolist()]

    def absorb(self, other: "Tally", numbers: np.ndarray) -> None:
        """Takes in another tally, whose records have these numbers here."""
        self.parts += [(numbers[records], flows) for records, flows in other.parts]
        self.rejections += [each._replace(record=int(numbers[each.record])) for each in other.rejections]
        self.skipped += other.skipped
        self.notes |= other.notes
        self.mappings |= other.mappings
        self.clues |= other.clues

    def decoded(self, places: np.ndarray, name: Callable[[np.ndarray], pl.Series]) -> Decoded:
        """`places` holds each record's line or message, and `name` gives the ids of some places.

        The records of one place are numbered in a row. After the first, their ids end in #2, #3 and so on.
        """
        result = Decoded(skipped=dict(self.skipped), notes=list(self.notes), mappings=self.mappings)
        if self.parts:
            records, flows = self.parts[0]
            if len(self.parts) > 1:
                records = np.concatenate([part for part, _ in self.parts])
                order = np.lexsort((records, places[records]))
                records, flows = records[order], pl.concat([part for _, part in self.parts])[order]
            result.index = places[records]
            ids = name(result.index)
            if (places[1:] == places[:-1]).any():
                firsts = np.flatnonzero(np.diff(places, prepend=-1))
                parts = pl.Series(records - firsts[firsts.searchsorted(records, "right") - 1] + 1)
                ids = ids.zip_with(parts == 1, ids + "#" + parts.cast(pl.String))
            result.flows = flows.insert_column(0, ids.alias("id"))
        if self.rejections:
            numbers, reasons, details = zip(
                *sorted(self.rejections, key=lambda each: (places[each.record], each)), strict=True
            )
            index = places[list(numbers)]
            columns = {"id": name(index), "reason": reasons, "detail": details, "index": index}
            result.rejected = pl.DataFrame(columns, _REJECTED)
        return result


def all_skipped(parts: Iterable[Mapping[str, int]]) -> dict[str, int]:
    return dict(sum(map(Counter, parts), Counter[str]()))


def all_notes(parts: Iterable[Iterable[str]]) -> list[str]:
    """Each once, in order."""
    return list(dict.fromkeys(note for part in parts for note in part))


def join(parts: Sequence[Decoded]) -> Decoded:
    if len(parts) <= 1:
        return parts[0] if parts else Decoded()
    return Decoded(
        flows=pl.concat([part.flows for part in parts]),
        index=np.concatenate([part.index for part in parts]),
        skipped=all_skipped(part.skipped for part in parts),
        rejected=pl.concat([part.rejected for part in parts]),
        notes=all_notes(part.notes for part in parts),
        bytes_read=sum(part.bytes_read for part in parts),
        mappings={name: mapping for part in parts for name, mapping in part.mappings.items()},
        files=sum(part.files for part in parts),
    )
