"""Tables that are written a batch at a time, as JSON Lines or Parquet."""

from contextlib import suppress
from pathlib import Path

import polars as pl
import pyarrow as pa

from detector.engine.events import NEVER_NULL, to_ndjson
from detector.files.outputs import PendingOutput
from stream_features.errors import UserError

ROW_GROUP = 60_000
_UNCOPIED = pl.CompatLevel.newest()  # hands over strings as views
_RANDOM = ("uid", "community_id", "src_port", "duration", "gap_variance", "z")  # they hardly compress
_PACKED = ("ts", "bytes_sent", "bytes_received")  # as bits, which is quicker and no larger
JSON_SUFFIXES = (".ndjson", ".jsonl", ".json", "")


def check_suffix(flag: str, path: Path, suffixes: tuple[str, ...]) -> None:
    if path.suffix.lower() not in suffixes:
        raise UserError(f"{flag} {path}: the name must end in {' or '.join(filter(None, suffixes))}")


class JsonLines:
    def __init__(self, draft: PendingOutput) -> None:
        self._draft = draft

    def write(self, rows: pl.DataFrame) -> None:
        if rows.height:
            self._draft.write(to_ndjson(rows))

    def finish(self) -> None:
        pass

    def close(self) -> None:
        pass


class Parquet:
    def __init__(self, draft: PendingOutput, schema: pl.Schema) -> None:
        from pyarrow.parquet import ParquetWriter

        self._draft = draft
        self._waiting = pl.DataFrame(schema=schema)
        fields = self._waiting.to_arrow(compat_level=_UNCOPIED).schema
        self._schema = pa.schema(field.with_nullable(field.name not in NEVER_NULL) for field in fields)
        # Dictionaries and statistics on every column would double the cost of writing.
        with draft.writing():
            self._writer = ParquetWriter(
                draft.file,
                self._schema,
                compression={name: "none" if name in _RANDOM + _PACKED else "snappy" for name in schema},
                column_encoding={name: "DELTA_BINARY_PACKED" for name in _PACKED if name in schema},
                write_batch_size=1 << 14,
                use_dictionary=False,
                write_statistics=["ts"],
                store_schema=False,  # so that readers see plain strings
            )

    def write(self, rows: pl.DataFrame) -> None:
        self._waiting = self._waiting.vstack(rows)
        if self._waiting.height >= ROW_GROUP:
            self._flush()

    def finish(self) -> None:
        self._flush()
        with self._draft.writing():
            self._writer.close()

    def close(self) -> None:
        with suppress(OSError):  # only after another error, which is the one to report
            self._writer.close()

    def _flush(self) -> None:
        rows, self._waiting = self._waiting, self._waiting.clear()
        if rows.height:
            columns = rows.to_arrow(compat_level=_UNCOPIED).columns
            with self._draft.writing():
                self._writer.write_table(pa.Table.from_arrays(columns, schema=self._schema))


def open_table(draft: PendingOutput, schema: pl.Schema) -> JsonLines | Parquet:
    return Parquet(draft, schema) if draft.target.suffix.lower() == ".parquet" else JsonLines(draft)
