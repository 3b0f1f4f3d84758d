"""Which hosts, in all shards, ask for many names under a domain, and which hosts are resolvers.

Each shard tells of its own, and all know two epochs later. That shows an antivirus that many hosts run, and
a resolver that only passes on what a client asked.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from detector.signals.links.tables import DAY, HOUR, MONTH
from stream_features.kernels import record
from stream_features.rows import Rows, read_all

# In place of a domain.
RESOLVES, FAILS = 1, 2

# `address` is a hash with the site, by which clients know a resolver. The host asks a home one if `inside`.
USER = record(domain="u8", host="u8", address="u8", born="i4", seen="i4", inside="?")

_MOST = 1 << 14  # in all
_MOST_OF_A_DOMAIN, _MOST_RESOLVERS = 16, 1024
_FAILS_FOR = 2 * HOUR


class Users(Struct, frozen=True, omit_defaults=True):
    rows: Rows = Rows()  # USER; by domain, once merged


class Company(NamedTuple):
    """What the other hosts say of one."""

    is_resolver: bool  # home hosts ask it
    has_client: bool  # one that is no resolver asks a home resolver for the same
    has_asker: bool  # any does
    others: int  # that do the same, resolvers aside
    since: int  # when the first of them was told of


def merged(parts: Sequence[Users]) -> Users:
    users = read_all((part.rows for part in parts), USER)
    if not len(users):
        return Users()
    users = users[users["seen"].max() - users["seen"] < np.where(users["domain"] == FAILS, DAY, MONTH)]
    users = users[np.lexsort((users["seen"], users["host"], users["domain"]))]
    lasts = np.flatnonzero(np.append((np.diff(users["domain"]) | np.diff(users["host"])) != 0, True))
    born = np.minimum.reduceat(users["born"], np.append(0, lasts[:-1] + 1))
    users = users[lasts]
    users["born"] = born
    users = users[np.lexsort((-users["seen"], ~users["inside"], users["domain"]))]
    place = np.arange(len(users)) - np.searchsorted(users["domain"], users["domain"])
    resolves = users["domain"] == RESOLVES
    kept = np.flatnonzero(place < np.where(resolves, _MOST_RESOLVERS, _MOST_OF_A_DOMAIN))
    if len(kept) > _MOST:
        kept = np.sort(kept[np.lexsort((-users["seen"][kept], ~resolves[kept]))[:_MOST]])
    return Users(Rows.of(users[kept]))


def company(known: Users, domain: int, host: int, address: int, clock: int) -> Company:
    users = known.rows.read(USER)
    resolvers, others = users["host"][users["domain"] == RESOLVES], users[users["domain"] == domain]
    since = int(others["born"].min(initial=min(clock, 2**31 - 1)))
    others = others[(others["host"] != host) & ((domain != FAILS) | (clock - others["seen"] < _FAILS_FOR))]
    clients = others[~np.isin(others["address"], resolvers)]
    # Where some ask a home resolver, one that asks outside is most likely that resolver, by another address.
    inside = int(clients["inside"].sum())
    return Company(
        bool((resolvers == address).any()),
        inside > 0,
        bool(others["inside"].any()),
        inside or len(clients),
        since,
    )
