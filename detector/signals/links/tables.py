"""What a shard remembers of its hosts' links to outside peers.

Most links have one flow, so each begins as a small contact and earns a full row by lasting.
Times that are named `born`, `seen` or `…_at` are seconds of the stream's clock.
"""

from typing import Any, NamedTuple

import numpy as np

from detector.signals.finding import HOST_FIELDS
from stream_features.kernels import inline, record
from stream_features.packing import BLUR
from stream_features.table import Table, keyed, new_table, row_bytes

MINUTE, HOUR, DAY = 60, 3600, 86400
MONTH = 30 * DAY
CHART_HOURS = 24
LASTING = 6  # beats, from which a link is scored
LEAST_HELD = 2 * HOUR  # before a session can be raised
COMMON = 16  # hosts; no link to a network with more users is raised

# A series of base-2 logarithms, such as those of a link's gaps.
TREND = record(
    count="f4",
    level="f4",  # where its recent values lie
    scatter="f4",  # how far a value commonly lies from the nearer of the two before it
    last="f4",
    before_last="f4",
)

# Seconds for each unit of blur. Made-up moments move so long a gap less than jitter does.
TIMED_OVER = 2 * BLUR

CONTACT = keyed(
    link="i4",  # its full row, once it has one
    first="i8",
    called="i8",  # the start of the last flow that counted towards a full row
    sent="i8",
    received="i8",
    born="i4",
    seen="i4",
    flows="u4",
    counted_day="u2",  # when its host was last counted among the network's users, from 1
    calls="u1",
    bulk="?",  # made in a scan
)

# An address that a host has reached under a name. Its key is that of the address's contact.
PLACE = keyed(
    born="i4",
    seen="i4",
    owner="u4",  # part of the hash of its first name's owner
    counted_day="u2",
    varied="?",  # it has had names of several owners
)

LINK = record(
    network="u8",  # or the domain, whose users count for it; 0 while the row is free
    chain="i4",
    contact="i4",
    # What the host's other links compare themselves with lies together, to be loaded at once.
    sibling="i4",  # the host's links form a ring
    service="u4",  # the commonest of late
    beats="f4",  # calls, counting at most one a minute
    held="f4",  # seconds for which a long session was open
    born="i4",
    seen="i4",
    users="u2",  # of its network, in all shards; 0 until the first answer
    follows_name="?",  # rather than an address
    # As of when it was last scored.
    everyday="?",
    weight="f4",  # for comparing the host's other links with it
    novelty="f4",
    pace="f4",  # log2 of its interval in seconds
    unevenness="f4",
    erratic="f4",
    prevalence="f4",
    popularity="f4",
    gateway="f4",
    routine="?",
    # Of its flows.
    blur="u1",  # of the latest call
    untimed_calls="u2",  # blurred calls that are not yet in `gaps`
    sent_sizes=TREND,
    received_sizes=TREND,
    gaps=TREND,  # between calls
    wakes=TREND,  # between bursts of calls
    topic="u8",  # its contact's key
    **HOST_FIELDS,
    peer_hi="u8",  # where it follows a name, the latest with that name
    peer_lo="u8",
    addresses="u8",  # each as one bit
    # The commonest name of late, with its facts.
    name="u8",
    owner="u8",
    name_votes="i2",
    standing="u1",
    named="u1",
    doubted="?",  # the name is popular and only claimed, although the host's lookups are seen
    first="i8",
    last="i8",  # the latest end of a flow
    called="i8",  # the latest start
    woke="i8",  # the latest start that followed a minute's silence
    held_since="i8",  # of the latest run of sessions, with pauses of under five minutes
    held_until="i8",
    flows="i8",
    sent="i8",
    received="i8",
    unanswered="f4",  # the share of recent flows
    well_formed="f4",  # the share of recent flows that have the sizes of their port's NTP, DNS or STUN
    company="f4",  # recent flows to a call
    votes="i4",  # by how much `service` leads
    unseen_for="i4",  # how long the shard had watched without seeing this link
    host_known_for="i4",  # and for how much of that it knew the host
    host_peers="i4",  # as of its last flow
    # Its place in the list of those that are due.
    next_due="i4",
    due="?",
    raised="?",
    wants_sample="?",
    knows_sent="?",  # the sensor counts those bytes
    knows_received="?",
    hostile="?",  # an analyst has called its peer a threat
    mixed="?",  # it has had more than one service
    due_at="i4",
    open_until="i4",  # when the incident that it has raised may close
    asked="i4",  # the epoch in which its network's users were asked for, while there is no answer
    answered_at="i4",
    callers="u2",
    untimed_for="u2",  # the seconds that `untimed_calls` cover
    network_born="i4",
    hour="i4",  # since 1970, of the newest of `hourly`
    hourly=("u2", CHART_HOURS),  # flows, in a ring
)


def _flattened(dtype: np.dtype) -> np.dtype:
    """The same bytes with no record inside a record, which is how they are stored."""
    fields = []
    for name, (kind, offset, *_) in (dtype.fields or {}).items():
        inner = [(f"{name}_{part}", at[0], offset + at[1]) for part, at in (kind.fields or {}).items()]
        fields += inner or [(name, kind, offset)]
    names, formats, offsets = zip(*fields, strict=True)
    return np.dtype({"names": names, "formats": formats, "offsets": offsets, "itemsize": dtype.itemsize})


FLAT_LINK = _flattened(LINK)

# A host stands for one bit of a mask, so a row counts dozens of hosts without naming them.
NETWORK = keyed(
    born="i4",
    users="u8",
    earlier_users="u8",  # of the month before
    callers="u8",  # the users that have a lasting link to it
    seen="i4",
)

HOST = keyed(
    link="i4",  # one of its ring
    born="i4",
    seen="i4",
    peers="i4",  # outside, time servers and scans aside
    new_contacts="i4",  # in the epoch of `counted`
    counted="i4",
    service="u4",  # of its last new contact
    resolves="?",  # DNS has named one of its flows
)

STATE = record(
    epoch="i4",  # how many have ended
    remembers_from="i4",  # a link that came after this and has no contact is new
    swept_day="i4",
    first_due="i4",
    sampled="i4",  # the link that wants the flow at which recording has stopped
)


@inline
def has_lasted(link: Any) -> bool:
    return link.beats >= LASTING or link.held > 0


@inline
def vouching(link: Any) -> int:
    """The users of its network that speak for it, its own host included."""
    return min(link.users, 1) if link.hostile else link.users


class Store(NamedTuple):
    contacts: Table
    links: Table
    networks: Table
    hosts: Table
    places: Table
    state: Any


# Rows for each full row. A link keeps its contact and its host, so those tables must have room to spare.
_ROWS = ((CONTACT, 5), (LINK, 1), (NETWORK, 2.5), (HOST, 1.5), (PLACE, 2.5))


def new_store(budget: int) -> Store:
    most = max(int(budget / sum(row_bytes(dtype) * rows for dtype, rows in _ROWS)), 16)
    contacts, links, networks, hosts, places = (new_table(dtype, int(most * rows)) for dtype, rows in _ROWS)
    return Store(contacts, links, networks, hosts, places, np.zeros(1, STATE))
