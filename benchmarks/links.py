"""The link signal's figures, against their targets: `python -m benchmarks.links [PART...]`.

The captures are read from the folder that RHOWATCH_SAMPLES names. All parts use the default settings.
"""

import os
import time
from collections.abc import Iterable, Sequence
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np
import polars as pl

from benchmarks.controllers import CONTROLLERS, HARMLESS, HOUR, own_peers
from benchmarks.quality import BOT, CAMPUS, Bench, Check, Findings, main
from detector.config.detection import DetectionSettings
from detector.engine import Engine
from detector.engine.router import Router
from detector.records.hunt import HuntRow
from detector.records.incident import Incident
from detector.records.times import to_micros
from detector.signals.base import Context, Stage
from detector.signals.batch import Batch
from detector.signals.links.signal import Exchange, Links
from detector.study.evaluation import report
from detector.study.evaluation.rita import Rita
from detector.study.evaluation.splice import Splicer
from detector.study.simulator import Attack, in_end_order, overlay
from stream_features.flows import SECOND
from stream_features.table import size

KINDS = ("beacon", "long_session")
DEFAULT = DetectionSettings()
FORGE = "forge-office/conn.json.gz"


class Infection(NamedTuple):
    capture: str
    host: str
    peers: tuple[str, ...]
    fast: bool = False  # it calls at least once a minute


INFECTIONS = (
    Infection("motd-taidoor", "192.168.99.51", ("104.248.234.238",), fast=True),
    Infection("motd-numinon", "192.168.2.115", ("64.23.212.29",), fast=True),
    Infection("iot23-8-1.csv.gz", "192.168.100.113", ("128.185.250.50", "178.128.185.250"), fast=True),
    Infection("iot23-20-1.csv.gz", "192.168.100.103", ("66.85.157.90",)),
    Infection("iot23-34-1.conn.log.gz", "192.168.1.195", ("185.244.25.235",), fast=True),
)


class Watched(NamedTuple):
    incidents: list[Incident]  # the last state of each
    named: dict[tuple[str, str], float]  # hours from a link's first flow until a reason named it
    hunt: list[HuntRow]

    def hosts(self, kinds: Sequence[str] = ()) -> set[str]:
        return {
            incident.host
            for incident in self.incidents
            if incident.home and any(not kinds or reason.kind in kinds for reason in incident.reasons)
        }

    def place(self, host: str, peers: Sequence[str]) -> int:
        return next(n for n, row in enumerate(self.hunt, 1) if row.host == host and row.peer in peers)


def watch(batches: Iterable[pl.DataFrame], detection: DetectionSettings = DEFAULT) -> Watched:
    engine, latest = Engine(detection), dict[str, Incident]()
    moments: dict[tuple[str, str], datetime] = {}
    changes = [change.incident for flows in batches for change in engine.process(flows).changes]
    for incident in (*changes, *engine.incidents()):
        latest[incident.id] = incident
        for reason in incident.reasons:
            if reason.kind in KINDS and reason.peer:
                moments.setdefault((incident.host, reason.peer), incident.last_seen)
    hunt = list(engine.hunt())
    latest_first = sorted(hunt, key=lambda row: row.first_seen, reverse=True)
    firsts = {(row.host, row.peer): row.first_seen for row in latest_first}  # the earliest of a peer's ports
    named = {
        link: (moment - firsts.get(link, moment)).total_seconds() / HOUR for link, moment in moments.items()
    }
    return Watched(list(latest.values()), named, hunt)


def infections(bench: Bench) -> Findings:
    """Real malware that calls home"""
    rows = []
    for name, host, peers, fast in INFECTIONS:
        batches = bench.capture(name)
        seen = watch(batches)
        hours = min((after for (_, peer), after in seen.named.items() if peer in peers), default=np.inf)
        others = [peer for _, peer in seen.named if peer not in peers]
        ours, theirs = seen.place(host, peers), _rita_place(batches, pl.Series([host]), host, peers)
        harmless = next((row.score for row in seen.hunt if row.peer not in peers), None)
        rows.append((name, report.span(hours * HOUR), seen.hunt[ours - 1].score, harmless, ours, theirs))
        met = hours < (3 if fast else 24) and not others and ours == 1
        yield Check(
            name, f"{hours:.1f} h, {len(others)} other peers, place {ours}", "named alone, first", met
        )
    header = "capture", "named after", "score", "best other link", "place in the hunt", "place by RITA"
    yield report.markdown(header, rows)
    seen = watch(bench.capture("ctu-botnet-4.conn.log.gz"))
    texts = [
        reason.text for incident in seen.incidents for reason in incident.reasons if reason.kind in KINDS
    ]
    slow = sum(any(f"every {minutes} min" in text for minutes in range(27, 36)) for text in texts)
    yield Check(
        "ctu-botnet-4: reasons that name a half-hourly peer", f"{slow} of {len(texts)}", "1", slow > 0
    )


def _rita_place(batches: list[pl.DataFrame], home: pl.Series, host: str, peers: Sequence[str]) -> int | None:
    ranked = Rita(batches, home).peaks().with_row_index("place", 1)
    return ranked.filter(pl.col("peer").is_in(peers), host=host).select(pl.min("place")).item()


def quiet(bench: Bench) -> Findings:
    """Hosts that are raised for their links, and for anything, where nothing is known to be wrong"""
    for name, most, settings, options in (
        ("m57", 0, DEFAULT, {}),
        ("dapt2020-monday.cicflowmeter.csv.gz", None, DEFAULT, {}),
        ("stratosphere-008.conn.log.gz", None, CAMPUS, {}),
        ("stratosphere-010.conn.log.gz", None, CAMPUS, {}),
        ("chinavis2016-backbone.csv.gz", None, DetectionSettings(home=["10.0.0.0/8"]), {"one_way": True}),
    ):
        yield _false_hosts(name, watch(bench.capture(name, **options), settings), set(), most)
    seen = watch(bench.capture(FORGE))
    truth = msgspec.json.decode(
        Path(os.environ["RHOWATCH_SAMPLES"], "data/forge-office-truth.json").read_bytes()
    )
    yield _false_hosts("forge-office", seen, {attack["host"] for attack in truth}, 2)
    for attack in (attack for attack in truth if "beacon" in attack["kind"]):
        hours = seen.named.get((attack["host"], attack["peer"]))
        yield Check(
            f"forge-office's {attack['kind']}", report.span(hours and hours * HOUR), "found", bool(hours)
        )


def campus(bench: Bench) -> Findings:
    """CTU-13 scenario 6, as it is and with its lasting links continued for a day"""
    flows, controller = pl.concat(bench.campus), ("91.212.135.158",)
    home = flows["host"].filter(flows["host"].str.starts_with("147.32.")).unique()
    seen = watch(bench.campus, CAMPUS)
    yield _false_hosts("as it is", seen, {BOT}, 3)
    place = seen.place(BOT, controller)
    yield Check("the controller's place in the hunt", place, "top 3", place <= 3)
    yield Check("its place by RITA", _rita_place(bench.campus, home, BOT, controller))
    yield Check("it is named after", report.span(seen.named.get((BOT, *controller), np.inf) * HOUR))
    called = (pl.col("start") // (300 * SECOND)).n_unique() >= 10
    for name, lasting in (
        ("links with flows in ten 5-minute slots", called),
        ("those, and links held open for an hour", called | (pl.col("duration").sum() > HOUR * SECOND)),
    ):
        seen = watch([*bench.campus, *_continued(flows, home, lasting).iter_slices(50_000)], CAMPUS)
        yield _false_hosts(f"continued: {name}", seen, {BOT}, len(home) * 2 // 100)


def _continued(flows: pl.DataFrame, home: pl.Series, lasting: pl.Expr) -> pl.DataFrame:
    """Repeats the flows of each lasting link to the outside that was alive in the last 20 minutes."""
    begin, end = flows.select(pl.min("start"), end=pl.max("start")).row(0)
    link, start = ("host", "peer", "port"), pl.col("start")
    outward = flows.filter(pl.col("host").is_in(home.implode()), ~pl.col("peer").str.starts_with("147.32."))
    alive = (start + pl.col("duration")).max() > end - 1200 * SECOND
    kept = outward.filter((lasting & alive).over(link))
    copies = (kept.with_columns(start + (end - start.min().over(link)) * copy) for copy in range(1, 30))
    return pl.concat(copies).filter(start < begin + 24 * HOUR * SECOND).sort("start")


def _false_hosts(name: str, seen: Watched, guilty: set[str], most: int | None) -> Check:
    links, every = len(seen.hosts(KINDS) - guilty), len(seen.hosts() - guilty)
    target = () if most is None else (f"at most {most}", every <= most)
    return Check(f"{name}: other hosts raised", f"{links} for links, {every} in all", *target)


def splices(bench: Bench) -> Findings:
    """New beacons and sessions on real hosts, beside RITA's scoring with as many hosts falsely accused"""
    forge = bench.capture(FORGE)
    # Its own attacks, which would count as false alarms, are all on its last day.
    end = forge[0]["start"][0] + 60 * HOUR * SECOND
    forge = [early for flows in forge if (early := flows.filter(pl.col("start") < end)).height]
    offices, rows, misses = Splicer(forge, DEFAULT), [], np.zeros(2, int)
    for name, batches, splicer, kind, within in (
        ("campus", bench.campus, bench.splicer, "beacon", HOUR),
        ("forge-office", forge, offices, "slow_beacon", 8 * HOUR),
        ("forge-office", forge, offices, "long_session", 13 * HOUR),
    ):
        rita = Rita.beside(batches, splicer.clean)
        ours, theirs = [], []
        for seed in range(bench.first_seed, bench.first_seed + bench.seeds):
            attacks = _with_time_to_run(next(splicer.planner.runs(seed, [kind], 20)), batches, within)
            ours += [delay for delay in splicer.attempt(attacks, seed)["delay"]]
            theirs += [rita.delay(splicer.planner.flows(one, seed), within) for one in attacks]
        found = [
            [delay for delay in delays if delay is not None and delay <= within] for delays in (ours, theirs)
        ]
        misses += [len(ours) - len(delays) for delays in found]
        shares = [report.share(len(delays), len(ours)) for delays in found]
        rows.append((name, kind, report.span(within), shares[0], report.span(np.median(found[0])), shares[1]))
        target = ("90%", len(found[0]) >= 0.9 * len(ours)) if "beacon" in kind else ()
        yield Check(f"{name}: {kind} found", shares[0], *target)
    yield report.markdown(("capture", "attack", "within", "found", "median time", "found by RITA"), rows)
    yield Check(
        "misses, ours and RITA's", f"{misses[0]} and {misses[1]}", "at most half", 2 * misses[0] <= misses[1]
    )


def _with_time_to_run(attacks: list[Attack], batches: list[pl.DataFrame], within: int) -> list[Attack]:
    """Each at the hardest jitter that its kind is asked to bear."""
    last = batches[-1]["start"][-1] - within * SECOND
    jitters = {"beacon": 0.3, "slow_beacon": 0.5}
    return [replace(one, jitter=jitters.get(one.kind)) for one in attacks if to_micros(one.start) <= last]


def shapes(bench: Bench) -> Findings:
    """Made-up controllers and harmless programs on forge-office's desks, logged as their flows end"""
    batches = bench.capture(FORGE)
    flows = pl.concat(batches)
    begin, hosts = flows["start"][0], flows["host"].unique().sort()
    desks = hosts.filter(hosts.str.starts_with("10.41.10.")).to_list()
    callers = CONTROLLERS | HARMLESS
    delays: dict[tuple[str, int], list[float]] = {(name, hour): [] for name in callers for hour in (30, 0)}
    for seed in range(bench.first_seed, bench.first_seed + bench.seeds):
        for hour in (30, 0):
            free = np.random.default_rng(seed).permutation(desks).tolist()
            laid = []
            for number, (name, caller) in enumerate(callers.items()):
                own = (
                    [free.pop() for _ in range(caller.hosts)] if name in CONTROLLERS else desks[number % 9 :]
                )
                start, hours = begin + hour * HOUR * SECOND, 4 if caller.every < 5 else 60 - hour
                laid.append(caller.flows(own, own_peers(number), start, hours, seed))
            seen = watch(in_end_order(overlay(batches, laid)))
            for number, name in enumerate(callers):
                named = (after for (_, peer), after in seen.named.items() if peer in own_peers(number))
                delays[name, hour].append(min(named, default=np.inf))
    rows = ((name, *(_outcome(delays[name, hour]) for hour in (30, 0))) for name in callers)
    yield report.markdown(("program", "new, 30 h to run", "there from the start, 60 h to run"), rows)
    raised = sum(np.isfinite(delays[name, hour]).sum() for name in HARMLESS for hour in (30, 0))
    yield Check("harmless programs raised", int(raised), "none", not raised)


def _outcome(hours: list[float]) -> str:
    found = [after for after in hours if np.isfinite(after)]
    some = f" ({len(found)} of {len(hours)})" if len(found) < len(hours) else ""
    return f"{report.span(np.median(found) * HOUR)}{some}" if found else "not raised"


def flood(bench: Bench) -> Findings:
    """A scan of ten million peers, in the shard that holds all of the campus's links"""
    records = Router(CAMPUS).route(pl.concat(bench.campus)).records
    links = Links(CAMPUS, 0, 32 << 20)  # less than a shard's part of the default memory
    context = Context(Exchange(), Stage(0, False, False, False), {}, False)
    frame = pl.concat(bench.campus)

    def take(records: np.ndarray) -> float:
        batch, began = Batch(frame, records, 1), time.process_time()
        links.update(batch, np.arange(len(records)), context)
        return (time.process_time() - began) / len(records) * 1e6

    take(records[:1000])
    yield Check("µs a campus flow, to record it", take(records[1000:]))
    before = size(links.stored()["links"])
    scan = np.repeat(records[records["home"] & ~records["peer_home"]][-1:], 500_000)
    scan["duration"], costs = 0, []
    for part in range(20):
        scan["peer_lo"] = (0xFFFF << 32) + (11 << 24) + 97 * (np.arange(len(scan)) + part * len(scan))
        scan["peer"] = np.random.default_rng(part).integers(1, 2**63, len(scan))
        costs.append(take(scan))
    yield Check("µs a scanned peer", float(np.median(costs)))
    lost = before - size(links.stored()["links"])
    yield Check("links lost", f"{lost} of {before:,}", "none", not lost)


if __name__ == "__main__":
    main({part.__name__: part for part in (infections, quiet, campus, splices, shapes, flood)}, __doc__)
