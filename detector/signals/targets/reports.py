"""The rows by which the router tells of an attack, and the things that it watches for."""

from typing import Any

import numpy as np

from detector.signals.targets.loads import WINDOW
from stream_features.flows import SECOND
from stream_features.kernels import inline, record
from stream_features.packing import FLOW

MINUTE = 60 * SECOND

FLOOD, SPRAY, WAVE = 0, 3, 6  # the first rule of each. Floods and sprays go on with a /24, and a /16.
_RULE = record(
    window="i8",
    lasts="i8",  # after its last strong window
    warm_up="i8",  # a new sensor's first traffic is taken for usual, unless it is plainly a flood
    floor="f8",  # the least limit for a window's load
    times="f8",  # the limit, over the habit
    sources="f8",  # no source counts for more than the limit over this
    gate="f8",  # the load in one window that earns a row
    wider="f8",  # the next rule takes over if its network has this many times the load; 0 for none
    samples="f8",  # reports for each time that a window's load grows by a factor of e
    level="i8",
)
RULES = np.array(
    [
        (WINDOW, 2 * MINUTE, 3 * MINUTE, 400, 5, 8, 48, 2.5, 32, 0),
        (WINDOW, 2 * MINUTE, 3 * MINUTE, 1200, 5, 8, 96, 1.5, 32, 1),
        (WINDOW, 2 * MINUTE, 3 * MINUTE, 4000, 5, 8, 96, 0, 32, 2),
        (10 * MINUTE, 20 * MINUTE, 20 * MINUTE, 48, 5, 16, 5, 2.5, 256, 0),
        (10 * MINUTE, 20 * MINUTE, 20 * MINUTE, 200, 5, 16, 5, 1.5, 256, 1),
        (10 * MINUTE, 20 * MINUTE, 20 * MINUTE, 400, 5, 16, 5, 0, 256, 2),
        (10 * MINUTE, 10 * MINUTE, 20 * MINUTE, 160, 3, 16, 16, 0, 2, 2),
    ],
    _RULE,
)

# What a report says.
SUSPECTED, GOES_ON, GROWN, LET_IN = range(4)


def _aliased(**aliases: tuple[str, str, int]) -> np.dtype:
    """FLOW with other names for some of its bytes, which are so stored and migrated as a FLOW's are."""
    fields: dict[str, Any] = dict(FLOW.fields or {})
    taken = {name: (kind, fields[old][1] + offset) for name, (old, kind, offset) in aliases.items()}
    kept = {name: place for name, place in fields.items() if name not in {a[0] for a in aliases.values()}}
    kinds, offsets = zip(*(kept | taken).values(), strict=True)
    layout: Any = {"names": [*kept, *taken], "formats": kinds, "offsets": offsets, "itemsize": FLOW.itemsize}
    return np.dtype(layout, align=True)


# One record that reached `host_hi` and `host_lo` from the peer, and the totals since the last report.
# `host` is the key of the target, or of its network.
REPORT = _aliased(
    began=("peer", "i8", 0),  # the start of the first record that is counted
    bytes=("sent", "i8", 0),
    all_packets=("received", "i8", 0),
    flows=("sent_headers", "i4", 0),
    pressure=("log_bytes", "f4", 0),  # the window's load so far, over its limit
    usual=("log_carried", "f4", 0),  # the habit, as a window's load
    rule=("received_headers", "u1", 0),
    lane=("received_headers", "u1", 1),
    news=("received_headers", "u1", 2),
    tcp_flags=("received_headers", "u1", 3),
)


@inline
def free_bits(hi: Any, level: int) -> int:
    """A host, a /24 and a /16; in IPv6 a host, a /64 and a /48."""
    return (48 + 16 * level if hi else 8 * level) if level else 0


@inline
def network_of(hi: Any, lo: Any, level: int) -> tuple[np.uint64, np.uint64]:
    free = free_bits(hi, level)
    high, low = np.uint64(max(free - 64, 0)), np.uint64(min(free, 63))
    return hi >> high << high, np.uint64(0) if free >= 64 else lo >> low << low
