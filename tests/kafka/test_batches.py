"""Our reader and writer of record batches, against aiokafka's."""

import numpy as np
import pyarrow as pa
import pytest
from aiokafka import errors
from aiokafka.record.default_records import DefaultRecordBatch, DefaultRecordBatchBuilder
from hypothesis import given, settings
from hypothesis import strategies as st

from detector.kafka.client.batches import Opened, opened, seal, unpack

CODECS = st.integers(0, 4)
OURS = st.sampled_from([0, 1, 2, 4])
TIMES = st.integers(0, 2**45)
# Lengths around those at which a varint grows.
BYTES = st.binary(max_size=70) | st.sampled_from([63, 64, 8191, 8192]).map(lambda size: b"v" * size)
HEADERS = st.lists(st.tuples(st.text(max_size=3), st.none() | BYTES), max_size=2)
RECORDS = st.tuples(st.integers(1, 200), TIMES, st.none() | BYTES, st.none() | BYTES, HEADERS)


def built(codec, records, base, stamped):
    """With gaps between the offsets, as compaction leaves them."""
    builder, offset = DefaultRecordBatchBuilder(2, codec, 0, -1, -1, 0, 10**7), -1
    for gap, time, key, value, headers in records:
        builder.append(offset := offset + gap, time, key, value, headers)
    batch = bytearray(builder.build())
    batch[:8] = base.to_bytes(8, "big")
    batch[22] |= 8 * stamped
    return bytes(batch)


@settings(max_examples=150, deadline=None, derandomize=True)
@given(
    st.lists(st.tuples(CODECS, st.lists(RECORDS, min_size=1, max_size=6), TIMES, st.booleans()), max_size=4),
    st.integers(0, 400),
)
def test_reading_gives_what_aiokafka_does(descriptions, skipped):
    batches = [(built(*each), each[2] + skipped) for each in descriptions]
    offsets, times, values = unpack([opened(memoryview(batch), wanted) for batch, wanted in batches])
    assert list(zip(offsets, times, values.to_pylist(), strict=True)) == [
        (record.offset, record.timestamp, record.value)
        for batch, wanted in batches
        for record in DefaultRecordBatch(batch)
        if record.offset >= wanted
    ]


@settings(max_examples=150, deadline=None, derandomize=True)
@given(st.lists(st.tuples(TIMES, BYTES), max_size=150), st.integers(1, 30_000), OURS, st.booleans())
def test_aiokafka_reads_what_is_written(records, size, codec, transactional):
    values = pa.array([b"sliced off", *(value for _, value in records)], pa.large_binary())[1:]
    read = []
    for sealed in seal(values, np.array([time for time, _ in records], np.int64), size, codec, transactional):
        sealed._set_producer_state(2**40, 3, len(read))
        batch = DefaultRecordBatch(bytes(sealed._build()))
        assert batch.validate_crc() and batch.is_transactional == transactional
        assert (batch.producer_id, batch.producer_epoch, batch.base_sequence) == (2**40, 3, len(read))
        own = list(batch)
        assert [record.offset for record in own] == list(range(batch.next_offset))
        assert batch.max_timestamp == max(record.timestamp for record in own)
        assert sealed.record_count() == len(own) and (codec or len(own) == 1 or sealed.size() <= size)
        read += [(record.timestamp, record.key, record.value) for record in own]
    assert read == [(time, None, value) for time, value in records]


@settings(max_examples=500, deadline=None, derandomize=True)
@given(st.lists(RECORDS, min_size=1, max_size=3), st.data())
def test_a_damaged_batch_is_refused_or_gives_only_its_own_bytes(records, data):
    body = bytearray(opened(memoryview(built(0, records, 0, False)), 0).body)
    at = data.draw(st.integers(0, min(len(body) - 1, 30)))
    body[at : at + 1] = data.draw(st.binary(max_size=11) | st.just(b"\xfe" + b"\xff" * 8 + b"\x01"))
    try:
        values = unpack([Opened(0, 0, False, len(records), 0, body)]).values
    except errors.CorruptRecordException:
        return
    values.validate(full=True)
    assert all(value in body for value in values.to_pylist() if value)


def test_a_batch_that_is_cut_short_or_counts_too_many_records_is_refused():
    batch = built(0, [(1, 0, None, b"a value", [])], 0, False)
    for damaged in (batch[:-2], batch[:57] + (2**31 - 1).to_bytes(4, "big") + batch[61:]):
        with pytest.raises(errors.CorruptRecordException):
            unpack([opened(memoryview(damaged), 0)])
