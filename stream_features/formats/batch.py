"""Flow batches from columns that need no checking."""

import numpy as np
import polars as pl

from stream_features.addresses import parse_addresses, spell_addresses
from stream_features.errors import UserError
from stream_features.flows import SCHEMA


def flow_batch(frame: pl.DataFrame) -> pl.DataFrame:
    """Complete a frame that has `start`, `host`, `peer` and any other columns of a flow batch.

    `start` is in microseconds, or a datetime (UTC if it has no zone). `id` defaults to the row number.

    >>> flow_batch(pl.DataFrame({"start": [0], "host": ["010.0.0.1"], "peer": ["::1"]}))["host"].item()
    '10.0.0.1'
    """
    given = {name: frame[name] for name in SCHEMA if name in frame.columns}
    if given["start"].dtype == pl.Datetime:
        given["start"] = given["start"].dt.epoch("us")
    if "id" not in given:
        given["id"] = pl.int_range(frame.height, eager=True)
    for side in ("host", "peer"):
        bits = _address_bits(given[side].cast(pl.String))
        given[side] = pl.Series(spell_addresses(bits))
        given[f"{side}_hi"], given[f"{side}_lo"] = pl.Series(bits[:, 0]), pl.Series(bits[:, 1])
    nothing = pl.repeat(None, frame.height, eager=True)
    return pl.DataFrame({name: given.get(name, nothing).cast(dtype) for name, dtype in SCHEMA.items()})


def _address_bits(addresses: pl.Series) -> np.ndarray:
    lengths = addresses.str.len_bytes().fill_null(0).to_numpy().astype(np.int32)
    ends = lengths.cumsum(dtype=np.int32)
    text = np.frombuffer(addresses.str.join("").item().encode(), np.uint8)
    bits, valid = parse_addresses(text, ends - lengths, ends)
    if not valid.all():
        raise UserError(f"{addresses.name} {addresses[int(valid.argmin())]!r} is not an IP address")
    return bits
