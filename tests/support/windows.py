"""Flows as kernel records, and the slow, obvious features that the kernels must equal."""

import math
import statistics
from collections import Counter, defaultdict
from itertools import pairwise

import numpy as np
import polars as pl

from stream_features.features import FEATURES, NAMES, SIGMA_FLOOR, Windows
from stream_features.flows import SCHEMA, SECOND
from stream_features.packing import FLOW
from stream_features.sensors import Sensors
from stream_features.services import INSIDE

ORIGIN = 1_772_528_400 * SECOND  # in 2026
LENGTHS = (60, 600)


def scrambled(numbers):
    return (np.asarray(numbers, np.uint64).reshape(-1) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)


def records(seconds, host=0, peer=0, service=0, log_bytes=5.0):
    flows = np.zeros(len(seconds), FLOW)
    flows["start"] = ORIGIN + np.round(np.asarray(seconds, float) * SECOND).astype(np.int64)
    flows["host"], flows["peer"] = scrambled(host), scrambled(peer)
    flows["service"], flows["log_bytes"] = service, log_bytes
    return flows


def joined(*parts):
    return np.frombuffer(bytearray().join(part.tobytes() for part in parts), FLOW)


def in_order(*parts):
    flows = joined(*parts)
    return flows[np.argsort(flows["start"], kind="stable")]


def timed(starts, **more):
    """A batch of records that says little but when they started."""
    columns = {name: pl.repeat(None, len(starts), dtype=kind, eager=True) for name, kind in SCHEMA.items()}
    return pl.DataFrame(columns | dict(start=starts) | more)


def stamped(flows, sensors=None):
    flows = flows.copy()
    stamps = (sensors or Sensors()).stamp(timed(flows["start"].copy()))
    flows["clock"], flows["now"] = stamps["clock"], stamps["now"]
    return flows


def features_of(flows, windows=None, cuts=()):
    """[flows, views], of flows that are stamped."""
    windows = windows or Windows(LENGTHS, 8 << 20)
    features = np.zeros((len(flows), len(windows.store.lengths)), FEATURES)
    for rows in np.split(np.arange(len(flows)), sorted(cuts)):
        windows.update(flows, rows, features)
    return features


def five(features):
    return np.stack([features[name] for name in NAMES], axis=-1)


def oracle(flows, lengths=LENGTHS, first=0):
    """[flows from `first` on, views, 5], each from all its host's flows so far."""
    history, answers = defaultdict(list), []
    columns = (flows[name].tolist() for name in ("host", "start", "peer", "service", "log_bytes"))
    for number, (host, *flow) in enumerate(zip(*columns, strict=True)):
        history[host].append(flow)
        if number >= first:
            answers.append([_features(history[host], view, length) for view, length in enumerate(lengths)])
    return np.array(answers)


def _features(history, view, length):
    _, _, own_service, own_size = history[-1]
    end = max(start for start, *_ in history)
    inside = [
        (start, peer, service)
        for start, peer, service, _ in history
        if start > end - length * SECOND and (view == 0 or service == own_service)
    ]
    categories = Counter(peer if view else service & ~INSIDE for _, peer, service in inside)
    gaps = [(later - earlier) / SECOND for earlier, later in pairwise(sorted(flow[0] for flow in inside))]
    sizes = [size for *_, size in history[:-1] if size >= 0]
    known = sizes and own_size >= 0
    return (
        len(inside) / length,
        -sum(count / len(inside) * math.log2(count / len(inside)) for count in categories.values()),
        np.var(gaps, ddof=1) if len(gaps) > 1 else 0,
        len({peer for _, peer, _ in inside}),
        (own_size - statistics.fmean(sizes)) / max(np.std(sizes), SIGMA_FLOOR) if known else 0,
    )


def assert_close(features, expected):
    np.testing.assert_allclose(five(features), expected, rtol=1e-5, atol=2e-6)
