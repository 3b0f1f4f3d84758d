"""How many flows carry their names, judged by a plain reading of the same Zeek logs, and what names cost."""

import argparse
import gzip
import json
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from ipaddress import ip_address
from pathlib import Path
from typing import Any

import polars as pl

from detector.config.detection import DetectionSettings
from detector.engine import Engine
from stream_features.formats import ReadOptions, find_inputs, read_flows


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


def _run(paths: list[Path]) -> tuple[pl.DataFrame, int, float]:
    """The events, how many name records were read, and the CPU seconds."""
    engine, options, began = Engine(DetectionSettings()), ReadOptions(), time.process_time()
    engine.be_brief()
    results = [engine.process(batch.flows) for batch in read_flows(find_inputs(paths, options), options)]
    results.append(engine.flush())
    seconds = time.process_time() - began
    return pl.concat(r.events for r in results), sum(r.skipped.get("name", 0) for r in results), seconds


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
    for host, peer, uid, name in _run([folder])[0]["host", "peer", "uid", "peer_name"].iter_rows():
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


def cost(folder: Path, runs: int) -> str:
    conn = list(folder.glob("conn.*"))
    tries = [(_run(conn), _run([folder])) for _ in range(runs)]
    (events, _, _), (_, names, _) = tries[0]
    alone, beside = (min(each[which][2] for each in tries) for which in (0, 1))
    return f"CPU: {1e6 * alone / events.height:.1f} µs a flow, {1e6 * (beside - alone) / names:.1f} µs a name"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", type=Path, nargs="+", help="each with gzipped conn, dns and ssl logs")
    parser.add_argument("--runs", type=int, default=0, help="of each, for the cost")
    arguments = parser.parse_args()
    for each in arguments.folders:
        print(each.name)
        for what, count in coverage(each).items():
            print(f"{count:>10,}  {what}")
        if arguments.runs:
            print(cost(each, arguments.runs))
