"""What holds for any bytes at all. Hypothesis and atheris both check it."""

from functools import cache

import polars as pl

from stream_features.errors import UserError
from stream_features.flows import SCHEMA
from stream_features.formats import (
    REASONS,
    SKIPS,
    MessageDecoder,
    ReadOptions,
    find_inputs,
    flow_batch,
    read_flows,
)
from stream_features.formats.limits import EARLIEST, LATEST
from tests.support.sensors import SENSORS

OPTIONS = [
    ReadOptions(),
    ReadOptions(timezone="Europe/Prague", date_order="dmy", year=2024, sampling_rate=100, site="a"),
    ReadOptions(columns={"start": 1, "host": 2, "peer": 3, "port": 6}, one_way=True),
    ReadOptions(format="table", time_format="%Y-%m-%dT%H:%M:%S.%f%z"),
]
FLOWS = flow_batch(
    pl.DataFrame(
        {
            "start": [1_773_500_000_123_456, 1_773_500_001_000_000],
            "host": ["10.0.0.1", "2001:db8::1"],
            "peer": ["10.0.0.2", "2001:db8:1::2"],
            "proto": [6, 17],
            "port": [443, 53],
            "src_port": [50_000, 53],
            "bytes_sent": [1200, 70],
            "bytes_received": [5000, 0],
            "duration": [1_500_000, 0],
        }
    )
)


def seeds():
    texts = [sensor.write(FLOWS) for name, sensor in SENSORS.items() if name != "parquet"]
    return [(choice, text) for text in texts for choice in (0, 1)] + [(2, texts[-1]), (3, texts[-1])]


@cache
def _decoder(choice):
    return MessageDecoder(OPTIONS[choice])


def _check(decoded):
    flows = decoded.flows
    assert flows.schema == SCHEMA
    flows.to_arrow().validate(full=True)
    assert flows["id"].n_unique() == flows.height == len(decoded.index)
    assert flows["start"].is_between(EARLIEST, LATEST).all()
    assert set(decoded.skipped) <= set(SKIPS) and set(decoded.rejected["reason"]) <= set(REASONS)
    assert all(text.isprintable() for text in [*decoded.rejected["detail"], *decoded.notes])


def check_messages(data, choice):
    """The whole, and each line, as messages: together they fare as they do apart."""
    messages = [data, *data.split(b"\n")[:5]]
    ids = pl.Series([f"m{number}" for number in range(len(messages))])
    together = _decoder(choice).decode(messages, ids)
    _check(together)
    apart = [_decoder(choice).decode(messages[cut], ids[cut]) for cut in (slice(2), slice(2, None))]
    assert together.flows.equals(pl.concat([each.flows for each in apart]))
    assert together.rejected.drop("index").equals(pl.concat([each.rejected.drop("index") for each in apart]))
    accounted = {*together.index.tolist(), *together.rejected["index"]}
    assert len(accounted) + sum(together.skipped.values()) >= len(messages)
    return apart[0].flows


def check_file(data, choice, folder):
    (folder / "input").write_bytes(data)
    try:
        for decoded in read_flows(find_inputs([folder / "input"], OPTIONS[choice]), OPTIONS[choice]):
            _check(decoded)
    except UserError as error:
        assert str(error).isprintable()
