"""Records on their way to being flows."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from stream_features.formats.cells import Cells
from stream_features.formats.options import ReadOptions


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
    host_is_home: np.ndarray = field(init=False)
    peer_is_home: np.ndarray = field(init=False)
    tcp_flags: np.ndarray = field(init=False)
    icmp_type: np.ndarray = field(init=False)
    direction: np.ndarray = field(init=False)  # how far the sensor's source is the client; see `orient`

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

    def reject(self, rows: np.ndarray, reason: str, detail: Callable[[int], str]) -> None:
        """The first fault found in a record is the one reported."""
        if rows.any():
            self.causes.append((reason, detail))
            self.fates[rows & (self.fates == 0)] = len(self.causes)
