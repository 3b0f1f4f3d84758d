"""From flags to evidence. A flag is not an alarm: many flagged flows, or a few extreme ones, are.

Each 10 s of a host's flagged flows is worth d·(√n + EXTREME·d²), where d is the worst distance past ε and
n the number of flows. The sum has a half-life of 10 minutes, and is scaled so that 1 opens an incident.
"""

from typing import Any

import numpy as np

from stream_features.flows import SECOND
from stream_features.kernels import inline, kernel, record

HALF_LIFE = 600 * SECOND
_BUCKET = 10 * SECOND
_EXTREME = 2.0
_THRESHOLD = 60.0
_FARTHEST = 8.0  # beyond this, further is no more telling

SUM_FIELDS = {"evidence": "f8", "bucket": "i8", "worst": "f4", "in_bucket": "i4"}


@inline
def add_flag(total: Any, time: int, distance: float) -> float:
    """Adds a flagged flow to a record that has SUM_FIELDS, and returns what it was worth."""
    bucket = time // _BUCKET
    if bucket != total.bucket:
        total.evidence *= 0.5 ** (max(bucket - total.bucket, 0) * _BUCKET / HALF_LIFE)
        total.bucket, total.worst, total.in_bucket = bucket, 0, 0
    before = _worth(total.worst, total.in_bucket)
    total.worst = max(total.worst, min(distance, _FARTHEST))
    total.in_bucket += 1
    gain = _worth(total.worst, total.in_bucket) - before
    total.evidence += gain
    return gain


@inline
def _worth(distance: float, flows: int) -> float:
    return distance * (flows**0.5 + _EXTREME * distance**2) / _THRESHOLD


def group(host: np.ndarray, start: np.ndarray, distance: np.ndarray) -> np.ndarray:
    """float32[n]: the host's evidence after each flagged flow (distance > 0), and 0 for the others.

    This lets another detector's scores be grouped as the engine groups its own.
    """
    flagged = np.flatnonzero(distance > 0)
    hosts, members = np.unique(host[flagged], return_inverse=True)
    totals = np.zeros(len(hosts), record(latest="i8", **SUM_FIELDS))
    after = np.zeros(len(flagged), np.float32)
    _group(totals, members, start[flagged].astype(np.int64), distance[flagged].astype(np.float32), after)
    evidence = np.zeros(len(host), np.float32)
    evidence[flagged] = after
    return evidence


@kernel
def _group(
    totals: np.ndarray, members: np.ndarray, start: np.ndarray, distance: np.ndarray, out: np.ndarray
) -> None:
    for row in range(len(members)):
        total = totals[members[row]]
        total.latest = max(total.latest, start[row])
        add_flag(total, total.latest, distance[row])
        out[row] = total.evidence
