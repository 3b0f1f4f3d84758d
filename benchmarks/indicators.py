"""A million indicators: the time to load them in each form, and what they add to each flow."""

import time
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl

from benchmarks.measure import Row, cpu_seconds, report
from benchmarks.traffic import Usual, detect, usual, write_zeek
from detector.config.detection import DetectionSettings
from detector.engine import Engine, Router
from detector.indicators.reading import read_indicators
from detector.signals.indicators.matching import LISTING, Indicators
from stream_features.formats import flow_batch

_BATCH = 50_000
_HITS = 10  # of the traffic's own peers are listed


def listed_values(count: int) -> pl.DataFrame:
    """Distinct: 55% IPv4 addresses, 5% networks from /22 to /30, 5% IPv6 and 35% domains."""
    rng, number = np.random.default_rng(0), pl.int_range(pl.len())
    bits = rng.choice(88 << 24, count, replace=False) + (11 << 24)
    frame = pl.DataFrame({"bits": bits, "share": rng.random(count), "length": rng.integers(22, 31, count)})
    address = pl.concat_str((pl.col("bits") // (1 << shift) % 256 for shift in (24, 16, 8, 0)), separator=".")
    share = pl.col("share")
    return frame.select(
        value=pl.when(share < 0.55)
        .then(address)
        .when(share < 0.6)
        .then(pl.format("{}/{}", address, "length"))
        .when(share < 0.65)
        .then(pl.format("2a0e:{}:{}::1", number // 10_000, number % 10_000))
        .otherwise(pl.format("cdn.site-{}.com", "bits")),
        type=pl.when(share < 0.6)
        .then(pl.lit("ipv4-addr"))
        .when(share < 0.65)
        .then(pl.lit("ipv6-addr"))
        .otherwise(pl.lit("domain-name")),
        number=number,
        until=pl.from_epoch(2_000_000_000 + number).dt.strftime("%Y-%m-%dT%H:%M:%S.000Z"),
    )


def write_forms(values: pl.DataFrame, folder: Path) -> dict[str, Path]:
    def written(name: str, head: str, row: pl.Expr, between: str = "\n", tail: str = "") -> Path:
        (folder / name).write_text(head + values.select(row.str.join(between)).item() + tail)
        return folder / name

    value = pl.col("value")
    stix = pl.struct(
        type=pl.lit("indicator"),
        id=pl.format("indicator--00000000-0000-4000-8000-{}", pl.col("number").cast(pl.String).str.zfill(12)),
        modified=pl.lit("2010-01-01T00:00:00.000Z"),
        pattern=pl.format("[{}:value = '{}']", "type", value),
        name=value,
        pattern_type=pl.lit("stix"),
        labels=pl.lit(["c2"]),
        confidence=80,
        valid_from=pl.lit("2010-01-01T00:00:00.000Z"),
        valid_until="until",
    ).struct.json_encode()
    misp = pl.struct(type=pl.lit("ip-dst"), value=value, to_ids=True).struct.json_encode()
    remarked = value.str.replace_all(".", "[.]", literal=True) + " # c2"
    return {
        "a plain list": written("plain.txt", "", value),
        "a defanged list with remarks": written("defanged.txt", "", remarked),
        "quoted CSV": written("table.csv", "ioc,tags,expires\n", pl.format('"{}","c2","{}"', value, "until")),
        "a STIX bundle": written("bundle.json", '{"objects": [', stix, ",", "]}"),
        "a MISP event": written("event.json", '{"Event": {"Attribute": [', misp, ",", "]}}"),
    }


def rows(scale: float = 1.0) -> list[Row]:
    count, table, traffic = round(1_000_000 * scale), [], usual(scale)
    flows = flow_batch(pl.concat([traffic.learning, traffic.learned]).with_columns(id=pl.lit("")))
    peers = flows["peer"].filter(~flows["peer"].str.starts_with(traffic.home[:3])).unique(maintain_order=True)
    with TemporaryDirectory() as folder:
        (own := Path(folder) / "own.txt").write_text("\n".join([*peers.tail(_HITS), "evil.example"]))
        hits = Indicators(read_indicators(own).frame).frame  # also loads the kernels
        for form, path in write_forms(listed_values(count), Path(folder)).items():
            began, cpu = time.perf_counter(), time.process_time()
            indicators = Indicators(read_indicators(path).frame)
            table.append(Row(f"load {count:,} from {form}", time.perf_counter() - began, "s", at_most=10))
            table.append(Row("  in CPU time", time.process_time() - cpu, "s"))
            assert indicators.frame.height == count
    indicators = Indicators(pl.concat([indicators.frame, hits]))
    held = indicators.frame.estimated_size() + sum(part.nbytes for part in indicators.index)
    table.append(Row("held", held / 2**20, "MiB"))

    detection = DetectionSettings(home=[traffic.home])

    def score(listed: Indicators | None) -> None:
        engine = Engine(detection)
        engine.be_brief()
        if listed:
            engine.watch(listed)
        for batch in flows.iter_slices(_BATCH):
            engine.process(batch)

    # Most of the cost is that of the incidents, so it is also measured without the entries that are met.
    (router := Router(detection)).watch(indicators)
    met = (
        router.route(flows).flows[LISTING].str.split("\t").list.get(1, null_on_oob=True).drop_nulls().unique()
    )
    unmet = Indicators(indicators.frame.filter(~pl.col("value").is_in(met.implode())))
    # In turns, so that a change in the machine's speed meets all.
    turns = [[cpu_seconds(partial(score, own), 1) for own in (indicators, unmet, None)] for _ in range(5)]
    *costs, bare = np.min(turns, axis=0) / flows.height * 1e6
    whole = _whole_cost(traffic)
    for cost, count in zip(costs, (len(met), 0), strict=True):
        table.append(
            Row(f"the engine's CPU a flow of {traffic.name}, {count} met", cost, "µs", "no list", bare)
        )
        table.append(
            Row("  with reading and writing", whole + cost - bare, "µs", "no list", whole, at_most=1.1)
        )
    return table


def _whole_cost(traffic: Usual) -> float:
    """The CPU µs that a flow adds to `detect`, from Zeek JSON to events, with no list."""
    with TemporaryDirectory() as name:
        first = write_zeek([traffic.learning], Path(name) / "first.json")
        whole = write_zeek([traffic.learning, traffic.learned], Path(name) / "whole.json")
        short, full = (
            min(detect(log, "--home", traffic.home).cpu for _ in range(3)) for log in (first, whole)
        )
    return 1e6 * (full - short) / traffic.learned.height


if __name__ == "__main__":
    report(rows, __doc__)
