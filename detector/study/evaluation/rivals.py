"""Baselines as whole detectors: the engine's features in, its grouping after, as many false alarms.

Every doubt goes their way. They learn from the unspliced capture without its labelled flows, their threshold
is set in hindsight, and of several tunings the one that turns out best is reported.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from itertools import product

import numpy as np
import polars as pl

from detector.config.detection import DetectionSettings
from detector.signals.density.grouping import group
from detector.study.evaluation.alarms import alarms_above, threshold_passed_by
from detector.study.evaluation.baselines import MODELS, Fit, Scorer
from detector.study.evaluation.run import EVERY_FLOW, SCORED, Run, score
from detector.study.simulator.columns import MINUTE
from stream_features.errors import UserError
from stream_features.flows import SECOND

OURS, PAPER = "rhowatch", "paper profile"
WITH_CEILINGS = " + ceilings"  # these also get the habits and cohorts that the engine has learned
FLAG_RATES = (0.1, 0.03, 0.01, 0.003, 0.001)
GAINS = (0.1, 0.5, 2.5)  # the median distance of a flagged flow, as the grouping sees it
SAMPLE_SIZE = 10_000


def require_baselines() -> None:
    if not (find_spec("sklearn") and find_spec("river")):
        raise UserError("the baselines need scikit-learn and River: pip install 'rhowatch[study]'")


@dataclass(frozen=True)
class Tuning:
    """Turns one baseline's scores into alarms."""

    name: str
    cut: float  # a higher score is flagged
    gain: float
    thresholds: dict[bool, float]  # of evidence, for home and outside hosts

    def alarms(self, scored: pl.DataFrame) -> pl.DataFrame:
        return alarms_above(_evidence(scored, self.cut, self.gain), self.thresholds)


class Rivals:
    """`clean` is a run over `batches` that kept the points of the flows that `keep` chooses."""

    def __init__(
        self,
        clean: Run,
        batches: Sequence[pl.DataFrame],
        detection: DetectionSettings,
        keep: pl.Expr = EVERY_FLOW,
    ) -> None:
        self._paper = detection.model_copy(update={"profile": "paper"})
        self._learners = {
            name + WITH_CEILINGS * ceilings: _Learner(fit, clean, ceilings)
            for ceilings in (0, 1)
            for name, fit in MODELS.items()
        }
        self.clean = self.scores(clean, batches, keep)
        self.tunings = {name: list(_tunings(scored, clean)) for name, scored in self.clean.items()}

    def scores(self, run: Run, batches: Sequence[pl.DataFrame], keep: pl.Expr) -> dict[str, pl.DataFrame]:
        """Each baseline's scored flows, for the traffic that `run` was made from."""
        scores = {name: learner.scores(run) for name, learner in self._learners.items()}
        try:
            paper = score(batches, self._paper, keep=keep).flows
        except UserError:
            return scores  # it learns for longer than so small a capture lasts
        # Not to be charged with false alarms at a time when the others were still learning.
        return {PAPER: paper.filter(SCORED, pl.col("start") >= run.learned_at), **scores}


class _Learner:
    """A model for each view, for home and outside hosts apart, fitted anew each time the past doubles."""

    def __init__(self, fit: Fit, clean: Run, ceilings: int) -> None:
        self._fit, self._clean, self._ceilings = fit, clean, ceilings
        past = max(clean.learned_at - int(clean.flows["start"].to_numpy().min()), MINUTE * SECOND)
        self._refits = clean.learned_at + min(past, 60 * MINUTE * SECOND) * (2 ** np.arange(20) - 1)
        self._offers = _one_a_minute(clean.flows.with_row_index("row").filter(pl.col("label").is_null()))
        self._models: dict[tuple[int, bool], list[Scorer]] = {}

    def scores(self, run: Run) -> pl.DataFrame:
        assert run.points is not None
        flows = run.flows.with_row_index("row").filter(SCORED)
        stages = pl.Series(np.searchsorted(self._refits[1:], flows["start"].to_numpy(), side="right"))
        scores = np.zeros(run.flows.height, np.float32)
        for (stage, home), part in flows.with_columns(stage=stages).group_by("stage", "home"):
            rows = part["row"].to_numpy()
            models = enumerate(self._models_at(stage, home))
            scores[rows] = np.max(
                [model(run.points[rows, self._ceilings, view]) for view, model in models], axis=0
            )
        return run.flows.with_columns(score=scores).filter(SCORED)

    def _models_at(self, stage: int, home: bool) -> list[Scorer]:
        if (stage, home) not in self._models:
            assert self._clean.points is not None
            earlier = self._offers.filter(pl.col("start") < self._refits[stage] if stage else ~SCORED)
            alike = earlier.filter(home=home)
            rows = (alike if alike.height else earlier)["row"].to_numpy()[:SAMPLE_SIZE]
            # With nothing to go by, normal is to be at one's ceilings.
            points = self._clean.points[:, self._ceilings]
            sample = points[rows] if len(rows) else np.zeros_like(points[:1])
            self._models[stage, home] = [self._fit(sample[:, view]) for view in range(sample.shape[1])]
        return self._models[stage, home]


def _one_a_minute(flows: pl.DataFrame) -> pl.DataFrame:
    """A flow of each host in each minute, in random order: so busy hosts do not outweigh the others."""
    # By hashes, so that later flows have no say in which earlier ones are chosen.
    minute = pl.struct("host", pl.col("start") // (MINUTE * SECOND))
    shuffled = flows.sort(pl.struct("host", "start").hash(), maintain_order=True)
    return shuffled.filter(minute.is_first_distinct()).sort(minute.hash(), maintain_order=True)


def _tunings(scored: pl.DataFrame, ours: Run) -> Iterator[Tuning]:
    innocent = scored.join(ours.innocent, on="host", how="semi", maintain_order="left")
    usual = _one_a_minute(innocent if innocent.height else scored)["score"].to_numpy()
    for flag_rate, gain in product(FLAG_RATES, GAINS):
        cut = float(np.quantile(usual, 1 - flag_rate)) if len(usual) else 0.0
        excess = usual[usual > cut] - cut
        scale = gain / float(np.median(excess)) if len(excess) else gain
        evidence = _evidence(innocent, cut, scale)
        thresholds = {
            home: threshold_passed_by(len(ours.falsely_accused(home)), evidence.filter(home=home))
            for home in (True, False)
        }
        yield Tuning(f"flags {flag_rate:.1%}, gain {gain:g}", cut, scale, thresholds)


def _evidence(scored: pl.DataFrame, cut: float, gain: float) -> pl.DataFrame:
    flagged = scored.filter(pl.col("score") > cut)
    distance = ((flagged["score"] - cut) * gain).cast(pl.Float32)
    columns = flagged["host"].hash(), flagged["start"], distance
    evidence = group(*(column.to_numpy(writable=True) for column in columns))
    return flagged.select("host", "home", "start", evidence=pl.Series(evidence))
