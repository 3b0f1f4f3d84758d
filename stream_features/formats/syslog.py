"""Lines as syslog carries them: firewalls' own logs, and JSON behind a header. Each is recognised alone."""

import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl

from stream_features.formats.catalog import asa, candidates
from stream_features.formats.catalog.asa import CISCO_ASA
from stream_features.formats.catalog.firewalls import FORTIGATE, PALO_ALTO, PALO_ALTO_COLUMNS
from stream_features.formats.declaration import Format
from stream_features.formats.decoded import Tally
from stream_features.formats.interpret import interpret
from stream_features.formats.json_records import read_json
from stream_features.formats.limits import MAX_RECORD_BYTES
from stream_features.formats.mixed import (
    Reader,
    as_strings,
    read_columns,
    read_kinds,
    read_rows,
    rejecting,
    skipping,
)
from stream_features.formats.options import ReadOptions
from stream_features.formats.spans import Spans
from stream_features.formats.tables import match_header

_CLOCK = r"\d\d:\d\d:\d\d(?:\.\d+)?"
# Best first: with a zone, with a year, and with neither.
_TIMES = (
    rf"\d{{4}}-\d\d-\d\dT{_CLOCK}(?:Z|[+-]\d\d:?\d\d)?",
    rf"[A-Z][a-z]{{2}} +\d\d? \d{{4}} {_CLOCK}",
    rf"[A-Z][a-z]{{2}} +\d\d? {_CLOCK}",
)
_PRIORITY = r"(?:\d+ )?<\d{1,3}>(?:1 )?"  # perhaps after the frame's length
_TIME = f"(?:{'|'.join(_TIMES)})"
_HEADER = rf"^(?:{_PRIORITY}|{_TIME}:? )"
_SENDER = rf"^(?:{_PRIORITY})?{_TIME} ([\w.-]{{2,64}}|[0-9a-f]*:[0-9a-f]*:[0-9a-f:]+) "
_HEADER_BYTES = 120  # as far as its time and its sender reach

_JSON = r'\{\s*"'
_SIGNS = {
    CISCO_ASA.name: asa.TAG,
    FORTIGATE.name: r'logid="?\d{10}',
    PALO_ALTO.name: r",\d{4}/\d\d/\d\d \d\d:\d\d:\d\d,\w*,[A-Z-]+,",
}
_ANY_SIGN = rf"(?m){_HEADER}[^\n{{]*{_JSON}|{'|'.join(_SIGNS.values())}".encode()
_ANY_DAEMON = rf"{_PRIORITY}|{_TIME} \S+ \S+: ".encode()
_NOWHERE = 2**32 - 1


def is_syslog(head: bytes) -> bool:
    return bool(re.search(_ANY_SIGN, head) or re.match(_ANY_DAEMON, head))


def read_syslog(
    lines: Spans, options: ReadOptions, tally: Tally, read_others: Reader | None = None
) -> np.ndarray:
    """A `Reader`. A line is of the kind whose sign comes first in it, as the rest may quote anything."""
    texts = as_strings(lines)
    has_header = texts.str.contains(_HEADER).to_numpy()
    formats = [format for format in candidates(options) if format.name in _SIGNS]
    signs = [_JSON, *(_SIGNS[format.name] for format in formats)]
    places = np.array([texts.str.find(sign).fill_null(_NOWHERE).to_numpy() for sign in signs], np.int64)
    places[0, ~has_header] = _NOWHERE
    kinds = np.where(places.min(axis=0) == _NOWHERE, -1, places.argmin(axis=0))
    oversize = (kinds > 0) & (lines.ends - lines.begins > MAX_RECORD_BYTES)
    starts = np.where(kinds == 0, places[0], 0).astype(np.int32)

    own = Tally()
    readers: list[tuple[np.ndarray, Reader]] = [
        (kinds == 0, read_json),
        *(
            ((kinds == n) & ~oversize, partial(_READERS[each.name], each))
            for n, each in enumerate(formats, 1)
        ),
        (oversize, rejecting("too_large", f"a line may have {MAX_RECORD_BYTES:,} bytes")),
        ((kinds < 0) & has_header, skipping("not_a_flow")),
        ((kinds < 0) & ~has_header, read_others or rejecting("malformed", "no syslog line")),
    ]
    origins = read_kinds(lines._replace(begins=lines.begins + starts), readers, options, own)
    for number, (records, flows) in enumerate(own.parts):
        if flows["sensor"].has_nulls() and has_header.any():
            senders = texts.gather(origins[records]).str.head(_HEADER_BYTES).str.extract(_SENDER)
            own.parts[number] = records, flows.with_columns(flows["sensor"].fill_null(senders))
    tally.absorb(own, np.arange(len(origins)))
    return origins


def _read_asa(format: Format, lines: Spans, options: ReadOptions, tally: Tally) -> np.ndarray:
    texts = as_strings(lines)
    rows = asa.asa_rows(texts)
    whole = rows.filter(pl.col("host").is_not_null())
    headers = texts.str.head(texts.str.find(asa.TAG)).gather(whole["line"])
    time = pl.coalesce(headers.str.extract(spelling, 0) for spelling in _TIMES).str.replace_all(r"\s+", " ")
    whole = whole.with_columns(time=time)
    states = np.zeros(lines.size, np.int8)
    states[rows["line"].to_numpy()] = 1
    states[whole["line"].to_numpy()] = 2
    readers: tuple[Reader, ...] = (
        skipping("not_a_flow"),
        rejecting("malformed", "an ASA message that is cut short or reworded"),
        partial(read_columns, format, whole.drop("line")),
    )
    return read_kinds(lines, ((states == n, read) for n, read in enumerate(readers)), options, tally)


def _read_fortigate(format: Format, lines: Spans, options: ReadOptions, tally: Tally) -> np.ndarray:
    from stream_features.formats.scan_pairs import scan_pairs  # its kernel would slow every start

    cells = scan_pairs(lines, format)
    interpret(cells, np.arange(lines.size), format, options, tally)
    tally.mappings[format.name] = {field: keys for field, keys in format.fields.items() if field in cells}
    return np.arange(lines.size)


def _read_palo_alto(format: Format, lines: Spans, options: ReadOptions, tally: Tally) -> np.ndarray:
    """The syslog header ends up in the first cell, which means nothing."""
    layout = replace(match_header(PALO_ALTO_COLUMNS.split(","), ",", [format]), any_width=True)
    traffic = as_strings(lines).str.contains(r"^(?:[^,]*,){3}TRAFFIC,").to_numpy()
    readers = (traffic, partial(read_rows, layout)), (~traffic, skipping("not_a_flow"))
    return read_kinds(lines, readers, options, tally)


_READERS: dict[str, Callable[[Format, Spans, ReadOptions, Tally], np.ndarray]] = {
    CISCO_ASA.name: _read_asa,
    FORTIGATE.name: _read_fortigate,
    PALO_ALTO.name: _read_palo_alto,
}
