"""Every figure of detection quality, against its target: `python -m benchmarks.quality [PART...]`.

The captures are read from the folder that RHOWATCH_SAMPLES names. All parts use the default settings.
"""

import argparse
import json
import os
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl

from detector.config.detection import DetectionSettings
from detector.study.evaluation import report
from detector.study.evaluation.alarms import GRACE
from detector.study.evaluation.capture import read_capture
from detector.study.evaluation.labelled import qualities
from detector.study.evaluation.rivals import OURS, WITH_CEILINGS, Rivals
from detector.study.evaluation.run import NO_FLOW, Run, score
from detector.study.evaluation.splice import Splicer, recall
from detector.study.simulator import LOUD_KINDS, Attack, Office, simulate, worm
from detector.study.simulator.columns import DAY, HOUR, MINUTE, microseconds, moment_at
from stream_features.flows import SECOND
from stream_features.formats import ReadOptions, find_inputs

CAMPUS = DetectionSettings(home=["147.32.0.0/16"])
BOT = "147.32.84.165"
MONDAY = datetime(2026, 3, 2, tzinfo=UTC)
HOSTS = 100
COUNTED = LOUD_KINDS
QUICK = ("sweep", "port_scan", "flood")


class Check(NamedTuple):
    what: str
    measured: object
    target: str = "report"
    met: bool | None = None


Findings = Iterator[Check | str]


@dataclass
class Bench:
    """What the parts share, made when one first needs it."""

    first_seed: int = 0
    seeds: int = 10
    baselines: bool = True
    days: int = 30

    def capture(self, name: str, benign: tuple[str, ...] = (), **options: Any) -> list[pl.DataFrame]:
        how = ReadOptions(**options)
        return read_capture(find_inputs([_sample(name)], how), how, benign).batches

    @cached_property
    def campus(self) -> list[pl.DataFrame]:
        return self.capture("ctu13-scenario6.binetflow.gz")

    @cached_property
    def splicer(self) -> Splicer:
        return self._splicer(baselines=False)

    @cached_property
    def trials(self) -> pl.DataFrame:
        if self.baselines:
            return self.splice(self._splicer(baselines=True))
        return self.splice(self.splicer)

    @cached_property
    def end_order(self) -> Splicer:
        return Splicer(self.campus, CAMPUS, end_order=True, like=self.splicer)

    @cached_property
    def backbone_flows(self) -> list[pl.DataFrame]:
        return self.capture("chinavis2016-backbone.csv.gz", one_way=True)

    @cached_property
    def backbone(self) -> Splicer:
        return Splicer(self.backbone_flows, DetectionSettings(home=["10.0.0.0/8"]))

    @cached_property
    def forge(self) -> Splicer:
        return Splicer(self.capture("forge-office/conn.json.gz"), DetectionSettings())

    @cached_property
    def forge_attacks(self) -> list[dict[str, Any]]:
        return json.loads(_sample("forge-office-truth.json").read_bytes())

    def splice(self, splicer: Splicer, kinds: tuple[str, ...] = LOUD_KINDS) -> pl.DataFrame:
        seeds = range(self.first_seed, self.first_seed + self.seeds)
        return pl.concat(splicer.trials(seed, kinds) for seed in seeds)

    def _splicer(self, baselines: bool) -> Splicer:
        bot = pl.concat(self.campus).filter(host=BOT, label="botnet")
        return Splicer(self.campus, CAMPUS, baselines=baselines, recordings={"spam": bot})


def _sample(name: str) -> Path:
    path = Path(os.environ.get("RHOWATCH_SAMPLES", ""), "data", name)
    if not path.exists():
        sys.exit(f"needs data/{name} in the folder that RHOWATCH_SAMPLES names")
    return path


def clean(bench: Bench) -> Findings:
    """CTU-13 scenario 6 as it is"""
    run = bench.splicer.clean
    yield report.describe_run(run)
    yield _incident_table(run, run.alarms.filter("home"))
    accused = len(run.falsely_accused(home=True))
    yield Check("home hosts with an incident, the bot aside", accused, "at most 3", accused <= 3)
    yield Check("outside hosts with an incident", len(run.falsely_accused(home=False)))
    listed = [entry.host for entry in run.baseline.review]
    place = listed.index(BOT) + 1 if BOT in listed else None
    yield Check("the bot's place in the review list", place or "absent", "top 5", BOT in listed[:5])
    yield from _flag_rate(run)


def splices(bench: Bench) -> Findings:
    """Attacks spliced onto CTU-13's hosts"""
    yield report.splice_table(bench.trials)
    found = recall(bench.trials)
    for _, kind, trials, hits, _, longest in found.filter(detector=OURS).rows():
        what, measured = f"{kind} found", report.share(hits, trials)
        yield Check(what, measured, "90%", hits >= 0.9 * trials) if kind in COUNTED else Check(what, measured)
        if kind in QUICK:
            yield Check(f"{kind} raised within", report.span(longest), "30 s", hits > 0 and longest <= 30)
    if bench.baselines:
        yield report.rivals_table(bench.trials)
        # Each baseline is tuned for the very kinds that it is compared on.
        counted = recall(bench.trials.filter(pl.col("kind").is_in(COUNTED)))
        misses = dict(counted.group_by("detector").agg((pl.col("trials") - pl.col("found")).sum()).rows())
        ours = misses.pop(OURS)
        for given, ceilings in (("features", False), ("features and ceilings", True)):
            theirs, best = min(
                (count, name) for name, count in misses.items() if name.endswith(WITH_CEILINGS) == ceilings
            )
            yield Check(
                f"misses, beside the best baseline on our {given}",
                f"{ours} against {theirs} ({best})",
                *(() if ceilings else ("at most half", 2 * ours <= theirs)),
            )


def order(bench: Bench) -> Findings:
    """The same splices, with flows in the order that they end"""
    late = bench.splice(bench.end_order)
    yield report.splice_table(late)
    counted = pl.col("detector").eq(OURS) & pl.col("kind").is_in(COUNTED)
    before, after = (
        trials.filter(counted).select(pl.col("delay").is_not_null().mean()).item()
        for trials in (bench.trials, late)
    )
    measured = f"{100 * (before - after):.1f} ({before:.1%} to {after:.1%})"
    yield Check(
        "points of recall lost in end-time order", measured, "at most 5", before - after <= 0.05 + 1e-9
    )
    yield Check("home hosts with an incident in that order", len(bench.end_order.clean.falsely_accused(True)))


def stealth(bench: Bench) -> Findings:
    """One long upload, a quiet intruder and a beacon"""
    start = MONDAY + timedelta(hours=8)
    office = Splicer(list(simulate(bench.first_seed, HOSTS, start, 7)), DetectionSettings(), end_order=True)
    # Only in the office does the upload end, as it should, while other traffic still flows.
    places = (
        ("CTU-13", bench.splicer, ("quiet_intruder",)),
        ("office, end-time order", office, ("long_upload", "quiet_intruder", "beacon")),
    )
    for place, splicer, kinds in places:
        for _, kind, trials, hits, _, _ in recall(bench.splice(splicer, kinds)).rows():
            target = ("90%", hits >= 0.9 * trials) if kind == "long_upload" else ()
            yield Check(f"{kind} found ({place})", report.share(hits, trials), *target)


def inside(bench: Bench) -> Findings:
    """Theft in pieces, pulls and lateral movement, on real hosts and on forge-office's"""
    for place, splicer, kinds, counted in (
        ("campus", bench.splicer, ("split_upload", "lateral", "pull"), ("split_upload", "lateral")),
        ("backbone", bench.backbone, ("lateral",), ("lateral",)),
        ("forge-office", bench.forge, ("slow_upload", "lateral"), ()),
    ):
        # As many victims as one run takes, and one run for each seed.
        seeds = range(bench.first_seed, bench.first_seed + bench.seeds)
        trials = pl.concat(
            splicer.attempt(next(splicer.planner.runs(seed, kinds, 50)), seed) for seed in seeds
        )
        for _, kind, count, hits, median, _ in recall(trials).rows():
            target = ("90%", hits >= 0.9 * count) if kind in counted else ()
            measured = report.share(hits, count) + (f", in {report.span(median)}" if hits else "")
            yield Check(f"{place}: {kind} found", measured, *target)
    fitting = {"slow upload": "upload", "small scan": "sweep", "lateral movement": "lateral"}
    for attack in (attack for attack in bench.forge_attacks if attack["kind"] in fitting):
        start = microseconds(datetime.fromisoformat(attack["start"]))
        given = bench.forge.clean.reasons.filter(
            pl.col("opened") >= start - 5 * MINUTE * SECOND, host=attack["host"], kind=fitting[attack["kind"]]
        )["opened"]
        measured = f"after {report.span(max(given[0] - start, 0) / SECOND)}" if len(given) else "not found"
        target = () if attack["kind"] == "lateral movement" else ("found", len(given) > 0)
        yield Check(f"forge-office's own {attack['kind']}", measured, *target)


def harmless(bench: Bench) -> Findings:
    """False incidents on home hosts, of all signals together"""
    office = score(bench.capture("m57"), DetectionSettings(), keep=NO_FLOW)
    count = office.alarms.filter("home").height
    yield Check("m57", count, "none", count == 0)

    run = bench.forge.clean
    attacked = pl.DataFrame(bench.forge_attacks).select(
        "host", begin=pl.col("start").str.to_datetime(time_zone="UTC").dt.epoch() - 5 * MINUTE * SECOND
    )
    alarms = run.alarms.filter("home").join(attacked, on="host", how="left")
    false = alarms.filter((pl.col("until") < pl.col("begin")).fill_null(True))
    yield _incident_table(run, false)
    yield Check("forge-office, reopenings too", false.height, "at most 2", false.height <= 2)

    run = bench.backbone.clean
    false = run.alarms.filter("home")
    yield _incident_table(run, false)
    # Most of its hosts show up on a few days only, and the other days are not counted.
    days = pl.concat(bench.backbone_flows).filter(pl.col("host").str.starts_with("10."))
    host_days = days.select("host", pl.col("start") // (DAY * SECOND)).n_unique()
    rate = 100 * false.height / host_days
    yield Check(f"the backbone, per 100 of its {host_days:,} host-days", rate, "at most 0.5", rate <= 0.5)


def iot(bench: Bench) -> Findings:
    """IoT-23 34-1, a device with Mirai"""
    run = score(bench.capture("iot23-34-1.conn.log.gz"), DetectionSettings())
    (quality,) = qualities(run)
    yield report.label_table(quality)
    flood = quality.episodes.filter(label="DDoS").sort("flows").row(-1, named=True)
    # The device is under an incident for other reasons too, so one must open or grow in the flood itself.
    flagged = run.flows.filter(pl.col("start").is_between(flood["begin"], flood["end"]), label="DDoS")[
        "anomaly"
    ]
    peers = {count.name for incident in run.incidents for count in incident.top_ports}
    met = flood["delay"] is not None and "tcp/80" in peers
    measured = f"after {report.span(flood['delay'])}" if met else "no"
    yield Check("the flood raises an incident that names tcp/80", measured, "yes", met)
    yield Check("the flood's flows flagged", report.share(int(flagged.sum()), len(flagged)))


def stratosphere(bench: Bench) -> Findings:
    """Two days of a machine on a public address"""
    for day in ("008", "010"):
        run = score(bench.capture(f"stratosphere-{day}.conn.log.gz"), CAMPUS)
        yield _incident_table(run, run.alarms)
        count = len(run.incidents)
        yield Check(
            f"{day}: incidents", f"{count}, opened {run.alarms.height} times", "at most 10", count <= 10
        )
        scanner = run.hosts.filter(~pl.col("home"), pl.col("labelled") > 0).sort("flows")["host"][-1]
        named = any(
            scanner
            in (
                incident.host,
                *incident.summary.replace(",", " ").split(),
                *(c.name for c in incident.top_peers),
            )
            for incident in run.incidents
        )
        yield Check(f"{day}: the heaviest outside scanner is named", scanner if named else "no", "yes", named)


def darpa(bench: Bench) -> Findings:
    """DARPA 1998, which has no ports or bytes"""
    columns = {"host": 1, "peer": 2, "start": 3, "label": 4}
    batches = bench.capture("darpa1998.csv.gz", ("ignore",), columns=columns, date_order="mdy")
    detection = DetectionSettings(home=["172.16.0.0/16"])
    run = score(batches, detection, points=bench.baselines)
    judged = qualities(run, Rivals(run, batches, detection) if bench.baselines else None)
    yield from (report.describe_run(run), report.quality_table(judged), report.label_table(judged[0]))
    ours = judged[0]
    large = ours.episodes.filter(pl.col("flows") >= 100)
    yield Check("episodes found", report.share(ours.found, ours.episodes.height))
    yield Check("episodes of 100 flows or more found", report.share(large["delay"].count(), large.height))
    yield Check(f"false incidents in {run.days:.0f} days", ours.false_alarms.height)
    yield Check("ROC-AUC per event", ours.auc)


def month(bench: Bench) -> Findings:
    """A simulated office from a Monday's midnight, with no attack"""
    run = score(simulate(bench.first_seed, HOSTS, MONDAY, 24 * bench.days), DetectionSettings(), keep=NO_FLOW)
    yield report.describe_run(run)
    yield _incident_table(run, run.alarms)
    day = (run.alarms["opened"] - microseconds(MONDAY)) // (DAY * SECOND)
    yield "Openings a day: " + " ".join(str((day == number).sum()) for number in range(bench.days)) + "\n"
    first = (day == 0).sum()
    yield Check("false incidents on the first day", first, "at most 3", first <= 3)
    if bench.days > 7:
        rate = (day >= 7).sum() / (bench.days - 7) * 100 / HOSTS
        yield Check(
            "false incidents per 100 hosts a day after a week, reopenings too", rate, "at most 1", rate <= 1
        )
    yield from _flag_rate(run)


def lasting(bench: Bench) -> Findings:
    """Attacks that go on, on the simulated office's second day"""
    seed, start = bench.first_seed, MONDAY + timedelta(hours=34)
    office = Office(seed, HOSTS)
    rng = office.random("victims")
    victims = rng.permutation(office.workstations).tolist()
    slow = [
        Attack.varied(kind, host, start, rng)
        for kind, host in zip(("day_long", "ramp") * 3, victims, strict=False)
    ]
    # The worm runs apart from the others: together they would hold a quarter of the hosts.
    for attacks, hours in ((slow, 59), (worm(victims[: HOSTS // 5], start), 42)):
        traffic = simulate(seed, HOSTS, MONDAY, hours, attacks)
        run = score(traffic, DetectionSettings(), keep=pl.col("label").is_not_null())
        outcomes = _outcomes(run)
        for (kind,), hosts in outcomes.group_by("label", maintain_order=True):
            caught, delay = hosts["delay"].count(), report.span(hosts.select(pl.max("delay")).item())
            measured = f"{report.share(caught, hosts.height)}, the last after {delay}"
            yield Check(f"{kind} caught", measured, "all", caught == hosts.height)
            if kind != "ramp":
                flagged, held = hosts.select(pl.min("flagged"), pl.col("held").sum()).row(0)
                yield Check(
                    f"{kind}: flows flagged in its last hour, at least",
                    f"{flagged:.0%}",
                    "90%",
                    flagged >= 0.9,
                )
                met = held == hosts.height
                yield Check(
                    f"{kind}: one opening lasts to its end", report.share(held, hosts.height), "all", met
                )


def _outcomes(run: Run) -> pl.DataFrame:
    """For each attacking host: the delay, how much of its last hour was flagged, and if an alarm held."""
    start = pl.col("start")
    attacks = run.flows.group_by("label", "host", maintain_order=True).agg(
        begin=start.min(),
        end=start.max(),
        flagged=pl.col("anomaly").filter(start > start.max() - HOUR * SECOND).mean(),
    )
    first = (
        attacks.join(run.reasons.filter(kind="sweep"), on="host")  # it may join an open incident
        .filter(pl.col("opened").is_between("begin", pl.col("end") + GRACE))
        .group_by("host")
        .agg(pl.col("opened", "until").sort_by("opened").first())
    )
    return attacks.join(first, on="host", how="left", maintain_order="left").with_columns(
        delay=(pl.col("opened") - pl.col("begin")) / SECOND,
        held=(pl.col("until") >= pl.col("end") - MINUTE * SECOND).fill_null(False),
    )


def _flag_rate(run: Run) -> Findings:
    target, (of_flows, of_hosts) = run.baseline.target_flag_rate, run.flag_rates()
    yield Check(
        "flag rate, hosts weighted equally",
        f"{of_hosts:.2%}",
        f"at most {2 * target:.0%}",
        of_hosts <= 2 * target,
    )
    yield Check("flag rate, flows weighted equally", f"{of_flows:.2%}")


def _incident_table(run: Run, alarms: pl.DataFrame, shown: int = 15) -> str:
    """The hosts that were raised most often."""
    summaries = {incident.host: incident for incident in sorted(run.incidents, key=lambda one: one.score)}
    hosts = alarms.group_by("host", maintain_order=True).agg(pl.len(), pl.min("opened"))
    rows = (
        (f"{moment_at(opened):%a %d %H:%M}", count, summaries[host].score, summaries[host].summary)
        for host, count, opened in hosts.sort("len", descending=True, maintain_order=True).head(shown).rows()
    )
    return report.markdown(("first raised", "openings", "score", "strongest incident"), rows)


PARTS: dict[str, Callable[[Bench], Findings]] = {
    part.__name__: part
    for part in (clean, splices, order, stealth, inside, harmless, iot, stratosphere, darpa, month, lasting)
}


def main(parts: dict[str, Callable[[Bench], Findings]] = PARTS, about: str | None = __doc__) -> None:
    parser = argparse.ArgumentParser(description=about)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(parts)}; else all")
    parser.add_argument(
        "--first-seed", type=int, default=0, help="0 to 9 and 100 to 109 were used for tuning"
    )
    parser.add_argument("--seeds", type=int, default=10, help="of splices")
    parser.add_argument("--days", type=int, default=30, help="of the simulated month")
    parser.add_argument("--baselines", action=argparse.BooleanOptionalAction, default=True)
    given = parser.parse_args()
    if unknown := [name for name in given.parts if name not in parts]:
        parser.error(f"unknown part {unknown[0]}")
    bench = Bench(given.first_seed, given.seeds, given.baselines, given.days)
    missed = 0
    for name in given.parts or parts:
        print(f"## {parts[name].__doc__}\n")
        checks = []
        for finding in parts[name](bench):
            if isinstance(finding, Check):
                checks.append(finding)
            else:
                print(finding, flush=True)
        verdicts = {True: "met", False: "MISSED", None: ""}
        rows = ((*check[:3], verdicts[check.met]) for check in checks)
        print(report.markdown(("figure", "measured", "target", ""), rows), flush=True)
        missed += sum(check.met is not None and not check.met for check in checks)
    sys.exit(f"{missed} targets missed" if missed else 0)


if __name__ == "__main__":
    main()
