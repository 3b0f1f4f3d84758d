"""What a text is, from its first lines."""

import re
from dataclasses import dataclass, replace

import numpy as np

from stream_features.addresses import parse_addresses
from stream_features.formats.catalog import candidates
from stream_features.formats.decoded import excerpt
from stream_features.formats.envelopes import QUOTE, is_envelope
from stream_features.formats.options import ReadOptions
from stream_features.formats.spans import PADDING, Spans, split_lines
from stream_features.formats.streams import Unreadable
from stream_features.formats.syslog import is_syslog
from stream_features.formats.tables import TableShape, bare_layouts, best_layout

_TITLE_LINES = 40
_SAMPLE_LINES = 300
_JSON_ARRAY = re.compile(rb"\s*\[\s*(\{|\]|$)")
_JSON_OBJECT = re.compile(rb'^[ \t]*\{[ \t]*("|(\r|$))', re.MULTILINE)
_FRACTIONS = ("start", "end", "duration")
_COUNTS = ("src_port", "bytes_sent", "bytes_received", "bytes_total")


@dataclass(frozen=True)
class Shape:
    """JSON lines, unless it says otherwise."""

    newline: int
    layout: TableShape | None = None
    is_table: bool = False  # with no layout, its first rows are some other Zeek log
    is_document: bool = False  # JSON whose records do not keep to lines
    is_envelope: bool = False  # JSON with rows in its strings, which quotes part as newlines do
    is_syslog: bool = False
    first_row: int = 0  # the lines above it are titles and the header


def recognise(head: bytes, options: ReadOptions) -> Shape:
    newline = ord("\r" if b"\r" in head and b"\n" not in head.rstrip() else "\n")
    if is_envelope(head):
        return Shape(QUOTE, is_envelope=True)
    if _JSON_ARRAY.match(head):
        return Shape(newline, is_document=True)
    lines = split_lines(head + bytes([newline]) + PADDING, newline)
    lines = lines.take(
        slice(np.flatnonzero(lines.ends - lines.begins > 1)[:_SAMPLE_LINES].max(initial=0) + 1)
    )
    if found := _JSON_OBJECT.search(head):
        first_line = head[found.start() :].split(bytes([newline]), 1)[0]
        spread = found[1] != b'"' or first_line.rstrip().endswith((b",", b"{"))
        return Shape(newline, is_document=spread)

    formats = candidates(options)
    nearest, unproven = None, None
    for row in np.flatnonzero(lines.ends - lines.begins > 1)[:_TITLE_LINES].tolist():
        line, below = lines.raw(row).decode(errors="replace"), lines.take(slice(row + 1, None))
        layout = best_layout(line, formats)
        if layout is None:
            continue
        if not layout.lacks():
            if _holds_addresses(layout, lines.take(slice(row, row + 1))):
                break  # columns mapped by number fit any line, and this one is a row
            shape = Shape(newline, _with_marks(layout, below), is_table=True, first_row=row + 1)
            if _holds_addresses(layout, below):
                return shape
            unproven = unproven or shape
        elif line.startswith("#fields") and "host" not in layout.columns:
            return Shape(newline, is_table=True, first_row=row + 1)
        elif nearest is None or len(layout.columns) > len(nearest.columns):
            nearest = layout

    if is_syslog(head):
        return Shape(newline, is_syslog=True)
    bare = [layout for layout in bare_layouts(options) if not layout.lacks()]
    scores = [_holds_addresses(layout, lines) for layout in bare]
    if any(scores):
        return Shape(newline, _with_marks(bare[int(np.argmax(scores))], lines), is_table=True)
    if unproven:
        return unproven
    raise _refusal(head, nearest, options)


def _with_marks(layout: TableShape, rows: Spans) -> TableShape:
    """Whether 1,234 is a fraction or a thousand, from the numbers that can only be read one way."""
    cells = layout.scan(rows)[0]

    def shown(fields: tuple[str, ...], pattern: str) -> str | None:
        columns = (cells[field] for field in fields if field in cells)
        spans = (zip(column.begins.tolist(), column.ends.tolist(), strict=True) for column in columns)
        numbers = b"\n".join(rows.data[begin:end] for column in spans for begin, end in column)
        for mark, other in (".,", ",."):
            spelled = pattern.replace("MARK", f"[{mark}]").replace("OTHER", f"[{other}]")
            if re.search(f"(?m)^({spelled})$".encode(), numbers):
                return mark
        return None

    fraction = r"(0|\d{4,}|\d+(OTHER\d{3})+)MARK\d+|\d+MARK(\d\d?|\d{4,})|\d+(OTHER\d{3}){2,}"
    count_mark = shown(_COUNTS, rf"{fraction}|\d{{1,3}}OTHER(?!000)\d{{3}}")
    decimal_mark = shown(_FRACTIONS, fraction) or count_mark or ("," if layout.separator == ";" else ".")
    return replace(layout, decimal_mark=decimal_mark, count_mark=count_mark or decimal_mark)


def _holds_addresses(layout: TableShape, rows: Spans) -> int:
    cells, widths, _ = layout.scan(rows)
    hosts = cells["assigned" if "assigned" in cells else "host"]
    valid = parse_addresses(hosts.text, hosts.begins, hosts.ends)[1]
    if "status" in cells:  # a VPC log may have nothing but intervals without data
        valid |= cells.words("status", lambda status: status.endswith("data"))
    return int((valid & layout.fits(widths)).sum())


def _refusal(head: bytes, nearest: TableShape | None, options: ReadOptions) -> Unreadable:
    if not head.strip():
        return Unreadable("is empty", foreign=True)
    if b"\0" in head[:1024]:
        return Unreadable("is binary, or text in an encoding other than UTF-8", foreign=True)
    if options.header:
        nearest = bare_layouts(options)[0]
    if nearest is None or not nearest.lacks():
        return Unreadable(f"is in no known format; it starts {excerpt(head.lstrip())}", foreign=True)
    advice = "input.columns can say which column is which, by name or number"
    if {"host", "peer"} & nearest.columns.keys():
        advice = f"it was taken for {nearest.format.name}; {advice}"
    columns = excerpt(", ".join(nearest.header), 150)
    return Unreadable(
        f"has no column known to be the {' or the '.join(nearest.lacks())} among {columns}: {advice}",
        foreign=not {"host", "peer"} <= nearest.columns.keys(),
    )
