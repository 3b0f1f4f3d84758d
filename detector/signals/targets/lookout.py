"""The target signal's part in the router."""

from typing import NamedTuple

import numpy as np
import polars as pl

from detector.signals.base import Stored
from detector.signals.targets import crowds, watch
from detector.signals.targets.loads import FLAGS_AT, ONE_WAY, RUNNING, SAMPLING_AT
from detector.signals.targets.reports import REPORT
from stream_features.flows import INTERIM, filled, gathered
from stream_features.packing import FLOW, Packer
from stream_features.pairing import Paired
from stream_features.pairing.held import OTHER_END
from stream_features.pairing.records import COUNTS
from stream_features.pairing.tables import ROW
from stream_features.rows import joined
from stream_features.table import clear

_ROOM = 256  # reports
_OTHER_WAY = OTHER_END | dict(zip(COUNTS, (*COUNTS[3:], *COUNTS[:3]), strict=True))


class Sighted(NamedTuple):
    reports: np.ndarray  # as FLOW rows
    causes: np.ndarray  # the record that each one shows
    records: pl.DataFrame


class Lookout:
    def __init__(self, packer: Packer) -> None:
        self._packer, self._store = packer, watch.new_store()
        self._crowds = np.zeros(crowds.MOST_CROWDS, crowds.CROWD)
        self._reports, self._causes = np.zeros(_ROOM, REPORT), np.zeros(_ROOM, np.int64)

    def stored(self) -> Stored:
        return {
            "targets": self._store.targets,
            "target_cells": self._store.cells,
            "target_sensors": self._store.heard,
            "crowds": self._crowds,
        }

    def forget(self) -> None:
        clear(self._store.targets)
        self._store.cells[:] = self._store.heard[:] = 0

    def see(self, records: pl.DataFrame, packed: np.ndarray, sensors: np.ndarray) -> Sighted | None:
        """Takes in records as they came, and gives the reports on them if there are any."""
        manners, sensors = _manners(records), sensors.copy()
        found, taken = [], 0
        while taken < len(packed):
            taken, made = watch.watch(
                self._store, packed, manners, sensors, taken, self._reports, self._causes
            )
            if made:
                found.append((self._reports[:made].view(FLOW).copy(), self._causes[:made].copy()))
                self._reports[:made] = 0
        if not found:
            return None
        causes = np.concatenate([part for _, part in found])
        return Sighted(joined([part for part, _ in found]), causes, records[causes])

    def tell(
        self, paired: Paired, packed: np.ndarray, sighted: Sighted | None
    ) -> tuple[pl.DataFrame, np.ndarray]:
        """The flows, marked, with the reports among them."""
        flows, stamps, _ = paired
        if sighted:
            places = stamps["cause"] if stamps.dtype == ROW else np.arange(len(packed))
            order = np.argsort(np.concatenate([places, sighted.causes]), kind="stable")
            flows = gathered(pl.concat([flows, sighted.records.select(flows.columns)]), order)
            packed = joined([packed, sighted.reports]).take(order)
        elif not len(packed) or self._crowds["until"].max() <= packed["clock"][0]:
            return flows, packed
        backwards = np.zeros(len(packed), np.bool_)
        crowds.mark(self._crowds, packed, packed.view(REPORT), backwards)
        return self._turned(flows, packed, backwards) if backwards.any() else (flows, packed)

    def _turned(
        self, flows: pl.DataFrame, packed: np.ndarray, backwards: np.ndarray
    ) -> tuple[pl.DataFrame, np.ndarray]:
        """Replies that nobody asked for become flows of their senders, or the target would seem to scan."""
        chosen = pl.Series(backwards)
        flows = flows.with_columns(
            *(flows[other].zip_with(chosen, flows[name]).alias(name) for name, other in _OTHER_WAY.items()),
            pl.when(~chosen).then("outcome"),
        )
        old = packed[backwards]
        new = self._packer.pack(flows.filter(chosen), old["clock"], old["now"])
        for name in ("start", "interim", "continued", "crowd"):
            new[name] = old[name]
        packed[backwards] = new
        return flows, packed


def _manners(records: pl.DataFrame) -> np.ndarray:
    manners = np.zeros(records.height, np.int64)
    for name, unit in (
        ("one_way", ONE_WAY),
        ("tcp_flags", 1 << FLAGS_AT),
        ("icmp_type", 1 << FLAGS_AT),
        ("sampling", 1 << SAMPLING_AT),
    ):
        if records[name].count():
            manners |= filled(records[name], 0) * unit
    if records["extent"].count():
        manners |= (filled(records["extent"], 0) == INTERIM) * RUNNING
    return manners
