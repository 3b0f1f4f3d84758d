"""The machines of the office, and what stays the same about them from day to day."""

from enum import IntEnum
from ipaddress import IPv4Address

import numpy as np
from numpy.random import Generator

from stream_features.errors import UserError

HOME = ("10.0.0.0/16", "fd00:10::/48")
MOST_HOSTS = 20_000

_SERVERS, _PRINTERS, _WORKSTATIONS, _LAPTOPS, _LEASES = (
    int(IPv4Address(first)) for first in ("10.0.0.0", "10.0.8.0", "10.0.16.0", "10.0.64.0", "10.0.128.0")
)
_INTERNET, _INTERNET_SIZE = (
    int(IPv4Address("198.18.0.0")),
    1 << 16,
)  # 198.18.0.0/15 is set aside for benchmarks
_RARE, RARE_NETWORKS = int(IPv4Address("198.19.0.0")), 128


class Duty(IntEnum):
    """What the servers do. A small office gives one server several duties."""

    DIRECTORY = 0
    FILES = 1
    MAIL = 2
    WEBSITE = 3
    INTRANET = 4
    DATABASE = 5
    BACKUP = 6
    MONITOR = 7


class Crowd(IntEnum):
    """Who is outside."""

    SITES = 0
    THIRD_PARTIES = 1
    CLOUD = 2
    NAME_SERVERS = 3
    MAIL_SERVERS = 4
    VISITORS = 5
    SCANNERS = 6
    MEETINGS = 7


CROWD_SIZE = _INTERNET_SIZE // len(Crowd)


def outside(crowd: Crowd, rank: np.ndarray | int) -> np.ndarray:
    # An odd multiplier scatters the ranks over the range without two meeting.
    return _INTERNET + (crowd * CROWD_SIZE + np.asarray(rank) % CROWD_SIZE) * 40503 % _INTERNET_SIZE


def rare_address(network: np.ndarray | int, place: np.ndarray | int = 0) -> np.ndarray:
    """In a /24 that no crowd uses. The first RARE_NETWORKS are harmless, and as many more are attackers'."""
    return _RARE + 256 * np.asarray(network) + 10 + np.asarray(place) % 240


def _addresses(first: int, count: int) -> np.ndarray:
    subnet, place = np.divmod(np.arange(count), 240)
    return first + subnet * 256 + place + 10


class Office:
    """8% servers, 4% printers, 40% laptops, and workstations. Each person has one computer.

    >>> Office(seed=0, hosts=100).workstations[:2]
    ['10.0.16.10', '10.0.16.11']
    """

    def __init__(self, seed: int, hosts: int = 100) -> None:
        if not 1 <= hosts <= MOST_HOSTS:
            raise UserError(f"a simulated office has 1 to {MOST_HOSTS:,} hosts, not {hosts:,}")
        self.seed, self.hosts = seed, hosts
        self.servers = _addresses(_SERVERS, round(0.08 * hosts))
        self.printers = _addresses(_PRINTERS, round(0.04 * hosts))
        laptops = round(0.4 * hosts)
        self.people = people = hosts - len(self.servers) - len(self.printers)
        self._own = np.r_[_addresses(_WORKSTATIONS, people - laptops), _addresses(_LAPTOPS, laptops)]

        rng = self.random("people")
        self.laptop = np.arange(people) >= people - laptops
        self.roams = self.laptop & (rng.random(people) < 0.3)
        self.left_on = ~self.laptop & (rng.random(people) < 0.6)
        self.dual_stack = rng.random(people) < 0.15
        self.developer = rng.random(people) < 0.15
        self.administrator = rng.permutation(people) < round(people / 40)
        self.attendance = np.where(self.laptop, rng.uniform(0.4, 0.95, people), 0.96)
        self.usual_arrival = rng.normal(8.7, 0.6, people)  # hour of the day
        self.appetite = rng.lognormal(0, 0.6, people)  # for the web
        self.taste = rng.integers(CROWD_SIZE, size=people)

    @property
    def workstations(self) -> list[str]:
        return [str(IPv4Address(int(address))) for address in self._own[~self.laptop]]

    @property
    def resolver(self) -> str:
        return str(IPv4Address(self.server(Duty.DIRECTORY)))

    def server(self, duty: Duty) -> int:
        """An office too small for a server has a router, whose own flows are not seen."""
        return int(self.servers[duty % len(self.servers)]) if len(self.servers) else _SERVERS + 1

    def addresses(self, week: int) -> np.ndarray:
        """Of each person's computer. A roaming laptop leases one each week, often one that another had."""
        addresses, roaming = self._own.copy(), int(self.roams.sum())
        pool = _addresses(_LEASES, 3 * roaming)
        addresses[self.roams] = self.random("leases", week).permutation(pool)[:roaming]
        return addresses

    def random(self, topic: str, when: int = 0) -> Generator:
        """The same numbers for the same topic and time, whatever was drawn before."""
        return np.random.default_rng([self.seed, when % 2**32, *topic.encode()])
