"""Bytes in, flow batches out: one declaration a format, shared by files, messages and frames."""

from stream_features.formats.batch import flow_batch
from stream_features.formats.record import RECORD_SCHEMA, write_records

__all__ = ["RECORD_SCHEMA", "flow_batch", "write_records"]
