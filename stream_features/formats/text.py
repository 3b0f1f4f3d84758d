"""A text, block by block, as flows. Where the blocks are cut changes nothing."""

import hashlib
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import chain
from typing import NamedTuple, cast

import numpy as np

from stream_features.flows import INTERIM
from stream_features.formats.catalog import SURICATA_NETFLOW, candidates
from stream_features.formats.catalog.zeek import RUNNING_TOTALS
from stream_features.formats.decoded import Tally, excerpt
from stream_features.formats.envelopes import read_enclosed, which_are_rows
from stream_features.formats.json_records import read_json
from stream_features.formats.limits import MAX_MESSAGE_BYTES, MAX_RECORD_BYTES
from stream_features.formats.options import ReadOptions
from stream_features.formats.recognise import recognise
from stream_features.formats.scan_json import split_objects
from stream_features.formats.spans import PADDING, Spans, split_lines
from stream_features.formats.streams import Block
from stream_features.formats.syslog import read_syslog
from stream_features.formats.tables import COMMENT, TableShape, best_layout

_BATCH_RECORDS = 1 << 16
_EVE_KINDS = re.compile(rb'"event_type":\s*"(flow|netflow)"')
_RUNNING_TOTALS = re.compile(rf"#path\W({'|'.join(RUNNING_TOTALS)})\b".encode())
_SPACED_LABELS = re.compile(rb"#fields\t.*\S   label   ")


class Batch(NamedTuple):
    tally: Tally
    lines: np.ndarray  # of each record, from 0; in a JSON document, its number


class TextReader:
    def __init__(self, head: bytes, options: ReadOptions) -> None:
        # IoT-23 joins its label columns on with spaces.
        self._spaced_labels = bool(_SPACED_LABELS.search(head[:4096]))
        self._shape = recognise(self._tidy(head), options)
        self._running_totals = bool(_RUNNING_TOTALS.search(head[:1024]))
        self._layout = self._with_extent(self._shape.layout)
        if options.format is None and set(_EVE_KINDS.findall(head)) == {b"netflow"}:
            options = replace(options, format=SURICATA_NETFLOW.name)
        self._options = options
        self._next_line = 0
        self.is_table = self._shape.is_table
        self.ends_early = False
        self.tag = ""  # from the first record, to tell files of one name apart

    @property
    def has_lines(self) -> bool:
        """Whether each record ends with a line feed, so that the text can be read as it grows."""
        return self._shape.newline == ord("\n") and not self._shape.is_document

    def resume(self, line: int, tag: str) -> None:
        """The next block starts with this line of the text, counted from 0."""
        self._next_line, self.tag = line, tag

    def batches(self, blocks: Iterable[Block], is_cut: Callable[[], bool]) -> Iterator[Batch]:
        """`is_cut` is asked at the end whether the blocks stopped before the text did."""
        rest = b""
        for block in blocks:
            if isinstance(block, memoryview) and self.has_lines and not rest:
                records, _ = self._cut(cast(bytes, block.obj))
            else:
                records, rest = self._cut(b"".join([rest, block, PADDING]))
            yield from self._read(records)
        if self._shape.is_envelope:
            self.ends_early = not rest.rstrip().endswith((b"}", b"]"))
        elif rest.strip():
            for batch in self._read_unfinished(self._tidy(rest), is_cut()):
                self.ends_early = any(each.reason == "malformed" for each in batch.tally.rejections)
                yield batch

    def _tidy(self, data: bytes) -> bytes:
        return data.replace(b"   ", b"\t") if self._spaced_labels else data

    def _read_unfinished(self, line: bytes, is_cut: bool) -> Iterator[Batch]:
        """Half a JSON record shows itself, but half a row may look whole."""
        row, layout = Spans(line + b"\n" + PADDING, *np.array([[0], [len(line)]], np.int32)), self._layout
        is_half = self._shape.is_syslog and is_cut
        if layout and not COMMENT.match(line) and not layout.is_decoration(line):
            _, widths, filled = layout.scan(row)
            is_half = filled[0] and (is_cut or widths[0] < len(layout.header))
        if not is_half:
            return self._read(row)
        tally = Tally()
        tally.reject(np.array([0]), "malformed", lambda _: f"cut short: {excerpt(line)}")
        return iter([Batch(tally, np.array([self._next_line]))])

    def _cut(self, data: bytes) -> tuple[Spans, bytes]:
        """The finished records, and what is left for the next block."""
        if self._shape.is_document:
            records, unfinished = split_objects(data, 0, len(data) - len(PADDING))
            if unfinished and len(data) - records.begins[-1] <= MAX_RECORD_BYTES + len(PADDING):
                return records.take(slice(-1)), data[records.begins[-1] : -len(PADDING)]
            return records, b""
        start = data.rfind(self._shape.newline) + 1
        # Enough is kept of an endless line to show that it is too long.
        rest = data[start : min(len(data) - len(PADDING), start + MAX_MESSAGE_BYTES + 1)]
        lines = split_lines(self._tidy(data), self._shape.newline)
        return lines.take(which_are_rows(lines)) if self._shape.is_envelope else lines, rest

    def _read(self, records: Spans) -> Iterator[Batch]:
        first, self._next_line = self._next_line, self._next_line + records.size
        wanted = records.ends > records.begins
        wanted[: max(self._shape.first_row - first, 0)] = False
        firsts = records.text.take(records.begins)
        sections = {}
        # Few lines are comments or blank, so the likely ones can be looked at one by one.
        blank_ends = firsts <= 32
        blank_ends[blank_ends] = records.text[records.ends[blank_ends] - 1] <= 32
        for row in np.flatnonzero(wanted & ((firsts == ord("#")) | blank_ends)).tolist():
            line = records.raw(row)
            wanted[row] = bool(line.strip()) and not COMMENT.match(line)
            if self.is_table and line.startswith((b"#fields", b"#path")):
                sections[row] = line.decode(errors="replace")
        begin = 0
        for end in chain(sections, [records.size]):
            rows = begin + np.flatnonzero(wanted[begin:end])
            for at in range(0, len(rows), _BATCH_RECORDS):
                some = rows[at : at + _BATCH_RECORDS]
                yield self._batch(records.take(some), first + some)
            if end in sections:
                self._enter(sections[end])
            begin = end

    def _enter(self, line: str) -> None:
        """Zeek logs that were joined end to end each bring their own header."""
        if line.startswith("#path"):
            self._running_totals = bool(_RUNNING_TOTALS.match(line.encode()))
            return
        layout = best_layout(line, candidates(self._options))
        self._layout = self._with_extent(layout) if layout and not layout.lacks() else None

    def _with_extent(self, layout: TableShape | None) -> TableShape | None:
        if layout and self._running_totals:
            return replace(layout, format=replace(layout.format, extent=INTERIM))
        return layout

    def _batch(self, records: Spans, lines: np.ndarray) -> Batch:
        self.tag = self.tag or hashlib.blake2b(records.raw(0).strip()[:4096], digest_size=4).hexdigest()
        tally = Tally()
        if self._layout:
            self._layout.read(records, np.arange(records.size), self._options, tally)
        elif self.is_table:
            tally.skip(records.size, "not_a_flow")
        else:
            read = (
                read_enclosed
                if self._shape.is_envelope
                else read_syslog
                if self._shape.is_syslog
                else read_json
            )
            lines = lines[read(records, self._options, tally)]
        return Batch(tally, lines)
