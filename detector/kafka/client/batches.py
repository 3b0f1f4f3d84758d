"""Kafka's record batches, to and from arrays. aiokafka would run Python for each record.

The layout is that of "Message Format" in Kafka's documentation, for magic 2.
"""

import struct
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from aiokafka import codec, errors
from aiokafka.producer.message_accumulator import BatchBuilder
from aiokafka.record.util import calc_crc32c
from numba import types

from stream_features.arrow import text_and_ends
from stream_features.kernels import inline, kernel, plain, record

_HEADER = struct.Struct(">qiibIhiqqqhii")
_LENGTH_ENDS, _CHECKSUM_AT, _CHECKED_FROM, _PRODUCER_AT = 12, 17, 21, 43
_MAGIC = 2
_CODEC, _BROKERS_TIME, _TRANSACTIONAL = 7, 8, 16  # in the attributes
_Codecs = dict[int, Callable[[Any], Any]]
_ENCODERS: _Codecs = {0: bytes, 1: codec.gzip_encode, 2: codec.snappy_encode, 4: codec.zstd_encode}
_DECODERS: _Codecs = {
    0: memoryview,
    1: codec.gzip_decode,
    2: codec.snappy_decode,
    3: codec.lz4_decode,
    4: codec.zstd_decode,
}
_MOST_FRAMING = 28  # bytes around a value
_LEAST_RECORD = 7
_OPENED = record(offset="i8", time="i8", stamped="?", count="i8", wanted="i8", size="i8")
_memmove: Any = types.ExternalFunction("memmove", types.intp(types.intp, types.intp, types.intp))


class Opened(NamedTuple):
    """A batch whose records are no longer compressed."""

    offset: int  # those of its records count from these two
    time: int
    stamped: bool  # by the broker, so that all have that very time
    records: int
    wanted: int  # the least offset to take
    body: Any


class Records(NamedTuple):
    offsets: np.ndarray
    times: np.ndarray  # in milliseconds
    values: pa.LargeBinaryArray


def opened(batch: memoryview, wanted: int) -> Opened:
    offset, *_, attributes, _, first_time, last_time, _, _, _, count = _HEADER.unpack_from(batch)
    if attributes & _CODEC not in _DECODERS:
        raise errors.UnsupportedCodecError(f"unknown compression {attributes & _CODEC}")
    body, stamped = _DECODERS[attributes & _CODEC](batch[_HEADER.size :]), bool(attributes & _BROKERS_TIME)
    if not 0 <= count <= len(body) // _LEAST_RECORD:
        raise errors.CorruptRecordException("a batch counts more records than it holds")
    return Opened(offset, last_time if stamped else first_time, stamped, count, wanted, body)


def unpack(batches: Sequence[Opened]) -> Records:
    """Keys and headers are passed over."""
    heads = np.array([(*batch[:-1], len(batch.body)) for batch in batches], _OPENED)
    text = np.frombuffer(bytearray().join(batch.body for batch in batches), np.uint8)
    most = int(heads["count"].sum())
    (offsets, times, ends), given = np.zeros((3, most + 1), np.int64), np.empty(most, np.bool_)
    if (count := _read(heads, text, offsets, times, ends, given)) < 0:
        raise errors.CorruptRecordException("a record runs past its end")
    buffers = map(pa.py_buffer, (np.packbits(given[:count], bitorder="little"), ends, text))
    return Records(
        offsets[:count], times[:count], pa.Array.from_buffers(pa.large_binary(), count, [*buffers])
    )


class Sealed(BatchBuilder):
    """A batch that lacks only what the producer says of itself."""

    def __init__(self, body: np.ndarray, times: np.ndarray, compression: int, transactional: bool) -> None:
        packed, count = _ENCODERS[compression](body.data), len(times)
        length, attributes = (
            _HEADER.size - _LENGTH_ENDS + len(packed),
            compression | _TRANSACTIONAL * transactional,
        )
        head = 0, length, -1, _MAGIC, 0, attributes, count - 1, times[0], times.max(), -1, -1, 0, count
        self._buffer = bytearray(_HEADER.pack(*head)) + packed
        self._relative_offset, self._closed = count, True

    def _set_producer_state(self, producer_id: int, producer_epoch: int, base_sequence: int) -> None:
        struct.pack_into(">qhi", self._buffer, _PRODUCER_AT, producer_id, producer_epoch, base_sequence)

    def _build(self) -> bytearray:
        struct.pack_into(">I", self._buffer, _CHECKSUM_AT, calc_crc32c(self._buffer[_CHECKED_FROM:]))
        return self._buffer


def seal(
    values: pa.LargeBinaryArray, times: np.ndarray, size: int, compression: int, transactional: bool
) -> Iterator[Sealed]:
    """Records without keys, in batches of at most `size` bytes before compression, or of one record."""
    text, ends = text_and_ends(values)
    framed, first = ends + _MOST_FRAMING * np.arange(len(ends)), 0
    while first < len(values):
        end = max(int(framed.searchsorted(framed[first] + size - _HEADER.size, "right")) - 1, first + 1)
        body = np.empty(framed[end] - framed[first], np.uint8)
        used = _write(text, ends[first : end + 1], times[first:end], body)
        yield Sealed(body[:used], times[first:end], compression, transactional)
        first = end


def warm_up() -> None:
    """Compiles the kernels."""
    (batch,) = seal(pa.array([b"{}"], pa.large_binary()), np.zeros(1, np.int64), 1000, 0, False)
    unpack([opened(memoryview(batch._build()), 0)])


@inline
def _take_number(text: np.ndarray, at: int, end: int) -> tuple[int, int]:
    """A zigzag varint and the place after it, which lies past `end` if it is cut short."""
    bits, shift = np.uint64(0), np.uint64(0)
    while at < end and shift < 64:
        byte = np.uint64(text[np.uint64(at)])
        bits, shift, at = bits | (byte & np.uint64(127)) << shift, shift + np.uint64(7), at + 1
        if byte < 128:
            return plain(bits >> np.uint64(1)) ^ -plain(bits & np.uint64(1)), at
    return 0, end + 1


@kernel
def _read(
    heads: np.ndarray,
    text: np.ndarray,
    offsets: np.ndarray,
    times: np.ndarray,
    ends: np.ndarray,
    given: np.ndarray,
) -> int:
    """Moves the values together at the front of `text`. Returns how many there are, or -1."""
    count = limit = plain(0)
    address = plain(text.ctypes.data)
    for head in heads:
        end, limit = limit, limit + head.size
        for _ in range(head.count):
            length, at = _take_number(text, end, limit)
            if not 0 < length <= limit - at:
                return -1
            end = at + length
            later, at = _take_number(text, at + 1, end)
            further, at = _take_number(text, at, end)
            key_size, at = _take_number(text, at, end)
            size, at = _take_number(text, at + min(max(key_size, 0), length), end)
            if max(size, 0) > end - at:
                return -1
            if head.offset + further >= head.wanted:
                offsets[count], times[count] = head.offset + further, head.time + later * (not head.stamped)
                _memmove(address + ends[count], address + at, max(size, 0))
                ends[count + 1], given[count] = ends[count] + max(size, 0), size >= 0
                count += 1
    return count


@inline
def _zigzag(number: int) -> int:
    return number << 1 ^ number >> 63


@inline
def _width(number: int) -> int:
    bits, width = _zigzag(number), 1
    while bits > 127:
        bits, width = bits >> 7, width + 1
    return width


@inline
def _put_number(body: np.ndarray, at: int, number: int) -> int:
    bits = _zigzag(number)
    while bits > 127:
        body[at] = bits & 127 | 128
        bits, at = bits >> 7, at + 1
    body[at] = bits
    return at + 1


@kernel
def _write(text: np.ndarray, ends: np.ndarray, times: np.ndarray, body: np.ndarray) -> int:
    """Returns how many bytes of `body` it has filled."""
    at = plain(0)
    for row in range(len(times)):
        later, size = times[row] - times[0], ends[row + 1] - ends[row]
        length = _width(later) + _width(row) + _width(size) + size + 3
        # The attributes are 0, the key is null, and there are no headers.
        for number in (length, plain(0), later, row, plain(-1), size):
            at = _put_number(body, at, number)
        _memmove(plain(body.ctypes.data) + at, plain(text.ctypes.data) + ends[row], size)
        body[at + size] = 0
        at += size + 1
    return at
