"""Digests of flows. State folders hold them, and polars' own hashes change between its releases."""

import numpy as np
import polars as pl

from stream_features.flows import filled
from stream_features.sites import site_codes

_NUMBERS = ("start", "host_hi", "host_lo", "peer_hi", "peer_lo", "proto", "port", "src_port", "bytes_sent")
_PARTICULARS = ("duration", "bytes_received", "extent", "vantage")
DIGESTED = (*_NUMBERS, *_PARTICULARS, "site", "sensor")
REMEMBERED = 1 << 18  # of an input's last records, to know them in the next
_ODD = np.uint64(0x9E3779B97F4A7C15)


def flow_digests(flows: pl.DataFrame, seeds: np.ndarray) -> np.ndarray:
    mixed = seeds.astype(np.uint64) * _ODD
    for column in (*(flows[name].fill_null(0).to_numpy() for name in _NUMBERS), site_codes(flows["site"])):
        mixed ^= np.asarray(column).astype(np.uint64, copy=False)
        mixed *= _ODD
        mixed ^= mixed >> np.uint64(32)
    return mixed


def record_digests(flows: pl.DataFrame) -> np.ndarray:
    """The same only for one sensor's same record."""
    seeds = np.zeros(flows.height, np.int64) + site_codes(flows["sensor"])
    for name in _PARTICULARS:
        seeds = seeds * 1_000_003 + filled(flows[name], -1)
    return flow_digests(flows, seeds)


def repeats(flows: pl.DataFrame, suspects: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Which suspects have a known `record_digests`. Without source ports, two flows may look the same."""
    if not suspects.any():
        return suspects
    found = suspects & (filled(flows["src_port"], 0) > 0) & flows["about"].is_null().to_numpy()
    digests = pl.Series(record_digests(flows[list(DIGESTED)].filter(found)))
    found[found] = digests.is_in(pl.Series(known).implode()).to_numpy()
    return found
