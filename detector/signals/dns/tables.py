"""What a shard remembers of its hosts' lookups. `seen` is in seconds of the stream's clock."""

from typing import Any, NamedTuple

import numpy as np

from detector.signals.finding import HOST_FIELDS
from detector.signals.links.tables import CHART_HOURS
from stream_features.kernels import record
from stream_features.table import Table, keyed, new_table, row_bytes

TUNNEL = 1000.0  # characters of data in distinct names, which make an incident
FEWEST_NAMES = 10
GENERATED = 12.0  # new random domains that do not exist, likewise
REGISTERS = 64
RECURSIVE = 16  # servers in a day, from which a host is taken to resolve names itself
EXAMPLES = 3

# A host has asked for a domain.
CONTACT = keyed(
    seen="i4",
    name="u4",  # part of the latest name's hash
    is_settled="?",
    is_own="?",  # a home resolver has answered a name under it with a home address
)

# What both kinds of evidence have.
_CASE = {
    **HOST_FIELDS,
    "evidence": "f4",
    "count": "f4",  # of distinct names or domains
    "first": "i8",
    "last": "i8",
    "seen": "i4",
    "service": "u4",  # of the latest lookup, as are the next four
    "peer_hi": "u8",
    "peer_lo": "u8",
    "inside": "?",  # its server is a home host
    "direct": "?",  # its server is outside, and none that the host uses for other domains
    "due": "?",  # to be judged
    "to_tell": "?",  # the other shards
    "told": "i4",  # when they were last told
    "crossed": "i4",  # the epoch, from 1, since which it has been enough for an incident
    "hour": "i4",  # since 1970, of the newest of `hourly`
    "hourly": ("u2", CHART_HOURS),  # lookups, in a ring
}

# A host has asked for several names under a domain.
DOMAIN = keyed(
    **_CASE,
    domain="u8",
    carried="f4",  # the evidence before any discount
    lookups="i8",
    flows="i8",  # to peers with a name under it
    registers=("u1", REGISTERS),  # a HyperLogLog of the names
    filled="f8",  # the sum of 1 - 2^-register
    example=("u1", 128),  # the end of a name
    doubted="?",  # a popular domain, in lookups that no resolver passed on
    domain_size="i4",  # 0 where the names have none
)

# Its evidence is that of generated domains.
HOST = keyed(
    **_CASE,
    failed_at="i8",  # when `evidence` was last brought up to date, in seconds since 1970
    examples=("u1", (EXAMPLES + 1, 48)),  # a ring of domains that failed, then one that did not
    domains="i8",  # that were new to it, and exist
    flows="i8",  # to named peers
    address_checks="i8",  # at blocklists
    day="i4",
    servers="u8",  # of that day, each as one bit
    server_count="i4",
    usual=("u8", 4),  # outside servers that it has asked for several domains
    last_server="u8",
    last_domain="u8",
)

RESOLVER = keyed(told="i4", to_tell="?")  # a home host that has answered another; by its address and site

STATE = record(epoch="i4", day="i4", any_due="?", any_to_tell="?")


class Store(NamedTuple):
    contacts: Table
    domains: Table
    hosts: Table
    resolvers: Table
    state: Any


_SHARES = ((CONTACT, 0.35), (DOMAIN, 0.45), (HOST, 0.19), (RESOLVER, 0.01))


def new_store(budget: int) -> Store:
    contacts, domains, hosts, resolvers = (
        new_table(row, max(int(budget * share / row_bytes(row)), 16)) for row, share in _SHARES
    )
    return Store(contacts, domains, hosts, resolvers, np.zeros(1, STATE))
