"""Whether an outside peer is new to a shard's hosts."""

from collections.abc import Callable

import numpy as np

from detector.signals.links.routine import network_key
from detector.signals.links.tables import MINUTE
from stream_features.flows import SECOND
from stream_features.networks import network_bits

_NEW = 30 * MINUTE


def is_new(use_of: Callable[[np.ndarray], np.ndarray], peer: str, clock: int) -> bool:
    """No host used its network until just now."""
    with np.errstate(over="ignore"):  # outside a kernel, NumPy would warn of the hash's arithmetic
        key = network_key(*map(np.uint64, network_bits(peer)[:2]))
    return bool((use_of(np.array([key], np.uint64))["born"] > clock // SECOND - _NEW).all())
