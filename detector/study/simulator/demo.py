"""A morning at the office with one whole intrusion, a flood, and three attacks that have no part in them."""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from ipaddress import IPv4Address

import polars as pl

from detector.study.simulator.attacks import Attack, own_servers, syn_flood
from detector.study.simulator.columns import microseconds
from detector.study.simulator.office import Duty, Office
from detector.study.simulator.stream import overlay, simulate

DEMO_HOURS = 3.0
# In many offices some harmless program polls a rare peer each minute, which three hours cannot tell from a
# controller. This one's are slower, and only show in the hunt list.
DEMO_SEED = 2
_MORNING = datetime(2026, 3, 5, 9, 30, tzinfo=UTC)  # a Thursday
_UNRELATED = {"sweep": 77, "brute_force": 135, "port_scan": 160}  # minutes in
_FLOOD = 2.5  # hours in


def demo_attacks(seed: int = DEMO_SEED, start: datetime = _MORNING) -> list[Attack]:
    """In the intrusion a PC calls home and enters six more. One of those fetches files and sends them out."""
    office = Office(seed)
    hosts = office.random("victims").choice(office.workstations, 10, replace=False).tolist()
    first, second, *entered = hosts[len(_UNRELATED) :]
    (controller,), (drop,) = own_servers(1, first), own_servers(2, second)
    files = str(IPv4Address(office.server(Duty.FILES)))

    def at(minute: int) -> datetime:
        return start + timedelta(minutes=minute)

    return [
        *(
            Attack(kind, host, at(minute))
            for (kind, minute), host in zip(_UNRELATED.items(), hosts, strict=False)
        ),
        Attack("beacon", first, at(65), peer=controller),
        Attack("lateral", first, at(95), pace=3, size=1.5, peers=(second, *entered)),
        Attack("beacon", second, at(100), peer=controller),
        Attack("pull", second, at(105), peer=files),
        Attack("split_upload", second, at(119), peer=drop),
    ]


def demo_traffic(
    seed: int = DEMO_SEED, start: datetime = _MORNING, hours: float = DEMO_HOURS
) -> Iterator[pl.DataFrame]:
    """Whatever `start` is, the office's own clock then shows half past nine on a working day."""
    shift = microseconds(start) - microseconds(_MORNING)
    website = str(IPv4Address(Office(seed).server(Duty.WEBSITE)))
    flood = [syn_flood(website, _MORNING + timedelta(hours=_FLOOD), seed)] * (hours > _FLOOD)
    for flows in overlay(simulate(seed, start=_MORNING, hours=hours, attacks=demo_attacks(seed)), flood):
        yield flows.with_columns(pl.col("start") + shift)
