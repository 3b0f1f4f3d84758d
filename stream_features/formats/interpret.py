"""From the cells of one format's records to flows."""

import re
import zlib
from collections.abc import Callable
from functools import cache

import numpy as np
import polars as pl
import pyarrow as pa

from stream_features.addresses import parse_addresses, spell_addresses
from stream_features.arrow import Exported
from stream_features.errors import UserError
from stream_features.flows import PART, SCHEMA, SECOND, UNKNOWN
from stream_features.formats import times
from stream_features.formats.candidates import CLIENT, SENDER, Candidates
from stream_features.formats.cells import OTHER, UNSET, Cells
from stream_features.formats.declaration import Format
from stream_features.formats.decoded import Rejection, Tally, excerpt
from stream_features.formats.limits import EARLIEST, LATEST, MAX_FLOW_BYTES, MAX_TEXT_BYTES
from stream_features.formats.numbers import ABSENT, COUNT, EPOCH, INVALID, parse_numbers
from stream_features.formats.options import ReadOptions
from stream_features.formats.orient import orient
from stream_features.formats.outcome import fill_outcomes
from stream_features.formats.protocols import (
    NOT_IP,
    PROTOCOL_NUMBERS,
    SERVICE_PORTS,
    WITH_PORTS,
    flags_of_letters,
)
from stream_features.formats.scan_names import read_macs

SPREADSHEET = "spreadsheet"  # as input.time_format: days since 1900
_SCALES = {"s": 6, "ms": 3, "us": 0, "ns": -3}
_NOT_IP = -3
_AFTER_DAYS = 86_400 * SECOND  # no later start could be a spreadsheet's days
_MAX_SAMPLING = 2**32 - 1
_HAS_PORTS = np.isin(np.arange(257), [*WITH_PORTS, 256])  # the last entry is for an unknown protocol
_TEXTS = ("uid", "flow_id", "community_id")
_NAMES, _CODES = ("application", "sensor"), ("vantage", "file_code")
_WORDED = (*_TEXTS, *_NAMES, *_CODES, "site", "label", "label_detail")
_TRUTH = {"t": 1, "true": 1, "1": 1, "yes": 1, "f": 0, "false": 0, "0": 0, "no": 0}
_FLAG_NAMES = ("fin", "syn", "rst", "psh", "ack", "urg")
_BENIGN = UNSET | {
    "benign",
    "normal",
    "background",
    "unknown",
    "needmanuallabel",
    "no label",
    "nan",
    "0",
    "false",
}
_ARROW_TYPES = {field.name: field.type for field in SCHEMA.to_frame().drop("id").to_arrow().schema}


def interpret(
    cells: Cells,
    records: np.ndarray,
    format: Format,
    options: ReadOptions,
    tally: Tally,
    read_others: Callable[[np.ndarray], None] | None = None,
) -> None:
    """Add the outcome of each record to the tally, where `records` holds their numbers.

    `read_others` takes over the rows that are no flows.
    """
    if format.prepare:
        format.prepare(cells)
    others = None
    if format.flow_fields:
        others = cells.has(OTHER) & ~np.logical_or.reduce([cells.has(field) for field in format.flow_fields])
        if read_others and others.all():
            return read_others(np.arange(cells.size))
    reading = _Reading(cells, format, options)
    candidates = reading.candidates
    reading.addresses()
    tally.clues |= reading.times()
    reading.services()
    reading.sizes()
    if "host_mac" in cells:
        candidates.mac = read_macs(cells["host_mac"])
    if others is not None:
        candidates.skip(others, "not_a_flow")
    if format.rules:
        format.rules(candidates)
    reading.drop_false_ports()
    orient(candidates)
    reading.finish()

    for number, (reason, detail) in enumerate(candidates.causes, 1):
        rows = np.flatnonzero(candidates.fates == number)
        if detail:
            tally.rejections += [Rejection(int(records[row]), reason, detail(row)) for row in rows.tolist()]
        elif reason == "not_a_flow" and read_others and len(rows):
            read_others(rows)
        else:
            tally.skip(len(rows), reason)
    kept = np.flatnonzero(candidates.fates == 0)
    if len(kept):
        tally.parts.append((records[kept], _to_frame(candidates, kept)))
        tally.notes |= dict.fromkeys(candidates.notes)


class _Reading:
    """Fills the candidates, and rejects the records that cannot be flows."""

    def __init__(self, cells: Cells, format: Format, options: ReadOptions) -> None:
        self.cells, self.format, self.options = cells, format, options
        self.candidates = Candidates(cells, options)
        one_way = format.one_way if options.one_way is None else options.one_way
        self.candidates.direction = np.full(cells.size, SENDER if one_way else CLIENT, np.int8)
        self.candidates.extent = np.full(cells.size, format.extent)
        self.candidates.outcome = np.full(cells.size, UNKNOWN)
        self.candidates.reply_flags = np.full(cells.size, ABSENT)

    def reject(self, rows: np.ndarray, reason: str, field: str, advice: str = "") -> None:
        cells = self.cells
        self.candidates.reject(
            rows, reason, lambda row: f"{field} is {excerpt(cells[field].raw(row))}{advice}"
        )

    def require(self, missing: np.ndarray, field: str, meaning: str) -> None:
        names = " or ".join(self.format.names.get(field, [field]))
        self.candidates.reject(
            missing, "missing_field", lambda _: f"no {meaning} ({self.format.name}: {names})"
        )

    def addresses(self) -> None:
        for field, meaning in (("host", "source address"), ("peer", "destination address")):
            cells = self.cells[field]
            bits, valid = parse_addresses(cells.text, cells.begins, cells.ends)
            setattr(self.candidates, field, bits)
            if not valid.all():
                self.require(cells.ends == 0, field, meaning)
                self.reject(~valid, "bad_address", field)
            home = f"{field}_is_home"
            setattr(self.candidates, home, self.cells.words(home, lambda word: _TRUTH.get(word, ABSENT)))

    def times(self) -> int:
        """Returns all the flags that the spellings of start times showed."""
        candidates, cells = self.candidates, self.cells
        unit = self.options.duration_unit or self.format.duration_unit
        candidates.duration = self.bounded("duration", LATEST - EARLIEST, _SCALES[unit])
        start, flags = self.instants("start")
        known = cells.has("start")
        if "end" in cells and (candidates.duration.min() < 0 or not known.all()):
            end, end_flags = self.instants("end")
            ended = (end >= EARLIEST) & (end <= LATEST)
            derived = ~known & ended & (candidates.duration >= 0)
            start[derived], flags[derived] = (end - candidates.duration)[derived], end_flags[derived]
            known |= derived
            candidates.duration = np.where(
                (candidates.duration < 0) & ended, end - start, candidates.duration
            )
        untimed = ~known | (start == 0) & (flags & times.READ > 0)
        candidates.arrived = np.full(cells.size, ABSENT)
        for field in ("arrived", "logged"):
            if field not in cells or not (field == "arrived" or untimed.any()):
                continue
            logged, logged_flags = self.instants(field)
            if field == "arrived":
                candidates.arrived = np.where((logged >= EARLIEST) & (logged <= LATEST), logged, ABSENT)
            rows = untimed & cells.has(field)
            if rows.any():
                start[rows], flags[rows], candidates.duration[rows] = logged[rows], logged_flags[rows], ABSENT
                known, untimed = known | rows, untimed & ~rows
                candidates.notes.append(
                    "some records give no start time, so the time at which they were logged stands in"
                )
        candidates.start = start

        clues = int(np.bitwise_or.reduce(flags))
        if start.min() < _AFTER_DAYS or start.max() > LATEST:
            self.require(~known, "start", "start time")
            # A plain table may have come through a spreadsheet.
            unsure = self.format.name == "table" and not cells.is_json and not self.options.time_format
            unread = flags & times.READ == 0
            self.reject(
                flags & times.NO_YEAR > 0, "ambiguous_time", "start", ", with no year: set input.year"
            )
            advice = ', in which day or month may come first: set input.date_order to "dmy" or "mdy"'
            self.reject(unread & (flags & times.EITHER_ORDER > 0), "ambiguous_time", "start", advice)
            self.reject(unread, "bad_time", "start", "; input.time_format can describe another spelling")
            advice = f'; set input.time_format = "{SPREADSHEET}" if that counts days, or "%s" for seconds'
            self.reject(
                times.could_be_days(start) & (flags == times.READ) & unsure,
                "time_out_of_range",
                "start",
                advice,
            )
            self.reject((start < EARLIEST) | (start > LATEST), "time_out_of_range", "start")
        return clues

    def instants(self, field: str) -> tuple[np.ndarray, np.ndarray]:
        """Microseconds since 1970 (0 or less where unread), and the flags of each spelling."""
        options, cells = self.options, self.cells[field]
        if options.time_format and options.time_format != SPREADSHEET:
            try:
                values, flags = times.parse_spelled(pl.Series(self.cells.texts(field)), options.time_format)
            except pl.exceptions.PolarsError as error:
                raise UserError(f"input.time_format: {str(error).splitlines()[0]}") from None
        else:
            values = self.cells.decimals(field, EPOCH)
            flags = (values >= 0).view(np.uint8)
            if values.min() == INVALID:
                order = options.date_order or self.format.date_order
                rows = np.flatnonzero(values == INVALID)
                values[rows], flags[rows] = times.parse_dates(
                    cells.take(rows), order, options.year, self.format.whole_milliseconds
                )
            if options.time_format or (self.format.spreadsheet_days and not self.cells.is_json):
                days = times.could_be_days(values) & (flags == times.READ)
                values[days] = times.from_days(cells.take(days), self.cells.decimal_mark)
                flags[days] |= times.NO_ZONE
        local = flags & (times.READ | times.NO_ZONE) == times.READ | times.NO_ZONE
        if local.any() and options.timezone is None:
            self.candidates.notes.append("times name no zone and were taken as UTC; --timezone sets another")
        elif local.any() and options.timezone:
            values[local], repeated = times.from_wall_clock(values[local], options.timezone)
            if field == "start":
                advice = f", a time that clocks in {options.timezone} skipped"
                self.reject(local & (values == -1), "bad_time", field, advice)
            if repeated:
                self.candidates.notes.append(
                    "clocks went back: times in the repeated hour were taken as its first pass"
                )
        return values, flags

    def services(self) -> None:
        candidates, cells = self.candidates, self.cells
        proto = cells.numbers("proto", named=_protocol_number)
        candidates.skip(proto == _NOT_IP, "not_ip")
        proto[proto == 65535] = ABSENT  # Zeek's "unknown"
        self.reject((proto == INVALID) | (proto > 255), "bad_number", "proto")
        candidates.proto = np.where((proto < 0) | (proto > 255), ABSENT, proto)
        for field in ("port", "src_port"):
            port = cells.numbers(field, named=_port_number)
            wrong = (port == INVALID) | (port > 65535)
            if wrong.any():
                self.reject(wrong & _HAS_PORTS[candidates.proto], "bad_number", field)
                # nfdump's type.code, where the protocol is ICMP.
                whole = parse_numbers(cells[field].take(wrong), 2, cells.decimal_mark) // 100
                port[wrong] = np.where((whole >= 0) & (whole < 256), whole, ABSENT)
            setattr(candidates, field, port)
        candidates.tcp_flags = cells.numbers("tcp_flags", named=_tcp_flags)
        candidates.icmp_type = cells.numbers("icmp_type")

    def sizes(self) -> None:
        candidates, cells = self.candidates, self.cells
        candidates.sampling = self.bounded("sampling", _MAX_SAMPLING)
        scaled = "sampling_rate" in cells or self.options.sampling_rate != 1
        if scaled:
            rate = self.bounded("sampling_rate", _MAX_SAMPLING)
            rate[rate < 1] = self.options.sampling_rate
            rate[candidates.sampling > 0] = 1
            candidates.sampling = np.where(rate > 1, rate, candidates.sampling)
        for unit in ("bytes", "packets", "payload"):
            sent = self.bounded(f"{unit}_sent", MAX_FLOW_BYTES)
            received = self.bounded(f"{unit}_received", MAX_FLOW_BYTES)
            if f"{unit}_total" in cells:
                total = self.bounded(f"{unit}_total", MAX_FLOW_BYTES)
                received = np.where((received < 0) & (sent >= 0) & (total >= sent), total - sent, received)
                # The packets of both directions together are not those that the host sent.
                divisible = unit == "bytes" or (received >= 0) | (candidates.bytes_received <= 0)
                sent = np.where((sent < 0) & (total >= 0) & divisible, total - np.maximum(received, 0), sent)
            if scaled:
                excess = np.maximum(sent, received) > MAX_FLOW_BYTES // rate
                self.reject(excess, "bad_number", f"{unit}_sent", ", which is too much at its sampling rate")
                sent, received = sent * rate, received * rate
            setattr(candidates, f"{unit}_sent", sent)
            setattr(candidates, f"{unit}_received", received)
        for field in (*_TEXTS, "site", "label", "label_detail"):
            if field in cells:
                too_long = cells[field].ends - cells[field].begins > MAX_TEXT_BYTES
                self.reject(too_long, "too_large", field, f", longer than {MAX_TEXT_BYTES} bytes")

    def finish(self) -> None:
        """Works out the outcomes, and clears what only records that are yet to be joined need."""
        candidates = self.candidates
        one_way = candidates.direction == SENDER
        # Some collectors print 0 for the direction that a one-way record does not count.
        candidates.bytes_received[one_way] = candidates.packets_received[one_way] = ABSENT
        if not candidates.outcome.all():
            fill_outcomes(
                candidates.outcome, candidates.proto, candidates.tcp_flags, candidates.reply_flags,
                candidates.bytes_received, candidates.packets_received,
            )  # fmt: skip
        whole = ~one_way & (candidates.extent < PART)
        candidates.tcp_flags = np.where(
            whole | (candidates.tcp_flags <= 0), ABSENT, candidates.tcp_flags & 63
        )
        candidates.icmp_type[~one_way] = ABSENT
        if candidates.mac is not None:
            candidates.mac[one_way] = 0

    def bounded(self, field: str, most: int, scale: int = COUNT) -> np.ndarray:
        values = self.cells.numbers(field, scale)
        if field in self.cells:
            self.reject((values == INVALID) | (values > most), "bad_number", field)
        return values

    def drop_false_ports(self) -> None:
        candidates = self.candidates
        portless = ~_HAS_PORTS[candidates.proto]
        candidates.port[portless] = candidates.src_port[portless] = ABSENT
        candidates.icmp_type[(candidates.icmp_type < 0) | (candidates.icmp_type > 255)] = ABSENT


def _protocol_number(name: str) -> int:
    if name in NOT_IP:
        return _NOT_IP
    # There are more protocols than names that we know. A flow of one is still a flow.
    is_name = re.fullmatch(r"(?!nan$|inf)[a-z][a-z0-9_/+. -]{0,31}(?<!\.)|3pc", name)
    return PROTOCOL_NUMBERS.get(name, ABSENT if is_name else INVALID)


def _port_number(name: str) -> int:
    return int(name, 16) if re.fullmatch("0x[0-9a-f]{1,8}", name) else SERVICE_PORTS.get(name, INVALID)


def _tcp_flags(text: str) -> int:
    """From hexadecimal, names such as ["SYN", "ACK"], or letters such as ...AP.SF."""
    if text.startswith("0x"):
        return _port_number(text)
    named = sum(1 << bit for bit, name in enumerate(_FLAG_NAMES) if name in text)
    return named or flags_of_letters(text)


def _attack(label: str) -> str | None:
    lowered = label.lower()
    if lowered.startswith("flow="):  # CTU-13, which also labels what others send to the bot
        return "botnet" if lowered.startswith(("flow=from-botnet", "flow=botnet")) else None
    return None if lowered in _BENIGN else label


def _to_frame(candidates: Candidates, kept: np.ndarray) -> pl.DataFrame:
    size = len(kept)
    whole = size == candidates.cells.size
    cells = candidates.cells if whole else candidates.cells.only(*_WORDED).take(kept)
    pick: Callable[[np.ndarray], np.ndarray] = (
        (lambda values: values) if whole else (lambda values: values[kept])
    )
    columns = {}
    for side in ("host", "peer"):
        bits = pick(getattr(candidates, side))
        columns[side] = spell_addresses(bits)
        for half, values in zip(("hi", "lo"), bits.T.copy(), strict=True):
            columns[f"{side}_{half}"] = pa.Array.from_buffers(pa.uint64(), size, [None, pa.py_buffer(values)])
        home = pick(getattr(candidates, f"{side}_is_home"))
        columns[f"{side}_is_home"] = pa.Array.from_buffers(
            pa.bool_(), size, [_bits(home >= 0), _bits(home > 0)]
        )
    for name, dtype in _NUMBERS.items():
        if (values := getattr(candidates, name)) is None:
            continue
        given = pick(values > 0 if name in _NULL_AT_ZERO else values >= 0)
        if given.any():
            buffers = [_bits(given), pa.py_buffer(pick(values).astype(dtype, copy=False))]
            columns[name] = pa.Array.from_buffers(_ARROW_TYPES[name], size, buffers)
    if (one_way := pick(candidates.direction == SENDER)).any():
        columns["one_way"] = pa.Array.from_buffers(pa.bool_(), size, [_bits(one_way)] * 2)
    columns |= {name: _lent(cells.names(name, _name)) for name in _NAMES if name in cells}
    for name in filter(cells.__contains__, _CODES):
        buffers = [_bits(cells.has(name)), pa.py_buffer(cells.words(name, _code).astype(np.uint32))]
        columns[name] = pa.Array.from_buffers(pa.uint32(), size, buffers)
    columns |= {name: cells.texts(name) for name in _TEXTS if name in cells}
    columns |= {name: texts if whole else texts.take(kept) for name, texts in candidates.texts.items()}
    if "site" in cells or candidates.options.site:
        columns["site"] = _lent(cells.names("site", lambda site: site or candidates.options.site))
    if "label" in cells:
        columns["label"] = _lent(_labels(cells))
    arrays = [
        columns[name] if name in columns else _nulls(kind, size.bit_length())[:size]
        for name, kind in _ARROW_TYPES.items()
    ]
    return pl.DataFrame(Exported(pa.RecordBatch.from_arrays(arrays, names=list(_ARROW_TYPES))))


_NUMBERS = {
    "start": np.int64, "proto": np.uint8, "port": np.uint16, "src_port": np.uint16,
    "bytes_sent": np.int64, "bytes_received": np.int64, "duration": np.int64, "packets_sent": np.int64,
    "packets_received": np.int64, "payload_sent": np.int64, "payload_received": np.int64, "outcome": np.uint8,
    "arrived": np.int64, "sampling": np.uint32, "extent": np.uint8, "tcp_flags": np.uint8,
    "icmp_type": np.uint8, "about": np.uint8, "mac": np.int64,
}  # fmt: skip
_NULL_AT_ZERO = ("outcome", "extent", "sampling", "about", "mac")


@cache
def _nulls(kind: pa.DataType, bits: int) -> pa.Array:
    """Shared by all batches, and of a type that polars takes without a copy."""
    views = {pa.large_string(): pa.string_view(), pa.large_binary(): pa.binary_view()}
    return pa.nulls(1 << bits, views.get(kind, kind))


def _name(text: str) -> str | None:
    # nfdump has 0.0.0.0 for an exporter that it does not know.
    return None if text.lower() in UNSET or text == "0.0.0.0" else text.strip()[:MAX_TEXT_BYTES]


def _code(word: str) -> int:
    return int(word) % 2**32 if word.isdecimal() and len(word) <= 10 else zlib.crc32(word.encode())


def _bits(values: np.ndarray) -> pa.Buffer:
    return pa.py_buffer(np.packbits(values, bitorder="little"))


def _lent(texts: pl.Series) -> pa.Array:
    return texts.to_arrow(compat_level=pl.CompatLevel.newest())


def _labels(cells: Cells) -> pl.Series:
    labels = cells.names("label", _attack)
    if "label_detail" not in cells:
        return labels
    details = cells.names("label_detail", _attack)
    return details.zip_with(labels.is_not_null() & details.is_not_null(), labels)
