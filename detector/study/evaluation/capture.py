"""A capture in memory, since an evaluation goes over it many times."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from ipaddress import ip_address

import polars as pl

from stream_features.errors import UserError
from stream_features.formats import Input, ReadOptions, read_flows
from stream_features.pairing import as_flows


@dataclass(frozen=True)
class Capture:
    batches: list[pl.DataFrame]
    notes: list[str]  # on what could not be read


def read_capture(inputs: Sequence[Input], options: ReadOptions, benign: Sequence[str] = ()) -> Capture:
    """Flows with a label in `benign`, in any letter case, lose it."""
    attack = ~pl.col("label").str.to_lowercase().is_in(
        pl.Series(benign, dtype=pl.String).str.to_lowercase().implode()
    )
    batches, notes, left_out = [], [], Counter[str]()
    for decoded in as_flows(read_flows(inputs, options), shifted=True):
        if decoded.flows.height:
            batches.append(decoded.flows.with_columns(pl.when(attack).then("label")))
        left_out.update({f"skipped as {why}": count for why, count in decoded.skipped.items()})
        left_out.update(
            {f"rejected as {why}": count for why, count in decoded.rejected["reason"].value_counts().rows()}
        )
        notes += decoded.notes
    notes = [*(f"{count:,} {what}" for what, count in left_out.items()), *dict.fromkeys(notes)]
    if not batches:
        raise UserError(f"no flow could be read: {'; '.join(notes) or 'the input is empty'}")
    return Capture(batches, notes)


def calls_to(controllers: Sequence[str], capture: Capture) -> pl.DataFrame:
    """The flows to these addresses, of the one host that has most of them."""
    try:
        addresses = [str(ip_address(address)) for address in controllers]
    except ValueError as error:
        raise UserError(f"--controller: {error}") from None
    calls = pl.concat(flows.filter(pl.col("peer").is_in(addresses)) for flows in capture.batches)
    if calls.is_empty():
        raise UserError(f"the recording has no flow to {' or '.join(addresses)}")
    return calls.filter(pl.col("host") == pl.col("host").mode().min())
