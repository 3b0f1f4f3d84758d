"""CPU time to decode a record of each format, beside our own JSON record.

A record longer than ours is allowed time in proportion to its length. A shorter one gets no allowance.
"""

import io
import tempfile
from functools import partial
from pathlib import Path

import polars as pl

from benchmarks.measure import Row, cpu_seconds, report
from detector.study.simulator import demo_traffic
from stream_features.formats import MessageDecoder, ReadOptions, find_inputs, read_flows
from tests.support.sensors import SENSORS

FLOWS = 120_000
POLL = 5000
UNIT = "µs a record"


def read_file(path: Path) -> int:
    batches = read_flows(find_inputs([path], ReadOptions()), ReadOptions())
    return sum(batch.flows.height + sum(batch.skipped.values()) for batch in batches)


def per_message(text: bytes, poll: int, count: int) -> float:
    messages, decoder = text.splitlines()[:count], MessageDecoder(ReadOptions())
    polls = [messages[at : at + poll] for at in range(0, len(messages), poll)]
    batches = [(values, pl.int_range(len(values), eager=True).cast(pl.String)) for values in polls]
    return cpu_seconds(lambda: [decoder.decode(*batch) for batch in batches]) / len(messages) * 1e6


def rows(scale: float = 1.0) -> list[Row]:
    flows = pl.concat(demo_traffic()).head(int(FLOWS * scale))
    costs, sizes = {}, {}
    with tempfile.TemporaryDirectory() as folder:
        for name, sensor in SENSORS.items():
            path = Path(folder) / "flows"
            size = path.write_bytes(sensor.write(flows))
            records = read_file(path)
            costs[name], sizes[name] = cpu_seconds(partial(read_file, path)) / records * 1e6, size / records

    own, rival = costs.pop("rhowatch"), "own record, by size"
    measured = [Row(f"read own record ({sizes['rhowatch']:.0f} B)", own, UNIT)]
    for name, cost in costs.items():
        allowed = own * max(sizes[name] / sizes["rhowatch"], 1)
        measured.append(Row(f"read {name} ({sizes[name]:.0f} B)", cost, UNIT, rival, allowed, at_most=2))

    for name in ("rhowatch", "zeek-json"):
        text = SENSORS[name].write(flows)
        parsing = cpu_seconds(lambda text=text: pl.read_ndjson(io.BytesIO(text))) / flows.height * 1e6
        work = f"decode {name} messages, {POLL:,} a poll"
        measured.append(
            Row(work, per_message(text, POLL, flows.height), UNIT, "polars, parsing alone", parsing)
        )
    measured.append(Row("decode one message a poll", per_message(text, 1, 200), UNIT))
    return measured


if __name__ == "__main__":
    report(rows, __doc__)
