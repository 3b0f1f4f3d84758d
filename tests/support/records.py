"""Flows as the records that exporters make of them, and those records as flows again."""

from itertools import pairwise

import numpy as np
import polars as pl

from stream_features.flows import SECOND
from stream_features.formats import flow_batch
from stream_features.formats.protocols import ACK, FIN, PSH, RST, SYN, TCP
from stream_features.pairing import Pairing
from stream_features.sensors import Sensors

c = pl.col
ORIGIN = 1_772_442_000 * SECOND


def one_way(flows, active_timeout=60, reply_after=2000):
    """A record for each direction and active timeout, in the order of export. Replies start later."""
    timeout = active_timeout * SECOND
    answered, lasted = c("bytes_received") > 0, c("duration").fill_null(0)
    refused = c("bytes_received").is_between(1, 60) & (c("bytes_sent") <= 180)
    flows = flows.with_row_index("flow").with_columns(
        talks=answered & ~refused,
        parts=pl.when(answered).then(lasted // timeout + 1).otherwise(1),
        lasted=lasted,
    )
    ends = dict(host="peer", peer="host", port="src_port", src_port="port", bytes_sent="bytes_received")
    replies = flows.filter(answered).with_columns(**ends, start=c("start") + reply_after, reply=True)
    records = pl.concat([flows.with_columns(reply=False), replies])
    records = records.with_columns(part=pl.int_ranges("parts")).explode("part")
    first, last = c("part") == 0, c("part") == c("parts") - 1
    session = ACK + PSH + SYN * first + FIN * last
    flags = pl.when("talks").then(session).when("reply").then(RST + ACK).otherwise(SYN)
    records = records.with_columns(
        start=c("start") + c("part") * timeout,
        duration=pl.when(last).then(c("lasted") - c("part") * timeout).otherwise(timeout - 1000),
        bytes_sent=c("bytes_sent") // c("parts") + c("bytes_sent") % c("parts") * first,
        tcp_flags=pl.when(c("proto") == TCP).then(flags),
        one_way=True,
    )
    kept = "start", "duration", "host", "peer", "proto", "port", "src_port", "bytes_sent", "tcp_flags"
    return flow_batch(in_order_of_export(records).select(*kept, "one_way", "label", "site"))


def in_intervals(flows, seconds, packets=True):
    """As VPC logs without TCP flags: a record for each direction and interval, stamped with its bounds.

    A flow with less than a packet for each of its intervals is written whole in the first.
    """
    length = seconds * SECOND
    spanned = c("duration").fill_null(0) // length + 1
    is_busy = (c("bytes_received") > 0) & (c("bytes_sent") + c("bytes_received") >= 300 * spanned)
    parts = flows.with_columns(parts=pl.when(is_busy).then(spanned).otherwise(1))
    parts = parts.with_columns(part=pl.int_ranges("parts")).explode("part")
    sizes = c("bytes_sent", "bytes_received")
    parts = parts.with_columns(
        sizes * (c("part") + 1) // c("parts") - sizes * c("part") // c("parts"),
        start=c("start") + c("part") * length,
        duration=0,
    )
    records = one_way(parts.drop("part", "parts"), reply_after=0).with_columns(
        start=c("start") // length * length,
        duration=pl.lit(length, pl.Int64),
        tcp_flags=pl.lit(None, pl.UInt8),
        packets_sent=pl.when(packets).then(1 + c("bytes_sent") // 300),
    )
    return records.sample(fraction=1, shuffle=True, seed=1).sort("start", maintain_order=True)


def in_order_of_export(records):
    return records.sort(c("start") + c("duration").fill_null(0), maintain_order=True)


def seen_twice(records, later=4000):
    """As two exporters see them, of which the second's clock is `later` µs ahead."""
    first, second = (records.with_columns(sensor=pl.lit(name)) for name in ("192.0.2.1", "192.0.2.2"))
    both = pl.concat([first, second.with_columns(c("start") + later)])
    return flow_batch(in_order_of_export(both).drop("id"))


def paired(records, cuts=(), budget=1 << 24, pairing=None, flush=True):
    """Every row that pairing gives, with `interim`, `continued`, `clock` and `shift`, and what it skipped."""
    sensors, pairing = Sensors(), pairing or Pairing(budget)
    bounds = [0, *sorted(cuts), records.height]
    batches = (records[first:end] for first, end in pairwise(bounds))
    results = [pairing.pair(batch, sensors.stamp(batch)) for batch in batches]
    results += [pairing.flush()] if flush else []
    return pl.concat(map(with_marks, results)), pairing.take_skipped()


def share_found(flows, found):
    """Of the flows, those among `found` with the same ends and bytes. Extra ones count against it."""
    same = "host", "peer", "proto", "src_port", "port", "bytes_sent", "bytes_received"
    both = flows.group_by(same).len().join(found.group_by(same).len(), same, nulls_equal=True)
    return both.select(pl.min_horizontal("len", "len_right").sum()).item() / max(flows.height, found.height)


def with_marks(result):
    nothing = np.zeros(result.flows.height, bool)
    marks = {name: nothing if result.rows is None else result.rows[name] for name in ("interim", "continued")}
    marks |= {name: result.stamps[name] for name in ("clock", "shift")}
    shown = "id", "start", "duration", "host", "peer", "proto", "src_port", "port", "bytes_sent"
    flows = result.flows.select(*shown, "bytes_received", "outcome", "sensor", "uid")
    return flows.with_columns(pl.Series(name, values.copy()) for name, values in marks.items())
