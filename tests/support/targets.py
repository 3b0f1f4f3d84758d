"""Attacks by many sources. Times are seconds from the start of the calm network in `engine`."""

import numpy as np
import polars as pl

from detector.records.times import to_micros
from stream_features.flows import SECOND
from stream_features.formats import flow_batch
from tests.support.engine import LEARNED, START, Watch, merged

SERVER = "10.0.9.80"
BEGIN = 60 * (LEARNED + 1)
_ENDS = {"host": "peer", "peer": "host", "port": "src_port", "src_port": "port"}


def watched(*attacks, minutes=20):
    watch = Watch()
    watch.run(LEARNED + minutes, *attacks)
    return watch


def strangers(numbers):
    """Scattered over 32.0.0.0/6."""
    bits = (32 << 24) + np.asarray(numbers, np.int64) * 40_503_001 % (1 << 26)
    return pl.select(
        pl.concat_str([pl.Series((bits >> n) & 255) for n in (24, 16, 8, 0)], separator=".")
    ).to_series()


def records(seconds, host, peer=SERVER, port=443, src_port=None, proto=6, **columns):
    """By default unanswered SYNs."""
    starts = to_micros(START) + (np.asarray(seconds) * SECOND).astype(np.int64)
    src_port = 32768 + np.arange(len(starts)) * 7919 % 28_000 if src_port is None else src_port
    given = {"start": starts, "host": host, "peer": peer, "proto": proto, "port": port, "src_port": src_port}
    given |= {"bytes_sent": 60, "packets_sent": 1, "bytes_received": 0, "duration": 0} | columns
    return flow_batch(
        pl.DataFrame(given).with_columns(id=pl.format(f"{starts[0]}:{{}}", pl.int_range(pl.len())))
    )


def evenly(count, seconds, begin=BEGIN):
    return begin + np.sort(np.random.default_rng(count).uniform(0, seconds, count))


def spoofed(count=3000, seconds=3, begin=BEGIN, **columns):
    return records(evenly(count, seconds, begin), strangers(range(count)), **columns)


def requests(seconds, sources, **columns):
    hosts = strangers(np.random.default_rng(sources).integers(sources, size=len(seconds)))
    served = {"bytes_sent": 900, "packets_sent": 8, "bytes_received": 9000, "duration": SECOND // 2}
    return records(seconds, hosts, **(served | columns))


def logins(seconds, host, port=3389, **columns):
    tried = {"bytes_sent": 1500, "packets_sent": 10, "bytes_received": 2000, "duration": 2 * SECOND}
    return records(seconds, host, port=port, **(tried | columns))


def with_crowds(flows):
    """A flood as one-way records, and a spray that lasts for an hour."""
    spray = logins(evenly(900, 3600), strangers(np.arange(900) % 200), peer="10.0.9.89")
    return merged(flows, one_way(spoofed(2500, 40)), spray)


def one_way(flows):
    """A record for each direction that carried anything."""
    asked = flows.with_columns(one_way=True, bytes_received=None, packets_received=None, outcome=None)
    answers = flows.filter(pl.col("bytes_received") > 0).with_columns(
        **_ENDS,
        id=pl.col("id") + "r",
        start=pl.col("start") + 100,
        one_way=True,
        bytes_sent="bytes_received",
        packets_sent=1 + pl.col("bytes_received") // 1000,
        bytes_received=None,
        packets_received=None,
        outcome=None,
    )
    return pl.concat(map(flow_batch, (asked, answers))).sort("start", maintain_order=True)


def backwards(flows):
    """As Zeek logs replies that nobody asked for: the target as a client that sent nothing."""
    nothing = {"bytes_sent": 0, "packets_sent": 0}
    return flow_batch(
        flows.with_columns(**_ENDS, **nothing, bytes_received="bytes_sent", packets_received="packets_sent")
    )
