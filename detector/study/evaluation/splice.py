"""Recall on any capture: attacks are spliced onto its own hosts, and the run is compared with a clean one."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
import polars as pl
from numpy.random import Generator

from detector.config.detection import DetectionSettings
from detector.study.evaluation.alarms import GRACE, HOST
from detector.study.evaluation.rivals import OURS, Rivals
from detector.study.evaluation.run import NO_FLOW, Run, score
from detector.study.simulator import STANDARD_KINDS, Attack, in_end_order, overlay
from detector.study.simulator.columns import MINUTE, UDP, moment_at
from stream_features.errors import UserError
from stream_features.flows import SECOND

TRIALS = pl.Schema(
    {
        "seed": pl.Int64,
        "trial": pl.Int64,
        "kind": pl.String,
        "host": pl.String,
        "start": pl.Int64,
        "port": pl.Int64,
        "pace": pl.Float64,
        "size": pl.Float64,
        "flows": pl.Int64,
        "detector": pl.String,
        "tuning": pl.String,
        "delay": pl.Float64,  # seconds from the attack's first flow to the alarm; null if it was missed
    }
)

_FEWEST_FLOWS = 50  # of a victim, where the capture has such hosts
_SETTLING = 5 * MINUTE * SECOND  # after learning
_ROOM = 30 * MINUTE * SECOND  # left for an attack before the capture ends, and taken from a recording
_OPTIONAL = ("proto", "port", "src_port", "bytes_sent", "bytes_received", "duration")


class Splicer:
    """Scores the clean capture once, then any number of spliced ones.

    `recordings` holds real flows for a kind of attack, of which each trial repeats half an hour. With
    `end_order` every run gets its flows as they end. `like` lends its choice of victims and times.
    """

    def __init__(
        self,
        batches: Sequence[pl.DataFrame],
        detection: DetectionSettings,
        *,
        baselines: bool = False,
        recordings: Mapping[str, pl.DataFrame] | None = None,
        end_order: bool = False,
        like: "Splicer | None" = None,
    ) -> None:
        self._batches, self._detection, self._end_order = batches, detection, end_order
        ordered, keep = self._ordered(()), pl.col("home") if baselines else NO_FLOW
        self.clean = score(ordered, detection, keep=keep, points=baselines)
        self.planner: Planner = like.planner if like else Planner(batches, self.clean, recordings or {})
        self._rivals = Rivals(self.clean, ordered, detection, keep) if baselines else None
        self._clean_alarms = {(OURS, ""): self.clean.alarms}
        if self._rivals:
            self._clean_alarms |= self._rival_alarms(self._rivals.clean)

    def trials(self, seed: int, kinds: Sequence[str] = STANDARD_KINDS, each: int = 2) -> pl.DataFrame:
        """So many trials of each kind: a row of TRIALS for each detector and tuning."""
        runs = [self.attempt(attacks, seed) for attacks in self.planner.runs(seed, kinds, each)]
        firsts = np.cumsum([0, *(run["trial"].n_unique() for run in runs)])
        return pl.concat(
            run.with_columns(pl.col("trial") + int(n)) for run, n in zip(runs, firsts, strict=False)
        )

    def attempt(self, attacks: Sequence[Attack], seed: int) -> pl.DataFrame:
        """One run with these attacks, each on a host of its own."""
        hostile = [self.planner.flows(attack, seed) for attack in attacks]
        victims = [flows.select(HOST).item(0, 0) for flows in hostile]
        ordered, keep = self._ordered(hostile), pl.col("host").is_in(victims) if self._rivals else NO_FLOW
        run = score(ordered, self._detection, keep=keep, points=bool(self._rivals))
        alarms = {(OURS, ""): run.alarms}
        if self._rivals:
            alarms |= self._rival_alarms(self._rivals.scores(run, ordered, keep))
        rows = []
        for trial, (attack, victim, flows) in enumerate(zip(attacks, victims, hostile, strict=True)):
            start, port = flows["start"][0], flows["port"].mode().min()
            what = seed, trial, attack.kind, victim, start, port, attack.pace, attack.size, flows.height
            end = flows.select((pl.col("start") + pl.col("duration").fill_null(0)).max()).item()
            during = pl.col("opened").is_between(start, end + GRACE) & pl.col("host").eq(victim)
            for detector, raised in alarms.items():
                opened = raised.filter(during)["opened"]
                new = len(opened) > 0 and self._clean_alarms[detector].filter(during).is_empty()
                rows.append((*what, *detector, (opened[0] - start) / SECOND if new else None))
        return pl.DataFrame(rows, TRIALS, orient="row")

    def _ordered(self, hostile: Sequence[pl.DataFrame]) -> list[pl.DataFrame]:
        batches = overlay(self._batches, hostile)
        return list(in_end_order(batches) if self._end_order else batches)

    def _rival_alarms(self, scores: dict[str, pl.DataFrame]) -> dict[tuple[str, str], pl.DataFrame]:
        assert self._rivals
        return {
            (name, tuning.name): tuning.alarms(scored)
            for name, scored in scores.items()
            for tuning in self._rivals.tunings[name]
        }


class Planner:
    """Chooses victims, times and shapes by the seed. It never looks at what a detector found."""

    def __init__(
        self, batches: Sequence[pl.DataFrame], clean: Run, recordings: Mapping[str, pl.DataFrame]
    ) -> None:
        self._recordings = recordings
        self._begin, self._end = clean.learned_at + _SETTLING, clean.minutes[-1] + MINUTE * SECOND
        if self._begin + _SETTLING > self._end:
            raise UserError("to splice attacks, a capture must go on for ten minutes after learning ends")
        self._minutes = clean.minutes.filter(clean.minutes >= self._begin).to_numpy()
        home = clean.innocent.filter("home")
        if home.is_empty():
            raise UserError("no home host without labelled flows to splice attacks onto: is --home right?")
        active = home.filter(pl.col("flows") >= _FEWEST_FLOWS)
        self._at_once = max(1, min(active.height, home.height // 10))
        capture = pl.concat(batches, rechunk=False)
        self._unknown = [name for name in _OPTIONAL if capture[name].null_count() == capture.height]
        resolver = pl.col("peer").filter(pl.col("proto").eq(UDP), pl.col("port").eq(53)).mode().min()
        self._victims = (
            capture.filter(HOST.is_in((active if active.height else home)["host"].implode()))
            .group_by("site", "host")
            .agg(pl.col("host_is_home").any(), resolver=resolver)
            .sort("site", "host")
        )
        self._marked = capture["host_is_home"].null_count() < capture.height

    def runs(self, seed: int, kinds: Sequence[str], each: int) -> Iterator[list[Attack]]:
        """The attacks of each run. No more than a tenth of the home hosts are victims at once."""
        rng, wanted = np.random.default_rng(seed), list(kinds) * each
        for first in range(0, len(wanted), self._at_once):
            now = wanted[first : first + self._at_once]
            victims = self._victims[rng.choice(self._victims.height, len(now), replace=False)]
            yield [
                self._attack(kind, victim, rng)
                for kind, victim in zip(now, victims.rows(named=True), strict=True)
            ]

    def flows(self, attack: Attack, seed: int) -> pl.DataFrame:
        """As the capture's sensor would have seen them: only its fields, and only while it ran."""
        flows = attack.flows(seed).filter(pl.col("start") < self._end)
        hidden = (pl.lit(None, flows.schema[name]).alias(name) for name in self._unknown)
        return flows.with_columns(*hidden, host_is_home=pl.lit(self._marked or None, pl.Boolean))

    def _attack(self, kind: str, victim: dict, rng: Generator) -> Attack:
        roomy = self._minutes[self._minutes <= max(self._end - _ROOM, self._minutes[0])]
        start = moment_at(rng.choice(roomy) + rng.integers(MINUTE * SECOND))
        attack = replace(Attack.varied(kind, victim["host"], start, rng), site=victim["site"])
        if kind in self._recordings:
            recording = self._recordings[kind]
            starts = recording["start"].to_numpy()
            first = rng.choice(starts[starts <= max(starts.max() - _ROOM, starts.min())])
            taken = recording.filter(pl.col("start").is_between(first, first + _ROOM))
            return replace(attack, pace=1, size=1, recording=taken)
        return replace(attack, peer=victim["resolver"]) if kind == "dns_tunnel" else attack


def at_best_tunings(trials: pl.DataFrame) -> pl.DataFrame:
    """Each detector's trials at the one tuning that finds most of them."""
    found = trials.group_by("detector", "tuning", maintain_order=True).agg(pl.col("delay").count())
    best = found.sort("delay", descending=True, maintain_order=True).unique("detector", keep="first")
    return trials.join(best, on=["detector", "tuning"], how="semi", maintain_order="left")


def recall(trials: pl.DataFrame) -> pl.DataFrame:
    """For each detector and kind: trials, found, and the median and longest delay."""
    return (
        at_best_tunings(trials)
        .group_by("detector", "kind", maintain_order=True)
        .agg(
            trials=pl.len(),
            found=pl.col("delay").count(),
            median=pl.col("delay").median(),
            longest=pl.col("delay").max(),
        )
    )
