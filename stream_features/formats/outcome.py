"""How a flow fared, where the sensor does not say so in a word."""

import numpy as np

from stream_features.flows import ANSWERED, REFUSED, UNANSWERED, UNKNOWN
from stream_features.formats.protocols import ACK, RST, SYN, TCP
from stream_features.kernels import inline, kernel

_BARE_RESETS = 180  # bytes: a reset for each of three SYNs


@inline
def outcome_of(proto: int, flags: int, reply_flags: int, received: int, packets_received: int) -> int:
    """A negative number is one that the sensor does not give."""
    if packets_received == 0 or (packets_received < 0 and received == 0):
        # A client that opens and then acknowledges was answered by a way that the sensor does not see.
        opened = proto == TCP and flags > 0 and flags & (SYN | ACK) == SYN | ACK
        return UNKNOWN if opened else UNANSWERED
    if packets_received < 0 and received < 0:
        return UNKNOWN
    if proto != TCP:
        return ANSWERED
    if reply_flags > 0:
        return REFUSED if reply_flags & 63 & ~ACK == RST else ANSWERED
    return ANSWERED if received > _BARE_RESETS else UNKNOWN


@kernel
def fill_outcomes(
    outcomes: np.ndarray,
    protos: np.ndarray,
    flags: np.ndarray,
    reply_flags: np.ndarray,
    received: np.ndarray,
    packets_received: np.ndarray,
) -> None:
    for row in range(len(outcomes)):
        if outcomes[row] == UNKNOWN:
            outcomes[row] = outcome_of(
                protos[row], flags[row], reply_flags[row], received[row], packets_received[row]
            )
