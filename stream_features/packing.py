"""A flow batch as fixed-size records, for kernels."""

import math
import zlib
from collections.abc import Sequence

import numpy as np
import polars as pl

from stream_features.kernels import inline, kernel, mix, record
from stream_features.networks import PRIVATE, network_bits
from stream_features.services import INSIDE, service_code

FLOW = record(
    start="i8",
    clock="i8",
    now="i8",
    host="u8",  # a hash of the site and the address
    peer="u8",  # a hash of the address
    host_hi="u8",
    host_lo="u8",
    peer_hi="u8",
    peer_lo="u8",
    log_bytes="f4",  # log(1 + bytes sent); negative where the sensor does not say
    service="u4",
    home="?",
    peer_home="?",
    unanswered="?",
)

_BARE_PACKETS = 120  # bytes: two packets with no payload


def site_code(site: str | None) -> int:
    return zlib.crc32(site.encode()) if site else 0


class Packer:
    """Home is the networks given, else the sensor's own marks, else the private ranges."""

    def __init__(self, home: Sequence[str]) -> None:
        self._home = np.array([network_bits(text) for text in home or PRIVATE], np.uint64)
        self._trust_marks = not home

    def pack(self, flows: pl.DataFrame, clocks: np.ndarray, nows: np.ndarray) -> np.ndarray:
        packed = np.zeros(flows.height, FLOW)
        packed["clock"], packed["now"] = clocks, nows
        for name in ("start", "host_hi", "host_lo", "peer_hi", "peer_lo"):
            packed[name] = flows[name].to_numpy()
        marks = ("host_is_home", "peer_is_home")
        optional = np.full((7, flows.height), -1, np.int64)
        for row, name in zip(
            optional, ("proto", "port", "bytes_sent", "bytes_received", *marks), strict=False
        ):
            column = flows[name]
            if column.null_count() < flows.height and (self._trust_marks or name not in marks):
                row[:] = (column.cast(pl.Int64).fill_null(-1) if column.null_count() else column).to_numpy()
        optional[-1] = _site_codes(flows["site"])
        _complete(packed, optional, self._home)
        return packed


def _site_codes(sites: pl.Series) -> np.ndarray | int:
    if sites.null_count() == len(sites):
        return 0
    codes = {site: site_code(site) for site in sites.drop_nulls().unique()}
    return sites.replace_strict(codes, default=0, return_dtype=pl.Int64).to_numpy()


@kernel
def host_key(hi: np.uint64, lo: np.uint64, site: int) -> np.uint64:
    return mix(mix(hi, lo), site)


def key_of_host(address: str, site: str | None) -> int:
    hi, lo, _, _ = map(np.uint64, network_bits(address))
    return int(host_key(hi, lo, site_code(site)))


@inline
def contains(network: np.ndarray, hi: int, lo: int) -> bool:
    """`network` is what `network_bits` gives."""
    return (hi & network[2]) == network[0] and (lo & network[3]) == network[1]


@inline
def _is_home(home: np.ndarray, mark: int, hi: int, lo: int) -> bool:
    if mark >= 0:
        return mark > 0
    for index in range(len(home)):  # noqa: SIM110 (Numba has no generators)
        if contains(home[index], hi, lo):
            return True
    return False


@kernel
def _complete(packed: np.ndarray, optional: np.ndarray, home: np.ndarray) -> None:
    for row in range(len(packed)):
        flow = packed[row]
        proto, port, sent, received = optional[0, row], optional[1, row], optional[2, row], optional[3, row]
        flow.host = host_key(flow.host_hi, flow.host_lo, optional[6, row])
        flow.peer = mix(flow.peer_hi, flow.peer_lo)
        flow.log_bytes = math.log(1.0 + sent) if sent >= 0 else -1.0
        flow.home = _is_home(home, optional[4, row], flow.host_hi, flow.host_lo)
        flow.peer_home = _is_home(home, optional[5, row], flow.peer_hi, flow.peer_lo)
        flow.service = service_code(proto, port) | INSIDE * flow.peer_home
        flow.unanswered = received == 0 or (received < 0 and 0 <= sent <= _BARE_PACKETS)
