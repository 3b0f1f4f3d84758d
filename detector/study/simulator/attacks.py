"""Labelled attacks, for the simulated office or any real host."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from ipaddress import IPv4Address
from typing import Self
from zlib import crc32

import numpy as np
import polars as pl
from numpy.random import Generator

from detector.study.simulator.batch import to_batch, twin_bits
from detector.study.simulator.columns import TCP, draft, microseconds, popular
from detector.study.simulator.office import RARE_NETWORKS, Crowd, outside, rare_address
from detector.study.simulator.shapes import SHAPES, Shape, kind_named
from stream_features.addresses import spell_addresses
from stream_features.formats import flow_batch
from stream_features.networks import network_bits

_ATTACKERS_SERVERS = int(IPv4Address("203.0.113.1"))
_SPOOFED = int(IPv4Address("100.64.0.0"))  # a /10 that is nobody's on the Internet


@dataclass(frozen=True)
class Attack:
    """One attack by one host.

    >>> flows = Attack("sweep", "10.0.16.10", datetime(2026, 3, 3, 11)).flows(seed=0)
    >>> flows["peer"].n_unique(), flows["port"].unique().item(), flows["label"][0]
    (1000, 445, 'sweep')
    """

    kind: str
    host: str
    start: datetime
    pace: float = 1.0
    """Times the usual rate."""
    size: float = 1.0
    """Times the usual number of flows; for uploads, pulls, beacons and sessions, of bytes."""
    service: tuple[int, int] | None = None
    """Protocol number and port, in place of the usual ones."""
    peer: str | None = None
    """For an attack on one peer, in place of a made-up one."""
    site: str | None = None
    peers: tuple[str, ...] = ()
    """For an attack on several, which it takes in turn."""
    jitter: float | None = None
    """Each gap varies by up to this share, and each flow's bytes by about as much."""
    recording: pl.DataFrame | None = field(default=None, compare=False, repr=False)
    """Real flows, which the host then repeats in place of made-up ones."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "kind", kind_named(self.kind))

    @classmethod
    def varied(cls, kind: str, host: str, start: datetime, rng: Generator) -> Self:
        """With a rate, size and jitter from the kind's ranges, on any of the kind's services."""
        kind = kind_named(kind)
        services, variety = SHAPES[kind].services, SHAPES[kind].variety
        pace, size = (float(2 ** rng.uniform(*np.log2(ends))) for ends in (variety.pace, variety.size))
        service = services[rng.integers(len(services))]
        jitter = variety.most_jitter and rng.uniform(0, variety.most_jitter)
        return cls(kind, host, start, pace, size, service, jitter=jitter)

    def flows(self, seed: int) -> pl.DataFrame:
        """A flow batch in order of start, whose first flow is at `start`."""
        begin = microseconds(self.start)
        name = f"{self.kind}:{self.host}:{begin}"
        if self.recording is None:
            flows = self._made_up(np.random.default_rng([seed, crc32(name.encode())]))
        else:
            flows = self.recording.sort("start", maintain_order=True).drop("uid", "flow_id", "community_id")
            if self.peers:
                place = (flows["peer"].rank("dense") - 1) % len(self.peers)
                flows = flows.with_columns(peer=pl.Series(self.peers).gather(place))
        return flow_batch(
            flows.with_columns(
                id=pl.format(name + ":{}", pl.int_range(pl.len())),
                start=pl.col("start") - pl.col("start").min() + begin,
                host=pl.lit(self.host),
                site=pl.lit(self.site, pl.String),
                label=pl.lit(self.kind),
            )
        )

    def _made_up(self, rng: Generator) -> pl.DataFrame:
        shape = SHAPES[self.kind]
        if self.jitter is not None:
            shape = shape._replace(jitter=self.jitter, spread=self.jitter)
        more_flows, more_bytes = {
            "bytes": (self.size, 1),
            "flows": (1, self.size),
            "length": (self.pace, self.size),
            "total": (self.pace, self.size / self.pace),
        }[shape.keeps]
        count = max(1, round(shape.flows * more_flows))
        gaps = rng.uniform(1 - shape.jitter, 1 + shape.jitter, count)
        slowness = 1 / np.linspace(1, shape.growth, count)  # a rate that grows by a fixed factor an hour
        time = (gaps * slowness).cumsum() / slowness.mean() * shape.gap / self.pace
        proto, port = self.service or shape.services[0]
        ports = port or rng.permutation(count) % 65535 + 1
        sizes = shape.sent * more_bytes, shape.received * more_bytes, shape.duration
        flows = draft(rng, time, 0, 0, (proto, ports), *sizes, spread=shape.spread)
        host = np.tile(_bits(self.host), (count, 1))
        return to_batch(rng, flows, host, self._peers(rng, shape, count), self.kind, 0)

    def _peers(self, rng: Generator, shape: Shape, count: int) -> np.ndarray:
        given = (self.peer,) if self.peer else self.peers
        if not given and shape.peers == "own server":
            given = own_servers(int(rng.integers(RARE_NETWORKS)), self.host)
        if given:
            return np.resize([_bits(peer) for peer in given], (count, 2))
        if shape.peers not in ("outsider", "mail servers"):
            # The other addresses that differ from the host's in the last 16 bits, the nearest first.
            span = min(max(count, 254), 65535)
            several = shape.peers in ("neighbours", "workstations")
            flips = rng.permutation(span)[np.arange(count) % span * several] + 1
            return _bits(self.host) ^ np.column_stack([np.zeros(count), flips]).astype(np.uint64)
        if shape.peers == "outsider":
            address = np.full(count, _ATTACKERS_SERVERS + rng.integers(254))
        else:
            address = outside(Crowd.MAIL_SERVERS, popular(rng, 8000, count))
        return twin_bits(address, np.full(count, ":" in self.host))


def worm(hosts: Sequence[str], start: datetime, spreading: timedelta = timedelta(hours=1)) -> list[Attack]:
    """Takes the hosts in turn, ever faster. Each then sweeps for six hours."""
    delays = np.log1p(np.arange(len(hosts))) / np.log(max(len(hosts), 2))
    return [
        Attack("worm", host, start + spreading * delay) for host, delay in zip(hosts, delays, strict=True)
    ]


def syn_flood(
    target: str, start: datetime, seed: int, rate: float = 500, seconds: float = 30
) -> pl.DataFrame:
    """Unanswered flows to the target's tcp/443, from spoofed addresses, in order of start."""
    rng, count = np.random.default_rng(seed), round(rate * seconds)
    flows = draft(rng, np.sort(rng.uniform(0, seconds, count)), 0, 0, (TCP, 443), 60, 0, 0)
    sources = twin_bits(_SPOOFED + rng.integers(1 << 22, size=count), np.full(count, ":" in target))
    batch = to_batch(
        rng, flows, sources, np.tile(_bits(target), (count, 1)), "syn_flood", microseconds(start)
    )
    return batch.with_columns(label=pl.lit("syn_flood"))


def own_servers(network: int, host: str, count: int = 1) -> tuple[str, ...]:
    """Outside addresses, of the host's family, in a network that no harmless flow goes to.

    >>> own_servers(5, "10.0.16.10", 2)
    ('198.19.133.10', '198.19.133.11')
    """
    addresses = rare_address(RARE_NETWORKS + network % RARE_NETWORKS, np.arange(count))
    return tuple(pl.Series(spell_addresses(twin_bits(addresses, np.full(count, ":" in host)))))


def _bits(address: str) -> np.ndarray:
    return np.array(network_bits(address)[:2], np.uint64)
