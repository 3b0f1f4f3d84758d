"""What pairing is given, what it keeps, and what it gives back."""

from typing import Any, NamedTuple

import numpy as np

from stream_features.flows import SECOND
from stream_features.kernels import record
from stream_features.sensors import MOST_SENSORS
from stream_features.table import Table, blank, keyed, new_table, row_bytes

WAIT = 60 * SECOND  # for a flow's other half, and between the reports on a flow that goes on
UNITS = ("bytes", "packets", "payload")  # the order in every array of counts, where -1 is unknown
BYTES, PACKETS, PAYLOAD = range(3)
# What a waiting flow costs besides its text: its rows here, and twice the row of the record that names it.
FLOW_BYTES = 850

# What a RECORD is, besides the extents of a two-way record.
ONE_WAY, TICK, FLUSH = 4, 5, 6

RECORD = record(
    key="u8",  # a hash of the site, the protocol and both ends, the same in either direction
    print="u8",  # a hash that the same record has in another file; 0 if there is no other file
    # Where what the sender does elsewhere may show it to be the server: hashes of its address, and of that
    # with its port, or 0. For each, some of 64 bits for the client that this record shows it to have.
    senders=("u8", 2),
    partners=("u8", 2),
    serial="i8",
    clock="i8",
    now="i8",
    start="i8",  # as logged
    shift="i8",  # from there to the stream's time
    duration="i8",
    counts=("i8", 6),  # sent, then received
    observer="u4",  # a hash of the sensor and the vantage
    file="u4",
    socket="u4",  # a hash of the sender's address and port, where the ports do not show the server; or 0
    weight="i4",  # the bytes that keeping it takes
    sensor="u2",
    proto="i2",
    kind="u1",
    side="u1",  # which end of the key sent it
    flags="u1",
    outcome="u1",
    role="i1",  # how far its sender looks like a server; see `formats.orient`
    sampled="?",
    has_ports="?",
    among_others="?",  # other files may hold its flow at any time, as another sensor's clock has it
)

# One direction of a waiting flow.
SIDE = record(
    start="i8",
    end="i8",
    last_start="i8",
    counts=("i8", 3),
    told=("i8", 3),  # in the flow's last interim row
    observer="u4",
    socket="u4",
    parts="i4",
    flags="u1",
    outcome="u1",
    role="i1",
)
FLOW = record(
    ticket="i8",  # tells it from others that have had its row; 0 once it has gone out
    chain="i4",
    earlier="i4",  # the flow before it between the same ports
    earlier_ticket="i8",
    identity="u8",  # the key of its records
    serial="i8",  # of the record that names it: the first, or one that is more like a client's
    start="i8",
    end="i8",
    shift="i8",
    touched="i8",
    weight="i4",
    observer="u4",
    sensor="u2",
    proto="i2",
    opener="u1",  # the side of its first record
    namer="u1",  # the side that sent the record that names it
    client="u1",  # settled when it is first told
    two_way="?",
    sampled="?",
    timed="?",  # a record gave its duration
    told="?",
    news="?",
)
# What is remembered of a key, a print or a socket, also after its flows have gone out.
KNOWN = keyed(
    flow="i4",
    start="i8",
    end="i8",
    partners="u8",
    observer="u4",
    client="u1",
    gone="?",
    talks="u1",  # a socket's recent flows
    calls="u1",  # those of them that it surely opened
)
# How a sensor writes its records, as far as they have shown.
MANNER = record(
    interval="i8",  # of an aggregation whose bounds stand for the times of the records in it
    coarse="i4",  # the evidence for that
    one_sided="i4",  # the evidence that it often sees only one direction
    lag="i8",  # by which its times are later than another sensor's for the same flows
    lag_votes="i4",
)
DUE = record(time="i8", ticket="i8", flow="i8")
STATE = record(
    serial="i8",
    tickets="i8",
    queued="i8",
    lasting="i8",  # of those queued, the flows that have been told
    waiting="i8",
    weight="i8",
    last_due="i8",
    idle="i8",  # time that has passed without traffic
    clock="i8",
    now="i8",
    told_clock="i8",
    watch="i8",  # for how many more records a two-way flow may turn out to have a copy
    observer="i8",
    file="i8",
    forget="i8",  # the row of KNOWN that goes next
    joined="i8",
    copies="i8",
)
ROW = record(
    serial="i8",  # of the record that names the flow
    cause="i8",  # the place in its batch of the record at which it came out
    clock="i8",
    now="i8",
    start="i8",
    shift="i8",
    duration="i8",
    counts=("i8", 6),
    told=("i8", 6),
    outcome="u1",
    blur="u1",  # as in a packed flow
    turned="?",  # that record's sender is the peer
    interim="?",
    continued="?",
    unchanged="?",  # the flow is that record as it came
)


class Store(NamedTuple):
    state: Any
    flows: Table
    sides: Any  # two for each row of `flows`
    queue: Any  # a binary heap of DUE
    line: Any  # a ring of DUE
    span: Any  # the part of that in use
    known: Table
    manners: Any


def new_store(budget: int) -> Store:
    """A fifth of the bytes remembers flows that have gone, and the rest keeps those that wait."""
    capacity = budget * 4 // 5 // FLOW_BYTES + 1
    flows = new_table(FLOW, capacity)
    known = new_table(KNOWN, max(budget // 5 // row_bytes(KNOWN), 2 * capacity + 2))
    sides, queue, line = blank(2 * len(flows.rows), SIDE), blank(capacity, DUE), blank(capacity, DUE)
    span, manners = np.zeros(1, record(first="i8", count="i8")), np.zeros(MOST_SENSORS, MANNER)
    return Store(np.zeros(1, STATE), flows, sides, queue, line, span, known, manners)
