"""Short ways for tests to read input."""

import json

import polars as pl

from stream_features.formats import MessageDecoder, ReadOptions, find_inputs, read_flows, read_frame
from stream_features.formats.decoded import join
from stream_features.pairing import as_flows


def read_paths(*paths, **options):
    options = ReadOptions(**options)
    return join(list(read_flows(find_inputs(paths, options), options)))


def read_whole(frame, first_row=0, **options):
    return join(list(read_frame(frame, ReadOptions(**options), first_row)))


def joined(decoded):
    """With its records joined into flows."""
    return join(list(as_flows([decoded])))


def read_text(folder, content, name="flows", **options):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_paths(folder / name, **options)


def decode(*messages, **options):
    """Messages may be bytes, text, None, or what is to be written as JSON."""
    texts = [json.dumps(each) if isinstance(each, dict | list) else each for each in messages]
    values = [each.encode() if isinstance(each, str) else each for each in texts]
    ids = pl.Series([f"m{number}" for number in range(len(values))], dtype=pl.String)
    return MessageDecoder(ReadOptions(**options)).decode(values, ids)


def utc(text):
    return pl.Series([text]).str.to_datetime(time_unit="us").dt.epoch("us").item()
