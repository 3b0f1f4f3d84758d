"""A simulated office for a demonstration: a few hours of history that end now, then live traffic."""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from itertools import cycle

import numpy as np
import polars as pl

from detector.study.simulator import Attack, Office, demo_traffic, overlay
from detector.study.simulator.demo import DEMO_HOURS, DEMO_SEED
from stream_features.flows import SECOND

_LIVE_KINDS = ("sweep", "brute_force", "port_scan")
_FIRST_ATTACK, _BETWEEN_ATTACKS = timedelta(minutes=1), timedelta(minutes=15)


def office(history: bool, seed: int = DEMO_SEED) -> Iterator[tuple[pl.DataFrame, np.ndarray]]:
    """Flows, and the wall-clock second at which each is due."""
    now = datetime.now(UTC)
    attackers = zip(cycle(_LIVE_KINDS), cycle(Office(seed).workstations[::3]))
    next_attack = now + _FIRST_ATTACK
    for flows in demo_traffic(seed, now - timedelta(hours=DEMO_HOURS), hours=24 * 365):
        end, attacks = flows["start"][-1], []
        while next_attack.timestamp() * SECOND < end:
            attacks.append(Attack(*next(attackers), next_attack).flows(seed).filter(pl.col("start") <= end))
            next_attack += _BETWEEN_ATTACKS
        flows = pl.concat(overlay([flows], attacks))
        if not history:
            flows = flows.filter(pl.col("start") >= now.timestamp() * SECOND)
        yield flows, flows["start"].to_numpy() / SECOND
