"""A source's last good list, in the form that outlasts a restart."""

import io
from dataclasses import dataclass, field
from typing import Self

import msgspec
import polars as pl

from detector.indicators.entries import SCHEMA
from stream_features.errors import StateError, UserError

VERSION = 1


class _Stored(msgspec.Struct):
    version: int
    loaded: float = 0
    marks: dict[str, str] = {}
    notes: list[str] = []
    frame: bytes = b""  # Parquet


@dataclass(frozen=True)
class Kept:
    frame: pl.DataFrame = field(default_factory=SCHEMA.to_frame)
    notes: list[str] = field(default_factory=list)  # on what the last reading left out
    marks: dict[str, str] = field(default_factory=dict)  # by which the source tells what has changed since
    loaded: float = 0  # seconds since 1970

    def encode(self) -> bytes:
        self.frame.write_parquet(file := io.BytesIO(), compression_level=1, statistics=False)
        return msgspec.msgpack.encode(_Stored(VERSION, self.loaded, self.marks, self.notes, file.getvalue()))

    @classmethod
    def decode(cls, content: bytes) -> Self:
        try:
            stored = msgspec.msgpack.decode(content, type=_Stored)
            if stored.version > VERSION:
                raise StateError("its last good list was kept by a newer rhowatch")
            frame = pl.read_parquet(io.BytesIO(stored.frame)).select(SCHEMA.names()).cast(SCHEMA)
        except (msgspec.DecodeError, pl.exceptions.PolarsError, OSError):
            raise StateError("its last good list is corrupt") from None
        return cls(frame, stored.notes, stored.marks, stored.loaded)


class PartlyFetched(UserError):
    """A failure, beside which some of the list could still be brought up to date."""

    def __init__(self, cause: str, kept: Kept) -> None:
        super().__init__(cause)
        self.kept = kept
