"""How many flows carry their names, judged by a plain reading of the same Zeek logs."""

import argparse
import gzip
import json
import resource
from collections import Counter, defaultdict
from collections.abc import Iterator
from ipaddress import ip_address
from pathlib import Path
from typing import Any

import polars as pl

from detector.config.detection import DetectionSettings
from detector.engine import Engine
from stream_features.flows import A_LOOKUP
from stream_features.formats import ReadOptions, find_inputs, flow_batch, read_flows

_BATCH = 20_000


def _records(folder: Path, log: str) -> Iterator[dict[str, Any]]:
    for path in folder.glob(f"{log}.*gz"):
        with gzip.open(path, "rt") as lines:
            for line in lines:
                if line.startswith("#fields"):
                    fields = line.split()[1:]
                elif line.startswith("{"):
                    yield json.loads(line)
                elif not line.startswith("#"):
                    record = {k: v for k, v in zip(fields, line[:-1].split("\t"), strict=True) if v != "-"}
                    yield record | {"answers": record.get("answers", "").split(",")}


def _events(folder: Path) -> pl.DataFrame:
    engine, options = Engine(DetectionSettings()), ReadOptions()
    results = [engine.process(batch.flows) for batch in read_flows(find_inputs([folder], options), options)]
    return pl.concat(result.events for result in (*results, engine.flush()))


def coverage(folder: Path) -> Counter[str]:
    given, by_host, by_uid = defaultdict(set), defaultdict(set), {}
    for log, field in (("dns", "query"), ("ssl", "server_name"), ("http", "host")):
        for record in _records(folder, log):
            if name := record.get(field, "").lower():
                for peer in record.get("answers", []) if log == "dns" else [record["id.resp_h"]]:
                    given[peer].add(name)
                    by_host[record["id.orig_h"], peer].add(name)
                if log != "dns":
                    by_uid.setdefault(record["uid"], name)
    counts = Counter[str]()
    for host, peer, uid, name in _events(folder)["host", "peer", "uid", "peer_name"].iter_rows():
        counts["named as the logs never name that peer for that host"] += name not in {
            None,
            *by_host[host, peer],
        }
        counts["not named as their own TLS or HTTP record says"] += name != by_uid.get(uid, name)
        if ip_address(peer).is_global and given[peer]:
            counts["outside flows whose peer has a name in the logs"] += 1
            counts["  of those, named"] += bool(name)
            counts["  of those, whose own host used a name for the peer"] += bool(by_host[host, peer])
    return counts


def write_busy_logs(folder: Path, count: int, sites: int) -> None:
    """A thousand flows a second, each with a lookup and a TLS record, as Zeek's JSON."""
    row = pl.int_range(count)
    site = row * 7919 % sites
    name = pl.format("www.site{}.com", site)
    peer = pl.format("32.{}.{}.{}", site // 65536, site // 256 % 256, site % 256)
    ends = {
        "id.orig_h": pl.format("10.0.{}.{}", row % 8, row.hash(2) % 250),
        "id.orig_p": 1024 + row % 60_000,
    }
    web = ends | {"id.resp_h": peer, "id.resp_p": 443}
    dns = ends | {"id.resp_h": pl.lit("10.9.0.53"), "id.resp_p": 53, "proto": pl.lit("udp"), "query": name}
    sizes = {
        f"{side}_{unit}": 900 + row % 99
        for side in ("orig", "resp")
        for unit in ("bytes", "ip_bytes", "pkts")
    }
    answers = {"answers": pl.concat_list(pl.lit("cdn.example.net"), peer), "TTLs": pl.lit([300.0, 60.0])}
    logs = {
        "conn": web | sizes | {"proto": pl.lit("tcp"), "duration": 0.5, "conn_state": pl.lit("SF")},
        "dns": dns | answers | {"qtype_name": pl.lit("A"), "rcode_name": pl.lit("NOERROR"), "rtt": 0.01},
        "ssl": web | {"version": pl.lit("TLSv13"), "server_name": name, "established": True},
    }
    for log, fields in logs.items():
        records = pl.select(ts=1.7e9 + row / 1000, uid=pl.format("C{}", row.hash(3)), **fields)
        records.write_ndjson(folder / f"{log}.json")


def flood(count: int, memory_mb: int) -> str:
    """Distinct names, each with an address of its own."""
    engine, row = Engine(DetectionSettings(memory_mb=memory_mb)), pl.int_range(_BATCH)
    for first in range(0, count, _BATCH):
        number = (row + first).cast(pl.String).str.zfill(32)
        rows = pl.select(
            start=row + 17 * 10**14,
            host=pl.format("10.0.0.{}", row % 250),
            peer=pl.lit("10.9.0.53"),
            about=A_LOOKUP,
            peer_name=number + ".example.com",
            answers=number.str.decode("hex"),
        )
        engine.process(flow_batch(rows))
        if not first:
            before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    grown = (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) >> 10
    return f"{count:,} names, memory_mb = {memory_mb}: {grown} MB more than after the first {_BATCH:,}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", type=Path, nargs="*", help="each with gzipped conn, dns and ssl logs")
    parser.add_argument("--flood", type=int, default=0, help="distinct names, for the memory")
    parser.add_argument("--memory-mb", type=int, default=DetectionSettings().memory_mb)
    arguments = parser.parse_args()
    if arguments.flood:
        print(flood(arguments.flood, arguments.memory_mb))
    for each in arguments.folders:
        print(each.name)
        for what, count in coverage(each).items():
            print(f"{count:>10,}  {what}")
