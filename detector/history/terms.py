"""What a search looks for: addresses, networks, and domains with all the names under them."""

from collections.abc import Iterable

import numpy as np
import polars as pl

from detector.history.totals import ASKED
from stream_features.networks import network_bits

_WIDE = pl.UInt128


class Terms:
    """Whatever is no address or network is taken for a name, as the history spells it."""

    def __init__(self, texts: Iterable[str]) -> None:
        self.texts = list(dict.fromkeys(texts))
        self.domains: list[str] = []
        ranges = []
        for text in self.texts:
            try:
                hi, lo, mask_hi, mask_lo = network_bits(text)
            except ValueError:
                self.domains.append(text)
            else:
                first = hi << 64 | lo
                ranges.append((first, first + 2**128 - 1 - (mask_hi << 64 | mask_lo), text))
        ranges = _innermost(ranges)
        low = [(first, min(last, 2**64 - 1)) for first, last, _ in ranges if first < 2**64]  # as IPv4 is
        self._firsts, self._lasts = np.array(low, np.uint64).reshape(-1, 2).T.copy()
        self._ranges = pl.DataFrame(ranges, {"from": _WIDE, "to": _WIDE, "matched": pl.String}, orient="row")

    def only_address(self) -> tuple[int, int] | None:
        """Its halves, if that is all."""
        if len(self.texts) == 1 and not self.domains:
            first, last, _ = self._ranges.row(0)
            if first == last and first >> 64 != ASKED:
                return divmod(first, 2**64)
        return None

    def near(self, keys: pl.DataFrame) -> pl.DataFrame:
        """A quick first sieve, which leaves all keys that match and few others."""
        hi, lo = keys["address_hi"].to_numpy(), keys["address_lo"].to_numpy()
        is_near = np.zeros(keys.height, np.bool_)
        if self._ranges.height:
            is_near = (hi > 0) | (self._firsts.searchsorted(lo, "right") > self._lasts.searchsorted(lo))
        if self.domains:
            is_near |= keys["peer_name"].str.contains_any(self.domains).fill_null(False).to_numpy()
        return keys.filter(is_near)

    def among_addresses(self, keys: pl.DataFrame) -> pl.DataFrame:
        """Those of the keys that match, each with the narrowest term that it has `matched`."""
        keys = keys.select("address_hi", "address_lo").filter(pl.col("address_hi") != ASKED)
        if self._ranges.is_empty():
            return keys.clear().with_columns(matched=pl.lit(None, pl.String))
        wide = keys["address_hi"].cast(_WIDE) * pl.Series([2**64], dtype=_WIDE) + keys["address_lo"].cast(
            _WIDE
        )
        places = self._ranges["to"].search_sorted(wide).clip(upper_bound=self._ranges.height - 1)
        inside = (self._ranges["from"][places] <= wide) & (wide <= self._ranges["to"][places])
        return keys.filter(inside).with_columns(self._ranges["matched"][places.filter(inside)]).unique()

    def among_names(self, names: pl.Series) -> pl.DataFrame:
        """Those of the names that match, each with the longest term that it has `matched`."""
        wanted = pl.Series(self.domains, dtype=pl.String).implode()
        rest, found = pl.DataFrame({"peer_name": names, "matched": names}).drop_nulls(), []
        while True:
            found.append(rest.filter(is_wanted := pl.col("matched").is_in(wanted)))
            parent = pl.col("matched").str.splitn(".", 2).struct[1].alias("matched")
            rest = rest.filter(~is_wanted).with_columns(parent).drop_nulls()
            if rest.is_empty():
                return pl.concat(found)


def _innermost(ranges: list[tuple[int, int, str]]) -> list[tuple[int, int, str]]:
    """Networks nest or lie apart. This cuts them into ranges in order, each of the narrowest there."""
    pieces, around, at = [], list[tuple[int, str]](), 0
    for first, last, text in [*sorted(ranges, key=lambda each: (each[0], -each[1])), (2**128, 2**128, "")]:
        while around and at < first:
            end, outer = around[-1]
            if at <= (stop := min(end, first - 1)):
                pieces.append((at, stop, outer))
                at = stop + 1
            if end < first:
                around.pop()
        around.append((last, text))
        at = first
    return pieces
