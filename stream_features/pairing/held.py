"""The addresses and text of waiting records, which kernels know only by a serial number."""

import numpy as np
import polars as pl

from stream_features.flows import SCHEMA

_ENDS = (
    ("host", "peer"), ("host_hi", "peer_hi"), ("host_lo", "peer_lo"), ("src_port", "port"),
    ("host_is_home", "peer_is_home"),
)  # fmt: skip
OTHER_END = {one: other for pair in _ENDS for one, other in (pair, pair[::-1])}
TEXTS = ("site", "uid", "flow_id", "community_id", "label", "application", "sensor")
NAMING = ("id", *OTHER_END, *TEXTS, "proto", "sampling")  # what a flow takes from one of its records
NO_NAMES = pl.DataFrame(schema={name: SCHEMA[name] for name in NAMING} | {"serial": pl.Int64})

_SMALL = 1 << 14  # rows


def names_of(batch: pl.DataFrame, serials: np.ndarray) -> pl.DataFrame:
    return pl.DataFrame([*(batch[name] for name in NAMING), pl.Series("serial", serials)])


class Held:
    """Kept in a few pieces, so that no small batch costs a copy of them all."""

    def __init__(self) -> None:
        self._pieces: list[pl.DataFrame] = []

    def add(self, names: pl.DataFrame) -> None:
        """Their serials are above all those held."""
        pieces = self._pieces
        while pieces and pieces[-1].height < min(2 * names.height, _SMALL):
            names = pl.concat([pieces.pop(), names], rechunk=True)
        if names.height:
            pieces.append(names)

    def take(self, serials: np.ndarray) -> pl.DataFrame:
        owners = np.searchsorted([piece["serial"][0] for piece in self._pieces], serials, "right") - 1
        order = np.argsort(owners, kind="stable")
        used, firsts = np.unique(owners[order], return_index=True)
        parts = [
            self._pieces[owner][self._pieces[owner]["serial"].to_numpy().searchsorted(wanted)]
            for owner, wanted in zip(used.tolist(), np.split(serials[order], firsts[1:]), strict=False)
        ]
        return pl.concat(parts)[np.argsort(order)] if len(parts) > 1 else (*parts, NO_NAMES)[0]

    def keep(self, serials: np.ndarray) -> pl.DataFrame:
        """Lets go of all others, and returns these. A piece at a time, so that no more is held twice."""
        serials, pieces, self._pieces = np.sort(serials), self._pieces[::-1], []
        while pieces:
            piece = pieces.pop()
            own = piece["serial"].to_numpy()
            wanted = serials[serials.searchsorted(own[0]) : serials.searchsorted(own[-1], "right")]
            for first in range(0, len(wanted), _SMALL):
                kept = piece[own.searchsorted(wanted[first : first + _SMALL])]
                # Only a copy lets go of the text of the batches that the rows came in.
                self.add(kept.with_columns(pl.col(pl.String) + "").rechunk())
        return pl.concat(self._pieces or [NO_NAMES], rechunk=False)
