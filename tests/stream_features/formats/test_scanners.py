"""The scanners against the standard library's parsers."""

import csv
import io
import json

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from stream_features.formats.cells import Cells
from stream_features.formats.ids import numbered
from stream_features.formats.numbers import ABSENT, INVALID
from stream_features.formats.scan_json import WHOLE, Trie, split_objects
from stream_features.formats.scan_rows import scan_rows
from stream_features.formats.spans import PADDING, Spans, split_lines

TEXT = st.text('ab{}[]",:\\/ é☃\n', max_size=20)
KEYS = st.sampled_from(
    ["a", "b", "a-key-longer-than-sixteen-bytes", "a-key-longer-thaN-sixteen-bytes", 'q"', ""]
)
SCALARS = st.none() | st.booleans() | st.integers() | st.floats() | TEXT
VALUES = st.recursive(
    SCALARS, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner), max_leaves=8
)
OBJECTS = st.dictionaries(KEYS, VALUES)
PATHS = ["a", "b.a", "b.b.a", "a-key-longer-than-sixteen-bytes"]


def whole(data):
    return Spans(data + b"\n" + PADDING, *np.array([[0], [len(data)]], np.int32))


def scan(data):
    trie = Trie(PATHS, [])
    spans, states, _ = trie.scan(whole(data), trie.targets([[path] for path in PATHS]), len(PATHS))
    return Cells(whole(data).data, spans, {path: slot for slot, path in enumerate(PATHS, 1)}, True), states[0]


@given(OBJECTS, st.sampled_from([None, 0, 2]), st.booleans())
def test_no_value_is_taken_from_the_wrong_key(record, indent, ascii_only):
    cells, state = scan(json.dumps(record, indent=indent, ensure_ascii=ascii_only).encode())
    assert state == WHOLE
    for path in PATHS:
        value = record
        for key in path.split("."):
            value = value.get(key) if isinstance(value, dict) else None
        if value in (None, "", [], {}):
            assert path not in cells
        elif isinstance(value, str):
            assert cells.texts(path).to_pylist() == [value]
        else:
            assert json.dumps(json.loads(cells[path].raw(0))) == json.dumps(value)


@given(OBJECTS)
def test_no_part_of_a_record_passes_for_a_whole(record):
    data = json.dumps(record).encode()
    trie = Trie(PATHS, [])
    cuts = np.arange(len(data), dtype=np.int32)
    states = trie.scan(Spans(data + PADDING, np.zeros_like(cuts), cuts), trie.targets([]), 0)[1]
    assert WHOLE not in states


@given(st.lists(OBJECTS, max_size=4), st.sampled_from([None, 2]))
def test_an_array_is_split_at_its_records_alone(records, indent):
    data = json.dumps(records, indent=indent).encode()
    parts, unfinished = split_objects(data + PADDING, 0, len(data))
    assert json.dumps([json.loads(parts.raw(row)) for row in range(parts.size)]) == json.dumps(records)
    assert not unfinished


@given(
    st.lists(st.text('ab",;\t |é\\', max_size=6), min_size=2, max_size=6),
    st.sampled_from(",;\t|"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_no_cell_is_shifted(row, separator, quoting):
    text = io.StringIO()
    csv.writer(text, delimiter=separator, quoting=quoting, lineterminator="\r").writerow(row)
    line = whole(text.getvalue().encode())
    targets = np.array([[column + 1, 0] for column in range(len(row))], np.int8)
    spans, widths, _ = scan_rows(line, separator, targets, len(row))
    cells = Cells(line.data, spans, {str(column): column + 1 for column in range(len(row))}, False)
    assert widths[0] == len(row)
    assert [cells.texts(str(column))[0].as_py() or "" for column in range(len(row))] == [
        cell.strip() for cell in row
    ]


DIGITS = st.text("0123456789", min_size=1, max_size=10)
SPOILT = st.builds("{}{}{}0".format, DIGITS | st.just(""), st.sampled_from("/:x\xb0ÿ"), DIGITS | st.just(""))


@given(st.lists(st.dictionaries(st.sampled_from("ab"), DIGITS | SPOILT), min_size=1, max_size=5))
def test_a_count_is_that_of_the_best_key_and_any_letter_spoils_it(records):
    best = [record.get("a") or record.get("b") for record in records]
    counts = [ABSENT if text is None else int(text) if text.isdigit() else INVALID for text in best]
    objects = (json.dumps(record, ensure_ascii=False) for record in records)
    rows = (f"{record.get('b', '')},{record.get('a', '')}" for record in records)
    objects, rows = (split_lines("\n".join([*lines, ""]).encode() + PADDING) for lines in (objects, rows))
    trie = Trie("ab", [])
    for lines, spans in (
        (objects, trie.scan(objects, trie.targets([["a", "b"]]), 1)[0]),
        (rows, scan_rows(rows, ",", np.array([[1, 1], [1, 0]], np.int8), 1)[0]),
    ):
        assert Cells(lines.data, spans, {"count": 1}, False).numbers("count").tolist() == counts


@given(st.text("a:é", max_size=30), st.lists(st.integers(0, 120) | st.integers(0, 2**63 - 1), max_size=30))
def test_an_id_is_its_prefix_and_its_place(prefix, places):
    assert numbered(prefix, np.array(places, np.int64)).to_list() == [f"{prefix}{place}" for place in places]
