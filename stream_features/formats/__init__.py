"""Bytes in, flow batches out: one declaration a format, shared by files, messages and frames."""

from stream_features.formats.batch import flow_batch
from stream_features.formats.catalog import NAMES
from stream_features.formats.decoded import REASONS, SKIPS, Decoded, explain
from stream_features.formats.inputs import Input, find_inputs
from stream_features.formats.messages import MessageDecoder, warm_up
from stream_features.formats.options import ReadOptions
from stream_features.formats.reading import NoFlows, read_flows, read_frame
from stream_features.formats.record import RECORD_SCHEMA, write_records

__all__ = [
    "NAMES", "REASONS", "RECORD_SCHEMA", "SKIPS", "Decoded", "Input", "MessageDecoder", "NoFlows",
    "ReadOptions", "explain", "find_inputs", "flow_batch", "read_flows", "read_frame", "warm_up",
    "write_records",
]  # fmt: skip
