"""A site's name as a number, for keys and digests."""

import zlib

import numpy as np
import polars as pl


def site_code(site: str | None) -> int:
    return zlib.crc32(site.encode()) if site else 0


def site_codes(sites: pl.Series) -> np.ndarray | int:
    if sites.null_count() == len(sites):
        return 0
    codes = {site: site_code(site) for site in sites.drop_nulls().unique()}
    return sites.replace_strict(codes, default=0, return_dtype=pl.Int64).to_numpy()
