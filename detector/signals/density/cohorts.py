"""Cohort ceilings: the levels that the hosts which share a service commonly reach."""

import math
from typing import Any

import numpy as np

from detector.signals.density.levels import ENTROPY, MOST_REGULAR, PEERS, REGULARITY, from_plain
from stream_features.kernels import inline, record
from stream_features.services import ALL_SERVICES, INSIDE, UPDATE_SHARING, join_service

CENSUS = record(host_hi="u8", host_lo="u8", habit=("f4", 5), service="u4", home="?")
COHORT = record(key="i8", ceiling=("f4", 5))

_RARE = ALL_SERVICES - 1  # all the services that too few hosts use
_FEWEST_HOSTS = 20
_QUANTILE = 0.9
# A worm's hosts share a habit too. So a ceiling is never far above the cohort's middle, and no number of
# hosts makes it normal to reach many times the built-in number of home peers.
_ABOVE_MEDIAN = math.log(3)
_ABOVE_BUILT_IN = math.log(4)
_OF_PEERS = np.isin(np.arange(5), (ENTROPY, PEERS))  # within a service, entropy is over peers

# No ceiling is lower than what one person at a desk does, so that a network of three devices, or one
# that has shown only its night, still has sensible ones. A host's window is taken as 1 minute long, and
# a service's as 10. Harmless programs poll on exact timers, so regularity alone rarely makes a case.
_BROWSING = from_plain(flows=600, bits=6, regularity=2, peers=120, sent=5e6)
_INTRANET = from_plain(flows=600, bits=3, regularity=2, peers=12, sent=5e6)
_LOOKUPS = from_plain(flows=350, bits=2, regularity=2, peers=8, sent=1e5)
_REMOTE_ACCESS = from_plain(flows=30, bits=1.5, regularity=2, peers=3, sent=5e6)
_CHATTER = from_plain(flows=1800, bits=3, regularity=MOST_REGULAR, peers=8, sent=5e6)
_PINGS = from_plain(flows=700, bits=3, regularity=MOST_REGULAR, peers=8, sent=5e6)  # one a second
_DISCOVERY = tuple(("udp", port) for port in (137, 1900, 3702, 5353, 5355))  # of names and devices nearby
_SHARED_UPDATES = ("tcp", UPDATE_SHARING)
_WEB = ((None, None), ("udp", 443), *(("tcp", port) for port in (80, 443, 3128, 8080)))
_REMOTE = tuple(("tcp", port) for port in (22, 23, 135, 139, 445, 3389, 5900, 5985, 5986))
_BUILT_IN = {
    # Whether a host as a whole is regular says only that one timer is all that runs on it.
    ALL_SERVICES: from_plain(flows=200, bits=3, regularity=MOST_REGULAR, peers=50, sent=5e6),
    _RARE: from_plain(flows=30, bits=3, regularity=2, peers=8, sent=5e6),
    **{
        join_service(proto, port, inside): ceiling
        for inside in (False, True)
        for services, ceiling in (
            (_WEB, _INTRANET if inside else _BROWSING),
            ([("udp", 53)], _LOOKUPS),
            (_REMOTE, _REMOTE_ACCESS),
            (_DISCOVERY, _CHATTER),
            ([("icmp", None), ("ipv6-icmp", None)], _PINGS),
            ([_SHARED_UPDATES], _BROWSING),
        )
        for proto, port in services
    },
}


def cohort_ceilings(census: np.ndarray) -> np.ndarray:
    """COHORT records, sorted by key, from a census of habits."""
    keys, ceilings = [], []
    for home in (False, True):
        in_zone = census["home"] == home
        services, habits = census["service"][in_zone], census["habit"].compress(in_zone, 0)
        names, members, sizes = np.unique(services, return_inverse=True, return_counts=True)
        common = {int(name): habits.compress(services == name, 0) for name in names[sizes >= _FEWEST_HOSTS]}
        rare = habits.compress((sizes[members] < _FEWEST_HOSTS) & (services != ALL_SERVICES), 0)
        of_rare = _commonly(rare, _BUILT_IN[_RARE])
        own = sorted(common.keys() | _BUILT_IN.keys())
        least, codes = np.array(list(map(_least, own))), np.array(own)[:, None]
        measured = of_rare * (codes != ALL_SERVICES)
        for service, shared in common.items():
            measured[own.index(service)] = _commonly(shared, _least(service))
        is_inside = (codes == _RARE) | (codes != ALL_SERVICES) & (codes & INSIDE > 0)
        measured = np.where(is_inside & _OF_PEERS, np.minimum(measured, least + _ABOVE_BUILT_IN), measured)
        keys.append(home << 32 | codes[:, 0])
        ceilings.append(np.maximum(measured, least))
    cohorts = np.zeros(sum(map(len, keys)), COHORT)
    cohorts["key"], cohorts["ceiling"] = np.concatenate(keys), np.concatenate(ceilings)
    # Uptime checks and crawlers come from outside on timers, and are no news.
    cohorts["ceiling"][cohorts["key"] >> 32 == 0, REGULARITY] = MOST_REGULAR
    return cohorts


def _commonly(habits: np.ndarray, least: np.ndarray) -> np.ndarray:
    if len(habits) < _FEWEST_HOSTS:
        return np.zeros(5, np.float32)
    ranked = np.sort(habits, axis=0)
    middle = np.maximum(ranked[(len(habits) - 1) // 2], least)
    return np.minimum(ranked[int(_QUANTILE * (len(habits) - 1))], middle + _ABOVE_MEDIAN)


def _least(service: int) -> np.ndarray:
    return _BUILT_IN.get(service, _BUILT_IN[_RARE])


def built_in(ceiling: np.ndarray, service: int) -> list[bool]:
    """Which levels of a service's ceiling were not measured."""
    return (
        (ceiling <= _least(service)) | ((ceiling == MOST_REGULAR) & (np.arange(5) == REGULARITY))
    ).tolist()


@inline
def cohort_of(cohorts: np.ndarray, service: Any, home: Any) -> int:
    """The row that holds the ceiling for a host's window on a service."""
    zone = np.int64(home) << 32
    row = _first_from(cohorts, zone | np.int64(service))
    if cohorts[row]["key"] != zone | np.int64(service):
        row = _first_from(cohorts, zone | _RARE)
    return row


@inline
def _first_from(cohorts: np.ndarray, key: Any) -> int:
    first, count = 0, len(cohorts)
    while count > 1:
        half = count // 2
        first += half * (cohorts[first + half - 1]["key"] < key)
        count -= half
    return first
