"""Delimited rows: which column is which, from a header or from the shape of the rows."""

import csv
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from stream_features.formats.catalog import TABLE, ZEEK, candidates
from stream_features.formats.cells import Cells
from stream_features.formats.declaration import Format
from stream_features.formats.decoded import Tally, excerpt
from stream_features.formats.interpret import interpret
from stream_features.formats.limits import MAX_RECORD_BYTES
from stream_features.formats.name_records import NAMING
from stream_features.formats.options import ReadOptions
from stream_features.formats.scan_rows import scan_rows
from stream_features.formats.spans import UNRANKED, Spans

SEPARATORS = "\t,;| "
COMMENT = re.compile(rb"#([\sa-z]|$)")  # but a spreadsheet's #N/A starts a row


@dataclass(frozen=True)
class TableShape:
    format: Format
    header: tuple[str, ...]
    separator: str
    columns: dict[str, list[int]]  # for each field, best first
    decimal_mark: str = "."
    count_mark: str = "."
    any_width: bool = False  # nothing tells how many cells a row has past those that are mapped

    @cached_property
    def _targets(self) -> np.ndarray:
        targets = np.zeros((len(self.header), 2), np.int8)
        # Only the presence of other columns matters, so the first is enough.
        targets[:, 1] = UNRANKED
        for field, columns in self.columns.items():
            for rank, column in enumerate(columns):
                targets[column] = self.format.slots[field], rank
        others = np.flatnonzero(targets[:, 0] == 0)
        targets[others[:8], 1] = 0
        return targets

    @cached_property
    def _reach(self) -> int:
        return 1 + max(max(columns) for columns in self.columns.values())

    @property
    def gives_names(self) -> bool:
        return "query" in self.format.fields

    @cached_property
    def naming(self) -> "TableShape | None":
        """How the rows that are no flows are read, if the columns can give names."""
        if not self.format.naming:
            return None
        layout = match_header(self.header, self.separator, [self.format.naming])
        return layout if layout.columns.keys() & NAMING and not layout.lacks() else None

    def or_names(self) -> "TableShape":
        """Zeek keeps each kind of record in a table of its own."""
        is_other_log = self.format.flow_fields and not self.columns.keys() & self.format.flow_fields
        return (self.naming or self) if is_other_log else self

    def lacks(self) -> list[str]:
        """In words, what the columns would need to make flows."""
        has = self.columns.keys()
        timed = "start" in has or "logged" in has or "arrived" in has or {"end", "duration"} <= has
        needs = {"start time": timed, "source address": "host" in has, "destination address": "peer" in has}
        if "assigned" in has:  # a lease has one address
            needs = {"start time": timed}
        needs |= {
            f"{field} (input.columns names {self.format.fields[field]!r})": field in has
            for field in self.format.mapped
        }
        return [need for need, met in needs.items() if not met]

    def merit(self) -> tuple[int, int]:
        return -len(self.lacks()), len(self.columns)

    def scan(self, rows: Spans) -> tuple[Cells, np.ndarray, np.ndarray]:
        """The cells, and each row's number of cells and last filled one."""
        spans, widths, filled = scan_rows(rows, self.separator, self._targets, len(self.format.fields))
        return (
            Cells(rows.data, spans, self.format.slots, False, self.decimal_mark, self.count_mark),
            widths,
            filled,
        )

    def fits(self, widths: np.ndarray) -> np.ndarray:
        return widths >= self._reach if self.any_width else widths == len(self.header)

    def read(self, rows: Spans, records: np.ndarray, options: ReadOptions, tally: Tally) -> None:
        cells, widths, filled = self.scan(rows)
        # Spreadsheets add and drop empty cells at the end of a row.
        good = self.fits(widths) | ((widths > self._reach) & (filled <= len(self.header)))
        oversize = rows.ends - rows.begins > MAX_RECORD_BYTES
        is_record = filled > 0
        good &= is_record & ~oversize
        before = len(tally.rejections)
        if not good.all():
            place = dict(zip(records[~good].tolist(), np.flatnonzero(~good).tolist(), strict=True))
            tally.reject(
                records[oversize], "too_large", lambda _: f"a line may have {MAX_RECORD_BYTES:,} bytes"
            )
            tally.reject(
                records[is_record & ~good & ~oversize],
                "malformed",
                lambda record: (
                    f"{widths[place[record]]} cells, not {len(self.header)}: "
                    f"{excerpt(rows.raw(place[record]))}"
                ),
            )
            cells = cells.take(np.flatnonzero(good))

        def read_names(some: np.ndarray) -> None:
            assert self.naming
            some = np.flatnonzero(good)[some]
            self.naming.read(rows.take(some), records[some], options, tally)

        if cells.size:
            interpret(cells, records[good], self.format, options, tally, read_names if self.naming else None)
        if not self.gives_names:
            tally.mappings[self.format.name] = {
                field: "|".join(self.header[column] for column in columns)
                for field, columns in self.columns.items()
            }
        self.pardon_decorations(tally, before, records, lambda some: map(rows.raw, some))

    def pardon_decorations(
        self, tally: Tally, first: int, records: np.ndarray, lines: Callable[[np.ndarray], Iterable[bytes]]
    ) -> None:
        """Headers and summaries fail as rows, so only the rejections from `first` on need be looked at."""
        failures, tally.rejections[first:] = tally.rejections[first:], []
        rows = records.searchsorted([each.record for each in failures])
        for failure, line in zip(failures, lines(rows) if failures else (), strict=False):
            if self.is_decoration(line):
                tally.skip(1, "header")
            else:
                tally.rejections.append(failure)

    def is_decoration(self, line: bytes) -> bool:
        """Whether a line is the header again, or part of a summary."""
        return bool(self._decoration.match(line))

    @cached_property
    def _decoration(self) -> re.Pattern[bytes]:
        words = re.findall("[a-z0-9]+", " ".join(self.header).lower())[:4]
        patterns = [r"[\W_]+".join(words), self.format.footer]
        return re.compile(rf"\W{{0,8}}(?:{'|'.join(filter(None, patterns))})".encode(), re.IGNORECASE)


def _split_header(line: str) -> Iterator[tuple[list[str], str]]:
    """The names that a line would hold, for each separator that it has."""
    for separator in SEPARATORS:
        if separator in line:
            spaced = line.strip() if separator == " " else line
            try:
                names = next(csv.reader([spaced], delimiter=separator, skipinitialspace=True), [])
            except csv.Error:
                continue
            names = [name.strip() for name in names]
            yield names[names[:1] == ["#fields"] :], separator


def best_layout(line: str, formats: Sequence[Format]) -> TableShape | None:
    """How a line is best understood as a header."""
    if line.startswith("#fields") and len(formats) > 1:
        # Some of Zeek's other logs have columns that would pass for a plain table's.
        formats = [format for format in formats if format.name == ZEEK.name] or formats
    layouts = (match_header(names, separator, formats) for names, separator in _split_header(line))
    return max(layouts, key=TableShape.merit, default=None)


def match_header(header: Sequence[str], separator: str, formats: Sequence[Format]) -> TableShape:
    """The layout under which most of a header makes sense. It may still lack something."""
    return _match_header(tuple(header), separator, tuple(formats))


@lru_cache(maxsize=64)  # a program may hand over frame after frame with the same columns
def _match_header(header: tuple[str, ...], separator: str, formats: tuple[Format, ...]) -> TableShape:
    places: dict[str, int] = {}
    for column, name in enumerate(header):
        places.setdefault(_plain(name), column)
    for column in range(len(header)):
        places.setdefault(f"{column + 1}", column)
    layouts = []
    for format in formats:
        columns: dict[str, list[int]] = {}
        for field, names in format.names.items():
            if found := list(dict.fromkeys(places[_plain(name)] for name in names if _plain(name) in places)):
                columns[field] = found
        if len(formats) == 1 or _is_distinctive(format, places, header):
            layouts.append(TableShape(format, header, separator, columns))
    return max(layouts, key=TableShape.merit).or_names()


def _is_distinctive(format: Format, places: dict[str, int], header: Sequence[str]) -> bool:
    """Common names alone must not bring a format's units and rules with them. `_time` is not `time`."""
    signs = (
        sign in map(str.lower, header) if sign[0] == "_" else _plain(sign) in places for sign in format.signs
    )
    return format.name == TABLE.name or not format.signs or any(signs)


def bare_layouts(options: ReadOptions) -> list[TableShape]:
    """The layouts that rows with no header may have."""
    formats = candidates(options)
    if options.header:
        return [match_header(options.header, separator, formats) for separator in SEPARATORS]
    numbers = [column for column in options.columns.values() if isinstance(column, int)]
    if numbers and len(formats) == 1:
        header = [f"column {number + 1}" for number in range(max(numbers))]
        matched = match_header(header, ",", formats)
        return [
            TableShape(formats[0], matched.header, each, matched.columns, any_width=True)
            for each in SEPARATORS
        ]
    return [
        match_header(*next(_split_header(line)), [format]) for format in formats for line in format.bare_rows
    ]


@lru_cache(maxsize=4096)
def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())
