"""goflow2's protobuf messages, of v1 and v2, with or without their length in front."""

from functools import partial

import numpy as np
import polars as pl

from stream_features.addresses import spell_addresses
from stream_features.formats.catalog import GOFLOW2, candidates
from stream_features.formats.decoded import Tally
from stream_features.formats.mixed import read_columns, read_kinds, rejecting
from stream_features.formats.options import ReadOptions
from stream_features.formats.spans import Spans, int64
from stream_features.kernels import inline, kernel
from stream_features.networks import IPV4_MAPPED

# The numbers in goflow2's flow.proto, and the keys that its JSON has for the same fields.
_NUMBERS = {
    1: "type", 2: "time_received", 3: "sampling_rate", 5: "time_flow_end", 9: "bytes", 10: "packets",
    20: "proto", 21: "src_port", 22: "dst_port", 26: "tcp_flags", 30: "etype", 31: "icmp_type",
    38: "time_flow_start", 63: "TimeFlowStartMs", 64: "TimeFlowEndMs",
    110: "time_received_ns", 111: "time_flow_start_ns", 112: "time_flow_end_ns",
}  # fmt: skip
_ADDRESSES = {6: "src_addr", 7: "dst_addr", 11: "sampler_address"}
_SLOTS = np.zeros(128, np.int64)  # slot 0 takes the fields that are not read
_SLOTS[[*_NUMBERS, *_ADDRESSES]] = 1 + np.arange(len(_NUMBERS) + len(_ADDRESSES))
_TYPE_TAG = 0x08  # field 1, which comes first. No text has this byte
_VARINT, _EIGHT_BYTES, _SIZED, _FOUR_BYTES = 0, 1, 2, 5


def which_are_protobuf(messages: Spans) -> np.ndarray:
    text, begins = messages.text, messages.begins
    after_length = begins + 1 + (text[begins] >= 128)
    return (text[begins] == _TYPE_TAG) | (text[after_length] == _TYPE_TAG) & (after_length < messages.ends)


def read_protobuf(messages: Spans, options: ReadOptions, tally: Tally) -> np.ndarray:
    """A `Reader`."""
    fields, whole = scan_protobuf(messages)
    formats = [each for each in candidates(options) if each.name == GOFLOW2.name]
    whole &= bool(formats)
    readers = [(~whole, rejecting("malformed", "no goflow2 protobuf message"))]
    if whole.any():
        readers.append((whole, partial(read_columns, formats[0], _columns(messages, fields[:, :, whole]))))
    return read_kinds(messages, readers, options, tally)


def scan_protobuf(messages: Spans) -> tuple[np.ndarray, np.ndarray]:
    """Each field's value, or its size and place, as int64[slot, 2, n]; and which messages are whole."""
    fields, whole = (
        np.zeros((_SLOTS.max() + 1, 2, messages.size), np.int64),
        np.zeros(messages.size, np.bool_),
    )
    _scan(messages.text, messages.begins, messages.ends, _SLOTS, fields, whole)
    return fields, whole


def _columns(messages: Spans, fields: np.ndarray) -> pl.DataFrame:
    numbers = pl.DataFrame({name: fields[_SLOTS[number], 0] for number, name in _NUMBERS.items()})
    # Protobuf leaves out what is 0, which for a time means unknown. In v2, field 38 holds IP flags.
    is_v2 = pl.col("time_received_ns") > 0
    numbers = numbers.with_columns(time_flow_start=pl.when(~is_v2).then("time_flow_start"))
    times = [pl.when(pl.col(name) > 0).then(name) for name in numbers.columns if name.lower()[:4] == "time"]
    addresses = {name: _spelled(messages, *fields[_SLOTS[number]]) for number, name in _ADDRESSES.items()}
    return numbers.with_columns(*times, **addresses)


def _spelled(messages: Spans, sizes: np.ndarray, places: np.ndarray) -> pl.Series:
    words = np.ndarray((len(messages.data) - 7,), ">u8", messages.data, strides=(1,))
    first, second = words[places].astype(np.uint64), words[places + 8].astype(np.uint64)
    short = sizes == 4
    halves = (
        np.where(short, np.uint64(0), first),
        np.where(short, first >> 32 | np.uint64(IPV4_MAPPED), second),
    )
    valid = pl.Series((short | (sizes == 16)) & (places > 0))
    return pl.select(pl.when(valid).then(pl.Series(spell_addresses(np.column_stack(halves))))).to_series()


@inline
def _varint(text: np.ndarray, at: int, end: int) -> tuple[int, int]:
    """The number and where it ends, which is past `end` if it is cut short or too long."""
    value = shift = 0
    while at < end and shift < 70:
        letter = int64(text[np.uint64(at)])
        value, shift, at = value | (letter & 127) << shift, shift + 7, at + 1
        if letter < 128:
            return value, at
    return 0, end + 1


@kernel
def _scan(
    text: np.ndarray,
    begins: np.ndarray,
    ends: np.ndarray,
    slots: np.ndarray,
    fields: np.ndarray,
    whole: np.ndarray,
) -> None:
    for row in range(len(begins)):
        at, end = int64(begins[row]), int64(ends[row])
        if text[at] != _TYPE_TAG:
            size, at = _varint(text, at, end)
            if at + size != end:
                continue
        while at < end:
            tag, at = _varint(text, at, end)
            number, wire, value, place = tag >> 3, tag & 7, 0, 0
            if wire in (_VARINT, _SIZED):
                value, at = _varint(text, at, end)
            if wire == _SIZED:
                place, at = at, at + value if 0 <= value <= end else end + 1
            elif wire != _VARINT:
                at = at + 8 if wire == _EIGHT_BYTES else at + 4 if wire == _FOUR_BYTES else end + 1
            if at <= end and 0 < number < len(slots):
                fields[slots[number], 0, row], fields[slots[number], 1, row] = value, place
        whole[row] = at == end
