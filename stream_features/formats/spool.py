"""Flows that wait on disk, where there are too many to wait in memory."""

import io
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, NamedTuple

import polars as pl

from stream_features.errors import UserError


class Ticket(NamedTuple):
    offset: int
    size: int


class Spool:
    """One temporary file without a name, so that even a killed run leaves nothing behind."""

    def __init__(self) -> None:
        self._file: IO[bytes] | None = None

    def put(self, frame: pl.DataFrame) -> Ticket:
        packed = io.BytesIO()
        frame.write_ipc(packed, compression="lz4")
        with temporary_space():
            self._file = self._file or tempfile.TemporaryFile()  # noqa: SIM115
            ticket = Ticket(self._file.seek(0, io.SEEK_END), self._file.write(packed.getbuffer()))
            self._file.flush()
        return ticket

    def get(self, ticket: Ticket) -> pl.DataFrame:
        assert self._file
        self._file.seek(ticket.offset)
        return pl.read_ipc(self._file.read(ticket.size))

    def close(self) -> None:
        if self._file:
            self._file.close()


@contextmanager
def temporary_space() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UserError(f"cannot write a temporary file: {error.strerror}; TMPDIR names its folder") from None
