"""Drafts into flow batches."""

import numpy as np
import polars as pl
from numpy.random import Generator

from detector.study.simulator.columns import ICMP, FlowColumns
from stream_features.addresses import spell_addresses
from stream_features.flows import SECOND
from stream_features.formats import flow_batch
from stream_features.networks import IPV4_MAPPED

_HOME_V6, _OUTSIDE_V6 = np.uint64(0xFD00_0010 << 32), np.uint64(0x2001_0DB8 << 32)


def twin_bits(address: np.ndarray, ipv6: np.ndarray) -> np.ndarray:
    """uint64[n, 2] of each IPv4 address, or of its twin in fd00:10::/48 or 2001:db8::/32."""
    network = (address >> 8 & 0xFFFF).astype(np.uint64) << np.uint64(16)  # each outside /24 becomes a /48
    prefix = np.where(address >> 24 == 10, _HOME_V6, _OUTSIDE_V6 | network)
    low = np.where(ipv6, address, address | IPV4_MAPPED).astype(np.uint64)
    return np.column_stack([prefix * ipv6, low])


def to_batch(
    rng: Generator, flows: FlowColumns, hosts: np.ndarray, peers: np.ndarray, name: str, shift: int
) -> pl.DataFrame:
    """`hosts` and `peers` are the addresses' bits, and `shift` is added to the starts, in microseconds."""
    frame = pl.DataFrame(
        {
            "start": (flows.start * SECOND).astype(np.int64) + shift,
            "host": pl.Series(spell_addresses(hosts)),
            "peer": pl.Series(spell_addresses(peers)),
            "proto": flows.proto,
            "port": flows.port,
            "src_port": rng.integers(49152, 65536, len(hosts)),
            "bytes_sent": flows.sent.round(),
            "bytes_received": flows.received.round(),
            "duration": (flows.duration * SECOND).round(),
        }
    )
    ports = pl.when(pl.col("proto") != ICMP).then(pl.col("port", "src_port"))
    return flow_batch(frame.with_columns(ports, id=pl.format(name + ":{}", pl.int_range(pl.len()))))
