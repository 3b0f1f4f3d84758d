"""Rows that come as strings inside JSON: Azure's flow tuples, and VPC rows from CloudWatch or Firehose.

One such document may hold an hour's flows on one line. The rows have no quotes of their own, so the text is
cut at every quote, and the pieces that look like rows are kept.
"""

import re

import numpy as np

from stream_features.formats.catalog import AWS_VPC, candidates
from stream_features.formats.catalog.clouds import AZURE, AZURE_TUPLES
from stream_features.formats.decoded import Tally
from stream_features.formats.mixed import as_strings, read_by_width, read_kinds, rejecting, skipping
from stream_features.formats.options import ReadOptions
from stream_features.formats.spans import Spans, split_lines, within
from stream_features.formats.tables import bare_layouts, match_header

QUOTE = ord('"')
# A document's first key, and what shows that it has rows.
_ENVELOPE = (
    r'(?s)^[\s\[]*\{\s*"(?:(?:records|time)".*?"(?:flowTuples|flowLogVersion|NetworkSecurityGroupFlowEvent)"'
    r'|(?:messageType|owner)".*?"logEvents"|events"\s*:\s*\[.*?"ingestionTime"|message"\s*:\s*"[^"]*"\s*\})'
)
_FIRST_LETTERS = [int.from_bytes(key, "little") for key in (b"recor", b'time"', b"messa", b"owner", b"event")]
_TUPLE = r"^\d{10,13},"
_VPC_ROW = r"^[^\s,}\]]\S*(?: \S+){3,}$"
_SHORTEST_ROW = 24


def is_envelope(head: bytes) -> bool:
    return re.match(_ENVELOPE.encode(), head) is not None


def which_are_envelopes(messages: Spans, is_json: np.ndarray) -> np.ndarray:
    """Most messages are ruled out by the first letters of their first key."""
    words = np.ndarray((len(messages.data) - 7,), "<i8", messages.data, strides=(1,))[messages.begins + 1]
    found = is_json & (np.isin(words >> 8 & (1 << 40) - 1, _FIRST_LETTERS) | (words & 255 != QUOTE))
    if found.any():
        found[found] = as_strings(messages.take(found)).str.contains(_ENVELOPE).to_numpy()
    return found


def which_are_rows(pieces: Spans) -> np.ndarray:
    found = pieces.ends - pieces.begins >= _SHORTEST_ROW
    if found.any():
        texts = as_strings(pieces.take(found))
        is_row = texts.str.contains(f"{_TUPLE}|{_VPC_ROW}") & ~texts.str.starts_with("CWL CONTROL MESSAGE")
        found[found] = is_row.to_numpy()
    return found


def read_enclosed(rows: Spans, options: ReadOptions, tally: Tally) -> np.ndarray:
    """A `Reader` of the rows themselves."""
    azure = [each for each in candidates(options) if each.name == AZURE.name]
    layouts = [match_header(header.split(","), ",", azure) for header in AZURE_TUPLES if azure]
    layouts += [
        each
        for each in bare_layouts(options)
        if not each.lacks() and (each.format.name == AWS_VPC.name or options.header or options.columns)
    ]
    ends_line = (rows.text[rows.ends - 2] == ord("\\")) & (rows.text[rows.ends - 1] == ord("n"))
    return read_by_width(layouts, rows._replace(ends=rows.ends - np.int32(2) * ends_line), options, tally)


def read_envelopes(messages: Spans, options: ReadOptions, tally: Tally) -> np.ndarray:
    """A `Reader` of whole documents."""
    whole = as_strings(messages).str.contains(r"[}\]]\s*$").to_numpy()
    pieces, origins = within(split_lines(messages.data, QUOTE), messages)
    wanted = which_are_rows(pieces) & whole[origins]
    rows, origins = pieces.take(wanted), origins[wanted]
    filled = np.bincount(origins, minlength=messages.size) > 0

    def read_filled(_: Spans, options: ReadOptions, tally: Tally) -> np.ndarray:
        return (filled.cumsum() - 1)[origins[read_enclosed(rows, options, tally)]]

    readers = (
        (filled, read_filled),
        (whole & ~filled, skipping("not_a_flow")),
        (~whole, rejecting("malformed", "JSON that is cut short")),
    )
    return read_kinds(messages, readers, options, tally)
