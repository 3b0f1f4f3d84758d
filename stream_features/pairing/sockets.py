"""Standing sockets: UDP ports that talk to many partners, as those of peer-to-peer programs do.

Where neither times nor ports say who opened a flow, such a socket is taken for the server, unless it is
seen to call others. A flow that nobody answered is surely a call, so those show it. A socket that both
calls and is called gets one role at a time, and its flows in the other are turned round.
"""

from typing import Any

import numpy as np

from stream_features.formats.protocols import UDP
from stream_features.kernels import inline, inner, mix
from stream_features.pairing.known import know
from stream_features.pairing.tables import Store
from stream_features.table import find

_STANDING = 4  # flows
_CALLER = 8  # a socket calls others if one of so many of its flows is a call that went unanswered
_MOST = 255  # flows; then both counts are halved, so that a socket can change its role


@inline
def note_call(store: Store, proto: int, side: Any) -> None:
    """Only an answer makes a socket known, so a flood from forged addresses takes no room."""
    if proto != UDP or not side.socket:
        return
    row = find(store.known, _key(side))
    if row:
        _count(store.known.rows[row], True)


@inline
def socket_lean(store: Store, proto: int, first: Any, second: Any) -> int:
    """Notes an answered flow. Above 0 if its `first` side is the server, below if the `second`, or else 0."""
    if not (first.socket and second.socket):
        return 0
    rows = store.known.rows
    one, other = rows[find(store.known, _key(first))], rows[find(store.known, _key(second))]
    lean: Any = np.int64(one.talks) - np.int64(other.talks)
    busier = one if lean > 0 else other
    if busier.talks < _STANDING:
        lean = 0
    # Such a program listens for TCP on the same port, and calls from others.
    elif proto == UDP and _CALLER * np.int64(busier.calls) >= busier.talks:
        lean = -lean
    if proto == UDP:
        _count(rows[know(store, _key(first))], False)
        _count(rows[know(store, _key(second))], False)
    return lean


@inner
def _key(side: Any) -> np.uint64:
    return mix(side.socket, side.socket)


@inner
def _count(socket: Any, is_call: bool) -> None:
    if socket.talks == _MOST:
        socket.talks, socket.calls = socket.talks // 2, socket.calls // 2
    socket.talks, socket.calls = socket.talks + 1, socket.calls + is_call
