"""The density rule as a signal: windows, points, ρ < MinPts, and the evidence that flags add up to."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from detector.config.detection import DetectionSettings
from detector.manifold.exact import ExactIndex
from detector.records.status import Counters
from detector.signals.answers import Answers
from detector.signals.base import Context, Signal, Stage, Stored
from detector.signals.batch import Batch
from detector.signals.density import profile_for
from detector.signals.density.baseline import Baseline, Contribution
from detector.signals.density.suspects import Suspects
from detector.signals.finding import Finding
from stream_features.features import Windows
from stream_features.kernels import brief_kernel, record
from stream_features.rows import Rows

_WINDOWS, _HABITS, _EVIDENCE = 0.7, 0.15, 0.18  # of the memory
_TIDY_EVERY = 3  # epochs: a sweep of every window only frees memory
_TOTALS = record(flows="i8", scored="i8", flagged="i8", late="i8")


class Density(Signal):
    name = "density"
    memory = _WINDOWS + _HABITS + _EVIDENCE
    Summary = Contribution
    Known = Baseline

    def __init__(self, detection: DetectionSettings, shard: int, budget: int) -> None:
        super().__init__(detection, shard, budget)
        self.profile, whole = profile_for(detection), budget / self.memory
        self._windows = Windows(self.profile.lengths, round(whole * _WINDOWS))
        self._learner = self.profile.learner(round(whole * _HABITS))
        self._suspects = Suspects(self.profile, self._learner, round(whole * _EVIDENCE))
        self._totals = np.zeros(1, _TOTALS)

    def stored(self) -> Stored:
        parts = self._windows, self._learner, self._suspects
        return {"totals": self._totals} | {name: one for part in parts for name, one in part.stored().items()}

    def update(self, batch: Batch, rows: np.ndarray, context: Context) -> Iterable[tuple[int, Finding]]:
        rows, baseline = batch.finished(rows), context.known
        reference = baseline.reference(self.profile)
        self._windows.update(batch.records, rows, batch.features)
        self._learner.place(batch.records, rows, batch.features, batch.points, reference, context.stage)
        if baseline.learning:
            batch.scores["rho"][rows] = -1
        elif len(rows):
            reference.score(batch, rows, baseline.version)
        flagged = _count(self._totals, rows, batch.features, batch.scores)
        return self._suspects.gather(batch, rows, reference, context) if flagged else ()

    def end_epoch(self, clock: int, held: np.ndarray, context: Context) -> tuple[Any, Iterable[Finding]]:
        reference = context.known.reference(self.profile)
        findings = self._suspects.end_epoch(clock, reference, context)
        barred = self._suspects.barred(held)
        if context.stage.learning:  # a small network whose hosts all call home must still finish learning
            held = self._suspects.raised()
        if len(barred):
            held = np.union1d(held, barred)
        offers = self._learner.end_epoch(clock, held, reference, context.stage)
        if context.stage.epochs % _TIDY_EVERY == 0:
            self._windows.tidy(clock)
        census = Rows.of(self._learner.census()) if _version_is_due(context.stage) else None
        return Contribution(Rows.of(offers) if len(offers) else None, census), findings

    def current(self, context: Context) -> Iterator[Finding]:
        return self._suspects.current(context.known.reference(self.profile), context)

    def rehearse(self, batch: Batch, context: Context) -> None:
        list(self._suspects.gather(batch, np.arange(1), context.known.reference(self.profile), context))
        index, points = ExactIndex(np.eye(5)), np.eye(5)
        index.count(points, 1)
        index.kth_distance(points, 1)
        self._windows.tidy(0)

    def obey(self, answers: Answers) -> None:
        self._learner.obey(answers.lessons)
        self._suspects.mute(answers.rules)

    def restart(self, finding: Finding) -> None:
        self._suspects.discard(finding)

    def forget(self) -> None:
        self._learner.forget()

    def export(self) -> Rows:
        return self._learner.export()

    def adopt(self, exported: Sequence[Rows], clock_shift: int) -> None:
        self._learner.adopt(exported, self.shard, clock_shift)

    @classmethod
    def merge(
        cls,
        known: Baseline,
        summaries: Sequence[Contribution],
        clock: int,
        stage: Stage,
        detection: DetectionSettings,
    ) -> Baseline:
        return known.merged(summaries, clock, stage, profile_for(detection))

    @classmethod
    def rebased(
        cls, known: Baseline, imported: Baseline, clock_shift: int, detection: DetectionSettings
    ) -> Baseline:
        return imported.adopted(known.version + 1, clock_shift, profile_for(detection))

    def counters(self) -> Counters:
        flows, scored, flagged, late = self._totals[0].item()
        return Counters(
            flows=flows,
            scored=scored,
            flagged=flagged,
            late=late,
            hosts=self._windows.hosts,
            evicted=self._windows.evicted,
            unraised=self._suspects.unraised(),
            left_out=self._suspects.left_out,
        )

    def early_census(self) -> np.ndarray:
        return self._learner.census(early=True)


def _version_is_due(stage: Stage) -> bool:
    """A version costs milliseconds, and an older reference changes little: so they grow rarer."""
    every = 1 if stage.learning else 3 if stage.provisional else 12
    return not stage.frozen and stage.epochs % every == 0


@brief_kernel
def _count(totals: np.ndarray, rows: np.ndarray, features: np.ndarray, scores: np.ndarray) -> int:
    """Returns how many of the rows are flagged."""
    total = totals[0]
    before = total.flagged
    total.flows += len(rows)
    for row in rows:
        total.scored += scores[row].rho >= 0
        total.flagged += scores[row].anomaly
        total.late += features[row, 0].late
    return total.flagged - before
