"""Rows that are no flows go round the pairing, and keep their places among the flows."""

import numpy as np
import polars as pl

from stream_features.pairing.stage import Paired, Pairing
from stream_features.pairing.tables import ROW


def pair_among_others(pairing: Pairing, batch: pl.DataFrame, stamps: np.ndarray, clock: int) -> Paired:
    """As `Pairing.pair`. `clock` is that of the last flow that has come out."""
    if not batch["about"].count():
        return _pair(pairing, batch, stamps)
    is_flow = batch["about"].is_null().to_numpy()
    places, others = np.flatnonzero(is_flow), np.flatnonzero(~is_flow)
    paired = _pair(pairing, flows := batch.filter(is_flow), stamps[places])
    # Another row never moves the clock, so it has that of the flow before it.
    stamps["clock"][others] = clock
    if paired.flows is flows:
        np.maximum.accumulate(stamps["clock"], out=stamps["clock"])
        return Paired(batch, stamps)
    made = paired.stamps
    rows = np.zeros(len(made) + len(others), ROW)
    rows[: len(made)] = made
    for name in ("clock", "now", "shift"):
        rows[name][len(made) :] = stamps[name][others]
    rows["cause"] = np.append(places[made["cause"]], others)
    rows = rows.take(order := rows["cause"].argsort(kind="stable"))
    np.maximum.accumulate(rows["clock"], out=rows["clock"])
    return Paired(paired.flows.vstack(batch.filter(~is_flow))[order], rows, rows)


def _pair(pairing: Pairing, flows: pl.DataFrame, stamps: np.ndarray) -> Paired:
    """A flow that is one record keeps its MAC address, even where others in its batch were joined."""
    paired = pairing.pair(flows, stamps)
    if paired.rows is None or not flows["mac"].count():
        return paired
    macs = flows["mac"][paired.rows["cause"].copy()].scatter(np.flatnonzero(~paired.rows["unchanged"]), None)
    return paired._replace(flows=paired.flows.with_columns(macs))
