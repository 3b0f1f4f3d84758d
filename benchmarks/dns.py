"""What names find, and what they do to the link signal: `python -m benchmarks.dns`.

The captures are read from the folder that RHOWATCH_SAMPLES names, at the default settings.
"""

import os
from datetime import datetime
from pathlib import Path

import msgspec

from benchmarks.links import INFECTIONS, KINDS, Watched, watch
from benchmarks.quality import Bench, Check, Findings, main
from detector.study.evaluation import report
from stream_features.formats import ReadOptions, find_inputs, read_flows

CAPTURES = ("m57", "motd-taidoor", "motd-numinon", "forge-office")
DNS_KINDS = {"dns tunnel": "dns_tunnel", "generated domains": "generated_domains"}


def _watched(*paths: Path) -> Watched:
    batches = read_flows(find_inputs(paths, ReadOptions()), ReadOptions())
    return watch(batch.flows for batch in batches if batch.flows.height)


def captures(bench: Bench) -> Findings:
    """Captures with their name logs, and without"""
    data, rows = Path(os.environ["RHOWATCH_SAMPLES"], "data"), []
    attacks = msgspec.json.decode((data / "forge-office-truth.json").read_bytes())
    hostile = {attack["peer"] for attack in attacks} | {peer for each in INFECTIONS for peer in each.peers}
    expected = {
        (each["host"], DNS_KINDS[each["kind"]]): each for each in attacks if each["kind"] in DNS_KINDS
    }
    for name in CAPTURES:
        bare, named = _watched(*(data / name).glob("conn.*")), _watched(data / name)
        found = {
            (incident.host, reason.kind): incident.opened_at
            for incident in named.incidents
            for reason in incident.reasons
            if reason.kind in DNS_KINDS.values()
        }
        false = len(found.keys() - expected.keys())
        yield Check(f"{name}: false DNS incidents", false, "none", not false)
        for key, attack in expected.items() if name == "forge-office" else ():
            after = key in found and (found[key] - datetime.fromisoformat(attack["start"])).total_seconds()
            yield Check(f"{name}: {attack['kind']}", report.span(after or None), "raised", key in found)
        for logs, seen in (("without", bare), ("with", named)):
            peers = {r.peer for incident in seen.incidents for r in incident.reasons if r.kind in KINDS}
            harmless = [row.score for row in seen.hunt if row.peer not in hostile]
            counts = len(peers & hostile), len(peers - hostile), len(harmless), sum(s > -5 for s in harmless)
            rows.append((name, logs, *counts, harmless[0]))
    header = "capture", "names", "controllers raised", "false", "harmless links", "over −5", "the best"
    yield report.markdown(header, rows)


if __name__ == "__main__":
    main({"captures": captures}, __doc__)
