"""A morning at the office with five attacks."""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta

import polars as pl

from detector.study.simulator.attacks import Attack
from detector.study.simulator.columns import microseconds
from detector.study.simulator.office import Office
from detector.study.simulator.stream import simulate

DEMO_HOURS = 3.0
_MORNING = datetime(2026, 3, 5, 9, 30, tzinfo=UTC)  # a Thursday
_SCRIPT = {"sweep": 75, "dns_tunnel": 90, "upload": 110, "brute_force": 135, "port_scan": 160}  # minutes in


def demo_attacks(seed: int = 0, start: datetime = _MORNING) -> list[Attack]:
    office = Office(seed)
    victims = office.random("victims").choice(office.workstations, len(_SCRIPT), replace=False).tolist()
    peers = {"dns_tunnel": office.resolver}
    return [
        Attack(kind, host, start + timedelta(minutes=minute), peer=peers.get(kind))
        for (kind, minute), host in zip(_SCRIPT.items(), victims, strict=True)
    ]


def demo_traffic(
    seed: int = 0, start: datetime = _MORNING, hours: float = DEMO_HOURS
) -> Iterator[pl.DataFrame]:
    """Whatever `start` is, the office's own clock then shows half past nine on a working day."""
    shift = microseconds(start) - microseconds(_MORNING)
    for flows in simulate(seed, start=_MORNING, hours=hours, attacks=demo_attacks(seed)):
        yield flows.with_columns(pl.col("start") + shift)
