"""Made-up controllers and harmless pollers, in more shapes than `rhowatch evaluate` splices."""

from typing import NamedTuple

import numpy as np
import polars as pl

from stream_features.flows import ANSWERED, SECOND, UNANSWERED
from stream_features.formats import flow_batch

TCP, UDP = 6, 17
HOUR = 3600


class Caller(NamedTuple):
    """How a program calls. Times are seconds."""

    every: float = 60
    jitter: float = 0.3  # each gap varies by up to this share
    proto: int = TCP
    ports: tuple[int, ...] = (443,)  # one is drawn for each flow; with none, any high port
    sent: int = 900
    received: int = 400  # 0 for no answer
    spread: float = 0.1  # of the sizes, log-normal
    addresses: int = 1  # one is drawn for each call, each in a network of its own
    hosts: int = 1  # that share the peers
    repeats: tuple[float, ...] = (0,)  # when a call's flows start
    duration: float = 0.3
    poisson: bool = False  # the calls are independent of each other

    def flows(self, hosts: list[str], peers: list[str], start: int, hours: float, seed: int) -> pl.DataFrame:
        """A flow batch in order of start. `start` is in microseconds."""
        rng = np.random.default_rng(seed)
        parts = [self._of_host(host, peers[: self.addresses], hours, rng) for host in hosts[: self.hosts]]
        frame = pl.concat(parts).sort("start").with_columns(pl.col("start") + start)
        return flow_batch(frame.with_columns(id=pl.format(f"{peers[0]}:{{}}", pl.int_range(pl.len()))))

    def _of_host(self, host: str, peers: list[str], hours: float, rng: np.random.Generator) -> pl.DataFrame:
        count = round(2 * hours * HOUR / self.every) + 2
        gaps = rng.exponential(1, count) if self.poisson else 1 + self.jitter * rng.uniform(-1, 1, count)
        calls = (np.cumsum(gaps) - gaps[0]) * self.every
        calls = calls[calls + self.duration <= hours * HOUR]
        starts = np.add.outer(calls, self.repeats).ravel()
        sizes = np.round(rng.lognormal(0, self.spread, (2, len(starts))) * [[self.sent], [self.received]])
        columns = {
            "start": (starts * SECOND).astype(np.int64),
            "host": host,
            "peer": np.repeat(rng.choice(peers, len(calls)), len(self.repeats)),
            "proto": self.proto,
            "port": rng.choice(self.ports or np.arange(1024, 65536), len(starts)),
            "bytes_sent": sizes[0].astype(np.int64),
            "bytes_received": sizes[1].astype(np.int64),
            "duration": round(self.duration * SECOND),
            "outcome": ANSWERED if self.received else UNANSWERED,
        }
        return pl.DataFrame(columns)


_SHELL = Caller(every=1e9, sent=200_000, received=50_000, duration=10 * HOUR)

CONTROLLERS = {
    "every second": Caller(1),
    "every minute": Caller(),
    "every minute, 90% jitter": Caller(jitter=0.9),
    "every minute, at random": Caller(poisson=True),
    "every minute, sizes vary by half": Caller(spread=0.4),
    "every 5 min, 50% jitter": Caller(300, 0.5),
    "every 20 min, 50% jitter": Caller(1200, 0.5),
    "every hour": Caller(3600),
    "a request and a report every 30 s": Caller(30, repeats=(0, 1.5)),
    "never answered, with retries": Caller(180, ports=(6667,), sent=60, received=0, repeats=(0, 7, 15, 32)),
    "three ports in turn": Caller(ports=(443, 8080, 7676)),
    "a random port each time": Caller(ports=()),
    "four addresses at random": Caller(addresses=4),
    "udp/123 as cover": Caller(64, 0.02, UDP, (123,), 210, 130),
    "udp/53 as cover": Caller(60, 0.3, UDP, (53,), 90, 140),
    "udp/3478 as cover": Caller(30, 0.1, UDP, (3478,), 90, 140),
    "three hosts share it": Caller(hosts=3),
    "six hosts share it": Caller(hosts=6),
    "a shell on tcp/4444 for 10 h": _SHELL._replace(ports=(4444,)),
    "a shell on tcp/443 for 10 h": _SHELL,
}
HARMLESS = {
    "NTP": Caller(64, 0.02, UDP, (123,), 76, 76, spread=0),
    "NTP, unanswered": Caller(64, 0.02, UDP, (123,), 48, 0, spread=0),
    "STUN": Caller(25, 0.02, UDP, (3478,), 48, 76, spread=0),
    "lookups at an outside resolver": Caller(20, proto=UDP, ports=(53,), sent=70, spread=0.3, poisson=True),
    "an agent on twenty hosts": Caller(120, 0.02, sent=2500, received=5000, hosts=20),
    "a site that is read a few times an hour": Caller(900, received=90_000, spread=1.5, poisson=True),
    "a site that is worked in all day": Caller(30, received=90_000, spread=1.5, poisson=True),
    "a daily update check": Caller(86400, 0.02),
    "a stream for 3 h": Caller(1e9, sent=5_000_000, received=3_000_000_000, duration=3 * HOUR),
}


def own_peers(number: int) -> list[str]:
    """Addresses in networks that no other `number` gets, from the range kept for benchmarks."""
    return [f"198.19.{4 * number + address}.9" for address in range(4)]
