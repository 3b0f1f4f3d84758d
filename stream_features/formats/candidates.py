"""Records on their way to being flows."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from stream_features.formats.cells import Cells
from stream_features.formats.options import ReadOptions
from stream_features.formats.protocols import ICMP, ICMPV6, TCP

# What a record's source is.
CLIENT = 0  # the sensor saw who opened the flow
FIRST_SEEN = 1  # it saw both directions, but joined midway: turned round if the source is plainly a server
EITHER_END = 2  # one record for both directions, or one sampled packet: turned round if it is a reply
SENDER = 3  # each direction has its own record

_ICMP_ERRORS = np.isin(np.arange(65537), [3, 4, 5, 11, 12])
_ICMPV6_ERRORS = np.isin(np.arange(65537), [1, 2, 3, 4, 137])


@dataclass
class Candidates:
    """One entry a record in every array. A negative number means that the record does not say."""

    cells: Cells
    options: ReadOptions
    start: np.ndarray = field(init=False)
    duration: np.ndarray = field(init=False)
    host: np.ndarray = field(init=False)  # uint64[n, 2]
    peer: np.ndarray = field(init=False)
    proto: np.ndarray = field(init=False)
    port: np.ndarray = field(init=False)
    src_port: np.ndarray = field(init=False)
    bytes_sent: np.ndarray = field(init=False)
    bytes_received: np.ndarray = field(init=False)
    packets_sent: np.ndarray = field(init=False)
    packets_received: np.ndarray = field(init=False)
    payload_sent: np.ndarray = field(init=False)
    payload_received: np.ndarray = field(init=False)
    sampling: np.ndarray = field(init=False)
    arrived: np.ndarray = field(init=False)
    host_is_home: np.ndarray = field(init=False)
    peer_is_home: np.ndarray = field(init=False)
    tcp_flags: np.ndarray = field(init=False)
    reply_flags: np.ndarray = field(init=False)  # the TCP flags that the peer sent
    outcome: np.ndarray = field(init=False)  # left UNKNOWN, it is worked out from the flags and counts
    extent: np.ndarray = field(init=False)  # WHOLE, INTERIM, PART or LAST_PART
    icmp_type: np.ndarray = field(init=False)
    direction: np.ndarray = field(init=False)  # how far the sensor's source is the client
    about: np.ndarray | None = None
    mac: np.ndarray | None = None
    texts: dict[str, pa.Array] = field(default_factory=dict)  # further columns of the batch

    fates: np.ndarray = field(init=False)  # 0 for a flow, else the number of a cause, counted from 1
    causes: list[tuple[str, Callable[[int], str] | None]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.fates = np.zeros(self.cells.size, np.uint8)

    def skip(self, rows: np.ndarray, reason: str) -> None:
        """What is not meant as a flow is skipped, however poor a flow it would make."""
        if rows.any():
            self.causes.append((reason, None))
            self.fates[rows] = len(self.causes)

    def skip_icmp_errors(self, among: np.ndarray | bool = True) -> None:
        """An error is about someone else's flow. Taken as a flow, it would make routers seem to sweep."""
        errors = (self.proto == ICMP) & _ICMP_ERRORS[self.icmp_type]
        errors |= (self.proto == ICMPV6) & _ICMPV6_ERRORS[self.icmp_type]
        self.skip(errors & among & (self.fates == 0), "icmp_error")

    def joined_midway(self, rows: np.ndarray) -> None:
        """The sensor missed the start of these, so the source of a TCP session may be its server."""
        if rows.any():
            talking = (self.proto == TCP) & (self.bytes_received > 0)
            self.direction[rows & talking & (self.direction == CLIENT)] = FIRST_SEEN

    def reject(self, rows: np.ndarray, reason: str, detail: Callable[[int], str]) -> None:
        """The first fault found in a record is the one reported."""
        if rows.any():
            self.causes.append((reason, detail))
            self.fates[rows & (self.fates == 0)] = len(self.causes)
