"""Recall on any capture: attacks are spliced onto its own hosts, and the run is compared with a clean one."""

from collections.abc import Mapping, Sequence

import numpy as np
import polars as pl

from detector.config.detection import DetectionSettings
from detector.study.evaluation.alarms import GRACE, HOST
from detector.study.evaluation.planner import Planner
from detector.study.evaluation.rita import RITA, Rita
from detector.study.evaluation.rivals import OURS, Rivals
from detector.study.evaluation.run import NO_FLOW, Run, score
from detector.study.simulator import STANDARD_KINDS, Attack, in_end_order, overlay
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
        "jitter": pl.Float64,
        "flows": pl.Int64,
        "detector": pl.String,
        "tuning": pl.String,
        "delay": pl.Float64,  # seconds from the attack's first flow to the alarm; null if it was missed
    }
)

_SWEEP, _CALLS = ("sweep", "lateral"), ("beacon", "long_session")
# The kinds of reason that tell an analyst what an attack is.
_FOUND_AS = {
    **dict.fromkeys(("sweep", "slow_sweep", "day_long", "worm", "ramp", "lateral", "quiet_intruder"), _SWEEP),
    **dict.fromkeys(("brute_force", "flood", "dns_tunnel"), ("burst", "regular")),
    **dict.fromkeys(("upload", "split_upload", "slow_upload", "long_upload"), ("upload",)),
    **dict.fromkeys(("beacon", "slow_beacon", "long_session", "controller"), _CALLS),
    "port_scan": ("port_scan",),
    "spam": ("sweep", "burst"),
    "pull": ("download",),
}


class Splicer:
    """Scores the clean capture once, then any number of spliced ones.

    `recordings` holds real flows for a kind of attack, of which each trial repeats a stretch. With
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
        self._rita = Rita.beside(batches, self.clean) if baselines else None
        self._clean_alarms = self._rival_alarms(self._rivals.clean) if self._rivals else {}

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
        alarms = self._rival_alarms(self._rivals.scores(run, ordered, keep)) if self._rivals else {}
        rows = []
        for trial, (attack, victim, flows) in enumerate(zip(attacks, victims, hostile, strict=True)):
            start, port = flows["start"][0], flows["port"].mode().min()
            shape = attack.pace, attack.size, attack.jitter, flows.height
            what = seed, trial, attack.kind, victim, start, port, *shape
            end = flows.select((pl.col("start") + pl.col("duration").fill_null(0)).max()).item()
            named = _named_at(run, self.clean, victim, flows, end + GRACE)
            rows.append((*what, OURS, "", None if named is None else (named - start) / SECOND))
            during = pl.col("opened").is_between(start, end + GRACE) & pl.col("host").eq(victim)
            for detector, raised in alarms.items():
                opened = raised.filter(during)["opened"]
                new = len(opened) > 0 and self._clean_alarms[detector].filter(during).is_empty()
                rows.append((*what, *detector, (opened[0] - start) / SECOND if new else None))
            if self._rita:
                rows.append((*what, RITA, "", self._rita.delay(flows, (end + GRACE - start) / SECOND)))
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


def _named_at(run: Run, clean: Run, victim: str, attack: pl.DataFrame, end: int) -> int | None:
    """When an incident first gave a reason that fits the attack, and that the clean run did not give then."""
    start = attack["start"][0]
    fitting = run.reasons.filter(
        pl.col("host") == victim,
        pl.col("kind").is_in(_FOUND_AS[attack["label"][0]]),
        pl.col("opened").is_between(start, end),
        *(pl.col(name).is_in(attack[name].implode()).fill_null(True) for name in ("peer", "port")),
    )
    anyway = clean.reasons.filter(pl.col("opened") <= end, pl.col("until") >= start)
    new = fitting.join(anyway, on=["host", "kind", "peer", "port"], how="anti", nulls_equal=True)
    return new.select(pl.min("opened")).item()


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
