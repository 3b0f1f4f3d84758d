"""Labelled attacks, for the simulated office or any real host."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from ipaddress import IPv4Address
from typing import Literal, NamedTuple, Self
from zlib import crc32

import numpy as np
import polars as pl
from numpy.random import Generator

from detector.study.simulator.batch import to_batch, twin_bits
from detector.study.simulator.columns import (
    DAY,
    GB,
    HOUR,
    KB,
    MB,
    MINUTE,
    TCP,
    UDP,
    draft,
    microseconds,
    popular,
)
from detector.study.simulator.office import Crowd, outside
from stream_features.errors import UserError
from stream_features.formats import flow_batch
from stream_features.networks import network_bits


class Shape(NamedTuple):
    flows: int
    gap: float  # mean seconds between them
    jitter: float  # each gap varies by up to this share
    peers: Literal["neighbours", "neighbour", "outsider", "mail servers"]
    services: tuple[tuple[int, int], ...]  # the first is the usual one; port 0 stands for every port
    sent: float  # median bytes a flow
    received: float = 0
    duration: float = 0
    spread: float = 0  # of those three, log-normal
    growth: float = 1  # the last flows come this many times as fast as the first


def _tcp(*ports: int) -> tuple[tuple[int, int], ...]:
    return tuple((TCP, port) for port in ports)


_SWEPT = _tcp(445, 22, 3389, 23, 135, 1433, 5900, 80)
_FLOODED = (*_tcp(80, 443), (UDP, 53), (UDP, 123))
_LOGINS = _tcp(22, 3389, 21, 445, 1433)

SHAPES = {
    "sweep": Shape(1000, 0.1, 0.5, "neighbours", _SWEPT, 62),
    "port_scan": Shape(1000, 0.05, 0.5, "neighbour", _tcp(0), 60, 54),
    "slow_sweep": Shape(360, 5, 0.5, "neighbours", _SWEPT, 62),
    "brute_force": Shape(600, 1, 0.5, "neighbour", _LOGINS, 1.5 * KB, 2.5 * KB, 2, 0.1),
    "flood": Shape(12_000, 0.005, 1, "outsider", _FLOODED, 60),
    "dns_tunnel": Shape(3000, 0.2, 0.8, "outsider", ((UDP, 53),), 210, 260, 0.1, 0.15),
    "spam": Shape(1100, 1.6, 1, "mail servers", _tcp(25), 900, 400, 4, 0.8),
    "upload": Shape(5, 60, 0.3, "outsider", _tcp(443, 22, 80, 8443), 200 * MB, 2 * MB, 40, 0.05),
    "beacon": Shape(120, 30, 0.02, "outsider", _tcp(443, 80, 8080), 900, 400, 0.3, 0.05),
    "day_long": Shape(DAY // 2, 2, 0.5, "neighbours", _SWEPT, 62),
    "worm": Shape(3 * HOUR, 2, 0.5, "neighbours", _tcp(445), 62),
    # From one flow in five minutes to two a second, in six hours.
    "ramp": Shape(6750, 3.2, 0.5, "neighbours", _SWEPT, 62, growth=600),
    "long_upload": Shape(1, 0, 0, "outsider", _tcp(443), 5 * GB, 50 * MB, 2 * HOUR),
    "quiet_intruder": Shape(5, 10 * MINUTE, 0.4, "neighbours", _tcp(445, 3389), 40 * KB, 80 * KB, 60, 1.0),
}
KINDS = tuple(SHAPES)
STANDARD_KINDS = KINDS[: KINDS.index("beacon") + 1]  # each is over in an hour or so

_ATTACKERS_SERVERS = int(IPv4Address("203.0.113.1"))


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
    """Times the usual number of flows; for uploads, of bytes."""
    service: tuple[int, int] | None = None
    """Protocol number and port, in place of the usual ones."""
    peer: str | None = None
    """For an attack on one peer, in place of a made-up one."""
    site: str | None = None
    recording: pl.DataFrame | None = field(default=None, compare=False, repr=False)
    """Real flows, which the host then repeats in place of made-up ones."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "kind", kind_named(self.kind))

    @classmethod
    def varied(cls, kind: str, host: str, start: datetime, rng: Generator) -> Self:
        """With half to twice the usual rate and size, on any of the kind's services."""
        kind = kind_named(kind)
        pace, size = 2 ** rng.uniform(-1, 1, 2)
        services = SHAPES[kind].services
        service = services[rng.integers(len(services))]
        if kind not in STANDARD_KINDS:
            pace = size = 1  # their length is what defines them
        return cls(kind, host, start, float(pace), float(size), service)

    def flows(self, seed: int) -> pl.DataFrame:
        """A flow batch in order of start, whose first flow is at `start`."""
        begin = microseconds(self.start)
        name = f"{self.kind}:{self.host}:{begin}"
        if self.recording is None:
            flows = self._made_up(np.random.default_rng([seed, crc32(name.encode())]))
        else:
            flows = self.recording.sort("start", maintain_order=True).drop("uid", "flow_id", "community_id")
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
        by_bytes = self.kind.endswith("upload")
        count = shape.flows if by_bytes else max(1, round(shape.flows * self.size))
        gaps = rng.uniform(1 - shape.jitter, 1 + shape.jitter, count)
        slowness = 1 / np.linspace(1, shape.growth, count)  # a rate that grows by a fixed factor an hour
        time = (gaps * slowness).cumsum() / slowness.mean() * shape.gap / self.pace
        proto, port = self.service or shape.services[0]
        ports = port or rng.permutation(count) % 65535 + 1
        sizes = shape.sent * (self.size if by_bytes else 1), shape.received, shape.duration
        flows = draft(rng, time, 0, 0, (proto, ports), *sizes, spread=shape.spread)
        host = np.tile(_bits(self.host), (count, 1))
        return to_batch(rng, flows, host, self._peers(rng, shape, count), self.kind, 0)

    def _peers(self, rng: Generator, shape: Shape, count: int) -> np.ndarray:
        if self.peer is not None:
            return np.tile(_bits(self.peer), (count, 1))
        if shape.peers in ("neighbours", "neighbour"):
            # The other addresses that differ from the host's in the last 16 bits, the nearest first.
            span = min(max(count, 254), 65535)
            flips = rng.permutation(span)[np.arange(count) % span * (shape.peers == "neighbours")] + 1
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


def kind_named(name: str) -> str:
    """
    >>> kind_named("Port scan")
    'port_scan'
    """
    kind = name.lower().replace("-", "_").replace(" ", "_")
    if kind not in SHAPES:
        raise UserError(f"unknown attack {name!r}: choose from {', '.join(KINDS)}")
    return kind


def _bits(address: str) -> np.ndarray:
    return np.array(network_bits(address)[:2], np.uint64)
