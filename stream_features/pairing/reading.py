"""Whole flows for those who look at input without scoring it."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np
import polars as pl

from stream_features.formats import Decoded
from stream_features.pairing.stage import Paired, Pairing
from stream_features.sensors import Sensors

_BUDGET = 256 << 20


def as_flows(batches: Iterable[Decoded], shifted: bool = False) -> Iterator[Decoded]:
    """The batches with their records joined, and the rest at the end. `shifted` corrects their times."""
    sensors, pairing = Sensors(), Pairing(_BUDGET)
    for batch in batches:
        if names := batch.flows["about"].count():
            skipped = batch.skipped | {"name": names}
            batch = replace(batch, flows=batch.flows.filter(pl.col("about").is_null()), skipped=skipped)
        stamps = sensors.stamp(batch.flows)
        stamps["clock"] = np.maximum.accumulate(stamps["clock"])  # no record is rejected for its year
        flows = _ended(pairing.pair(batch.flows, stamps), shifted)
        yield replace(
            batch, flows=flows, skipped=dict(Counter(batch.skipped) + Counter(pairing.take_skipped()))
        )
    if pairing.waiting:
        yield Decoded(_ended(pairing.flush(), shifted))


def _ended(paired: Paired, shifted: bool) -> pl.DataFrame:
    flows = paired.flows
    if shifted:
        flows = flows.with_columns(flows["start"] + pl.Series(paired.stamps["shift"].copy()))
    return flows if paired.rows is None else flows.filter(~paired.rows["interim"])
