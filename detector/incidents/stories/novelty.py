"""How well one shard's hosts know an outside peer's network. A popular one is known in every shard."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from detector.signals.links.routine import network_key
from detector.signals.links.tables import MINUTE
from stream_features.flows import SECOND
from stream_features.networks import network_bits

_NEW = 30 * MINUTE
_FEW = 2  # hosts


class Familiarity(NamedTuple):
    is_new: bool  # none used it until just now
    is_rare: bool


def familiarity(use_of: Callable[[np.ndarray], np.ndarray], peer: str, clock: int) -> Familiarity:
    with np.errstate(over="ignore"):  # outside a kernel, NumPy would warn of the hash's arithmetic
        key = network_key(*map(np.uint64, network_bits(peer)[:2]))
    use = use_of(np.array([key], np.uint64))
    return Familiarity(bool((use["born"] > clock // SECOND - _NEW).all()), bool((use["users"] <= _FEW).all()))
