"""Finds the totals of some terms in the history's files."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple, TypeVar

import polars as pl

from detector.cores import cores
from detector.history.files import ENDS, Index, Part, both_ways, first_damaged, scan
from detector.history.terms import Terms
from detector.history.totals import COMPLETE
from detector.records.history import Searched
from detector.records.times import to_datetime
from stream_features.errors import UserError

Answer = TypeVar("Answer")

_ATTEMPTS = 5
_MOST_COMPARED = 48  # more would touch most row groups anyway
_ADDRESS = ["address_hi", "address_lo"]
FOUND = pl.Schema({**COMPLETE, "outbound": pl.Boolean(), "matched": pl.String(), "by_name": pl.Boolean()})


class Found(NamedTuple):
    searched: Searched
    totals: pl.LazyFrame  # each once, with what it `matched`, whether `by_name`, and `outbound` for its host


class History:
    """Reads beside the writer, and takes no lock. `saved` gives the index as it was last committed."""

    def __init__(self, folder: Path, saved: Callable[[], bytes | None]) -> None:
        self._folder, self.saved = folder, saved

    def has_any(self) -> bool:
        return bool(Index.decode(self.saved()).parts)

    def ask(self, terms: Terms, answer: Callable[[Found], Answer]) -> Answer:
        """Begins again if the writer deletes a file meanwhile."""
        cause: object = "it keeps changing"
        for _ in range(_ATTEMPTS):
            index = Index.decode(saved := self.saved())
            index.drop_missing(self._folder)
            if self.saved() == saved:
                since, until = map(to_datetime, period) if (period := index.period()) else (None, None)
                searched = Searched(terms=terms.texts, since=since, until=until)
                try:
                    return answer(Found(searched, self._find(terms, index.parts)))
                except (OSError, pl.exceptions.PolarsError) as error:
                    cause = str(error).splitlines()[0]
        if damaged := first_damaged(index.parts, self._folder):
            cause = f"{damaged.name} is damaged. Delete it to search the rest"
        raise UserError(f"cannot read the history in {self._folder}: {cause}")

    def _find(self, terms: Terms, parts: list[Part]) -> pl.LazyFrame:
        if not parts:
            return pl.LazyFrame(schema=FOUND)
        if address := terms.only_address():
            hi, lo = (pl.lit(half, pl.UInt64) for half in address)
            is_own_caller = ~pl.col("outbound") & (pl.col("other_hi") == hi) & (pl.col("other_lo") == lo)
            stored = scan(*(part.totals(self._folder) for part in parts))
            found = stored.filter(pl.col("address_lo") == lo, pl.col("address_hi") == hi).filter(
                ~is_own_caller
            )
            found = found.with_columns(matched=pl.lit(terms.texts[0]), by_name=False)
        else:
            found = self._find_by_keys(terms, parts)
        return found.with_columns(**ENDS).select(FOUND.names())

    def _find_by_keys(self, terms: Terms, parts: list[Part]) -> pl.LazyFrame:
        def near(number: int) -> pl.DataFrame:
            keys = pl.read_parquet(parts[number].keys(self._folder).read_bytes(), parallel="none")
            return terms.near(keys).with_columns(part=pl.lit(number))

        with ThreadPoolExecutor(cores()) as threads:
            keys = pl.concat(threads.map(near, range(len(parts))))
        addresses, named = terms.among_addresses(keys), terms.among_names(keys["peer_name"].unique())
        wanted = (
            keys.filter(_is_among(["address_lo"], addresses, named))
            .group_by("part")
            .agg(pl.col("address_lo").unique())
        )
        scans = [
            scan(parts[number].totals(self._folder)).filter(_is_any(lows)) for number, lows in wanted.rows()
        ]
        stored = pl.concat(scans or [scan(parts[0].totals(self._folder)).clear()])
        return _marked(stored, addresses.lazy(), named)


def found_in(totals: pl.DataFrame, terms: Terms) -> pl.DataFrame:
    """As `History` finds them, among totals in memory."""
    ends = (totals.select(address_hi=f"{end}_hi", address_lo=f"{end}_lo") for end in ("host", "peer"))
    addresses, named = terms.among_addresses(pl.concat(ends)), terms.among_names(totals["peer_name"].unique())
    near = totals.filter(_is_among(["host_lo", "peer_lo"], addresses, named))
    found = _marked(pl.concat(both_ways(near)).lazy(), addresses.lazy(), named)
    return found.with_columns(**ENDS).select(FOUND.names()).collect()


def _is_among(lows: list[str], addresses: pl.DataFrame, named: pl.DataFrame) -> pl.Expr:
    has_address = pl.any_horizontal(pl.col(lows).is_in(addresses["address_lo"].implode()))
    return has_address | pl.col("peer_name").is_in(named["peer_name"].implode())


def _is_any(lows: list[int]) -> pl.Expr:
    """polars passes over row groups by their bounds only for comparisons."""
    low = pl.col("address_lo")
    if len(lows) > _MOST_COMPARED:
        return low.is_in(pl.Series(lows, dtype=pl.UInt64).implode())
    return pl.any_horizontal(low == pl.lit(each, pl.UInt64) for each in lows)


def _marked(stored: pl.LazyFrame, addresses: pl.LazyFrame, named: pl.DataFrame) -> pl.LazyFrame:
    outbound, of_address = pl.col("outbound"), pl.col("matched").is_not_null()
    return (
        stored.join(addresses, on=_ADDRESS, how="left")
        .join(named.lazy(), on="peer_name", how="left", suffix="_name")
        .join(addresses, left_on=["other_hi", "other_lo"], right_on=_ADDRESS, how="left", suffix="_other")
        # A total whose host matches is taken from under that host.
        .filter(
            (outbound & of_address)
            | (
                ~outbound
                & pl.col("matched_other").is_null()
                & (of_address | pl.col("matched_name").is_not_null())
            )
        )
        .with_columns(matched=pl.coalesce("matched", "matched_name"), by_name=~of_address)
    )
