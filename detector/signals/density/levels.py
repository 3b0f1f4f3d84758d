"""Levels: the five features on scales where a step of 1 is about equally telling.

rate          ln(flows in the window)
entropy       bits / 2
gap_variance  regularity: −ln(the gaps' coefficient of variation), in 0..3, and 0 under 10 flows
endpoints     ln(peers)
z             ln(1 + bytes sent) / 1.5, which is z before a host's own traffic shifts and stretches it
"""

import math
from typing import Any

import numpy as np

from stream_features.kernels import inline, kernel

FLOWS, ENTROPY, REGULARITY, PEERS, BYTES = range(5)
UNITS = ("flows", "bits", "regularity", "peers", "bytes")

# Backups and file shares move far more than anything should send out, so bytes that leave weigh more.
_OUTBOUND = math.log(1000)

BITS = 2.0
_LOG_BYTES = 1.5
MOST_REGULAR = 3.0
_FEWEST_REGULAR = 9.5


@inline
def levels_of(features: Any, flow: Any) -> tuple[float, float, float, float, float]:
    regularity = 0.0
    if features.flows > _FEWEST_REGULAR and features.gap_variance < features.mean_gap**2:
        regularity = min(-0.5 * _log(features.gap_variance / features.mean_gap**2), MOST_REGULAR)
    log_bytes = flow.log_carried + (0.0 if flow.peer_home or flow.log_carried < 0 else _OUTBOUND)
    return (
        _log(max(features.flows, 1)),
        features.entropy / BITS,
        regularity,
        _log(max(features.endpoints, 1)),
        max(log_bytes, 0.0) / _LOG_BYTES,
    )


@kernel
def fill_levels(features: np.ndarray, flows: np.ndarray, levels: np.ndarray) -> None:
    """Fills levels[n, views, 5]."""
    for row in range(len(flows)):
        for view in range(features.shape[1]):
            own = levels_of(features[row, view], flows[row])
            for axis in range(5):
                levels[row, view, axis] = own[axis]


@inline
def _log(value: float) -> Any:
    return np.float64(np.log(np.float32(value)))


def from_plain(flows: float, bits: float, regularity: float, peers: float, sent: float) -> np.ndarray:
    """`sent` is to an outside peer."""
    size = (math.log1p(sent) + _OUTBOUND) / _LOG_BYTES
    levels = (math.log(flows), bits / BITS, regularity, math.log(peers), size)
    return np.array(levels, np.float32)


def to_plain(levels: np.ndarray, inside: bool = False) -> list[float]:
    """In UNITS. `inside` gives the bytes for a home peer."""
    flows, entropy, regularity, peers, sent = levels.tolist()
    sent = max(math.expm1(sent * _LOG_BYTES - (0 if inside else _OUTBOUND)), 0)
    return [
        round(math.exp(flows), 0),
        round(entropy * BITS, 2),
        round(regularity, 2),
        round(math.exp(peers), 0),
        round(float(f"{sent:.4g}"), 0),
    ]
