"""A batch of flows on its way through the shards."""

from functools import cached_property

import numpy as np
import polars as pl

from detector.signals.naming.texts import BatchNames
from stream_features.features import FEATURES
from stream_features.flows import A_FLOW, filled
from stream_features.kernels import brief_kernel, record

SCORE = record(
    rho="i4",  # -1 while learning
    distance="f4",
    p_value="f4",
    rule="i4",  # that muted it, from 1
    reference="i4",
    view_number="u1",
    anomaly="?",
)


class Batch:
    """Row i of every array is flow i. Shards write disjoint rows, so threads can share one."""

    def __init__(self, flows: pl.DataFrame, records: np.ndarray, views: int) -> None:
        self.flows = flows  # the columns that events and incidents show
        self.records = records  # FLOW
        self.names = BatchNames(flows)
        # The density rule fills these in, and events are made of them.
        self.features = np.empty((len(records), views), FEATURES)
        self.points = np.empty((len(records), views, 5), np.float32)
        self.past = np.empty((len(records), views), np.float32)  # how far past ε, in each view
        self.scores = np.zeros(len(records), SCORE)
        self.home = records["home"].copy()
        self.has_interim = bool(records["interim"].any())
        self._about = records["about"].copy()
        self.only_flows = not self._about.any()
        self.has_sites = bool(len(records)) and flows["site"].null_count() < len(records)

    @cached_property
    def sizes(self) -> np.ndarray:
        """int64[2, n]: the bytes that each flow sent and received, as logged, or 0."""
        return np.stack([filled(self.flows[name], 0) for name in ("bytes_sent", "bytes_received")])

    def about(self, kinds: tuple[int, ...], rows: np.ndarray) -> np.ndarray:
        """Those of the rows that are about one of these things."""
        if self.only_flows:
            return rows if A_FLOW in kinds else rows[:0]
        chosen = np.empty_like(rows)
        return chosen[: _choose(self._about, sum(1 << kind for kind in kinds), rows, chosen)]

    def finished(self, rows: np.ndarray) -> np.ndarray:
        """Those of the rows that are not the running total of a flow that goes on."""
        return rows[~self.records["interim"][rows]] if self.has_interim else rows


@brief_kernel
def _choose(about: np.ndarray, kinds: int, rows: np.ndarray, chosen: np.ndarray) -> int:
    """`kinds` has a bit for each. Returns how many rows it has chosen."""
    count = 0
    for row in rows:
        chosen[count] = row
        count += kinds >> about[row] & 1
    return count
