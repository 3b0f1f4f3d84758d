"""JSON records of any mixture of formats. Each is recognised by its own keys."""

from functools import cache, lru_cache, partial

import numpy as np

from stream_features.formats.catalog import candidates
from stream_features.formats.cells import Cells
from stream_features.formats.declaration import Format
from stream_features.formats.decoded import Tally, excerpt
from stream_features.formats.interpret import interpret
from stream_features.formats.limits import MAX_MESSAGE_BYTES, MAX_RECORD_BYTES, most_records
from stream_features.formats.options import ReadOptions
from stream_features.formats.scan_json import MALFORMED, SEVERAL, TOO_DEEP, WHOLE, Trie, split_objects
from stream_features.formats.spans import Spans


def read_json(segments: Spans, options: ReadOptions, tally: Tally) -> np.ndarray:
    """Read messages or lines, which may hold several records. Returns each record's segment."""
    return _reader(options.format, tuple(options.columns.items())).read(segments, options, tally)


@lru_cache(maxsize=32)
def _reader(format: str | None, columns: tuple[tuple[str, str | int], ...]) -> "_Reader":
    return _Reader(ReadOptions(format, columns=dict(columns)))


class _Reader:
    def __init__(self, options: ReadOptions) -> None:
        self._formats = [format for format in candidates(options) if format.marks]
        paths = (path for format in self._formats for paths in format.paths for path in paths)
        # A format that the user names is taken on trust.
        self._trie = Trie(paths, [format.marks for format in self._formats] if len(self._formats) > 1 else [])
        self._targets = [self._trie.targets(format.paths) for format in self._formats]
        self._likely = 0  # only saves a second pass: no result depends on it

    def read(self, segments: Spans, options: ReadOptions, tally: Tally) -> np.ndarray:
        records, origins, likely = segments, np.arange(segments.size), self._likely
        spans, states, marks = self._scan(records, likely)
        if states.max() == SEVERAL:
            small = segments.ends - segments.begins <= MAX_MESSAGE_BYTES
            records, origins = _split(segments, np.flatnonzero((states == SEVERAL) & small))
            spans, states, marks = self._scan(records, likely)

        oversize = records.ends - records.begins > MAX_RECORD_BYTES
        if states.any() or oversize.any():
            marks[(states != WHOLE) | oversize] = -1
            limit = f"a record may have {MAX_RECORD_BYTES:,} bytes"
            deep = states == TOO_DEEP
            tally.reject(np.flatnonzero(oversize & ~deep), "too_large", lambda _: limit)
            tally.reject(np.flatnonzero(deep), "too_deep", lambda row: excerpt(records.raw(row)))
            broken = np.flatnonzero(((states == MALFORMED) | (states == SEVERAL)) & ~oversize)
            tally.reject(broken, "malformed", lambda row: f"not a JSON record: {excerpt(records.raw(row))}")

        counts = np.bincount(marks + 1)[1:]
        for mark in np.flatnonzero(counts).tolist():
            rows = np.flatnonzero(marks == mark)
            if mark == len(self._formats):
                tally.reject(
                    rows, "unknown_format", lambda row: f"no known keys in {excerpt(records.raw(row))}"
                )
                continue
            if mark != likely:
                found = self._scan(records.take(rows), mark)[0]
            else:
                found = spans if len(rows) == records.size else spans.take(rows, axis=2)
            format = self._formats[mark]
            cells = Cells(records.data, found, format.slots, is_json=True)
            naming = format.naming
            others = partial(_read_names, records, rows, naming, options, tally) if naming else None
            interpret(cells, rows, format, options, tally, others)
            tally.mappings[format.name] = {
                field: keys for field, keys in format.fields.items() if field in cells
            }
        if counts[: len(self._formats)].any():
            self._likely = int(counts[: len(self._formats)].argmax())
        return origins

    def _scan(self, records: Spans, number: int) -> tuple[np.ndarray, ...]:
        return self._trie.scan(records, self._targets[number], len(self._formats[number].fields))


def _read_names(
    records: Spans, rows: np.ndarray, format: Format, options: ReadOptions, tally: Tally, some: np.ndarray
) -> None:
    """With a trie of their own, so that flows do not pay for its keys."""
    (trie, targets), rows = _trie_of(format), rows[some]
    found = trie.scan(records.take(rows), targets, len(format.fields))[0]
    interpret(Cells(records.data, found, format.slots, is_json=True), rows, format, options, tally)


@cache
def _trie_of(format: Format) -> tuple[Trie, np.ndarray]:
    trie = Trie((path for paths in format.paths for path in paths), [])
    return trie, trie.targets(format.paths)


def _split(segments: Spans, several: np.ndarray) -> tuple[Spans, np.ndarray]:
    split = {}
    for row in several.tolist():
        parts, _ = split_objects(segments.data, int(segments.begins[row]), int(segments.ends[row]))
        if 0 < parts.size <= most_records(segments.ends[row] - segments.begins[row]):
            split[row] = parts
    counts = np.ones(segments.size, np.int64)
    counts[list(split)] = [parts.size for parts in split.values()]
    origins, firsts = np.repeat(np.arange(segments.size), counts), counts.cumsum() - counts
    records = segments.take(origins)
    for row, parts in split.items():
        place = slice(firsts[row], firsts[row] + parts.size)
        records.begins[place], records.ends[place] = parts.begins, parts.ends
    return records, origins
