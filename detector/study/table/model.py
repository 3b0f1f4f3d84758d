"""The density rule, fitted to a reference: what the command and the estimator share."""

import math
from dataclasses import dataclass, replace
from numbers import Integral, Real

import numpy as np

from detector.manifold.build import IndexKind, build_index
from detector.manifold.index import RHO_CAP, Index
from detector.manifold.paper_rule import MIN_PTS, Scaler, paper_epsilon
from stream_features.errors import UserError

LARGEST = 1e100
"""Beyond this a value is a placeholder, not a measurement, and its square would overflow a variance."""


class RuleError(UserError, ValueError):
    """A ValueError too, as scikit-learn expects."""


@dataclass(frozen=True)
class Rule:
    """What the user asks for. Whatever is None is worked out from the reference."""

    epsilon: float | None = None
    min_pts: int | None = None
    false_alarm_rate: float | None = None
    scale: bool = True
    index: IndexKind = "exact"
    seed: int = 0

    def __post_init__(self) -> None:
        epsilon, min_pts, rate = self.epsilon, self.min_pts, self.false_alarm_rate
        if epsilon is not None and not (isinstance(epsilon, Real) and 0 <= float(epsilon) < 1e18):
            raise RuleError(f"epsilon must be a number from 0 to 1e18, not {epsilon!r}")
        if min_pts is not None and not (isinstance(min_pts, Integral) and 1 <= int(min_pts) < 2**31):
            raise RuleError(f"MinPts must be a whole number from 1 to 2,147,483,647, not {min_pts!r}")
        if rate is not None and not (isinstance(rate, Real) and 0 < float(rate) < 1):
            raise RuleError(f"the false-alarm rate must lie between 0 and 1 (0.01 is 1%), not {rate!r}")
        if None not in (epsilon, min_pts, rate):
            raise RuleError("a false-alarm rate sets epsilon or MinPts: give at most two of the three")
        if self.index not in ("exact", "pynndescent"):
            raise RuleError(f"the index is exact or pynndescent, not {self.index!r}")


def default_min_pts(rows: int) -> int:
    """The paper takes 5 for its 440 points and 50 for its 10,000: in between, one for every 200 rows."""
    return min(rows, max(5, min(MIN_PTS, rows // 200)))


class Model:
    """`fit` and scoring in one: `place` rows on the manifold, then ask about the points."""

    def __init__(self, rows: np.ndarray, rule: Rule) -> None:
        """From the reference's rows, float[n, d] with n > 0."""
        if not np.abs(rows).max() <= LARGEST:
            raise RuleError(f"values must lie within ±{LARGEST:g}")
        self.rule = rule
        # A shift changes no distance. Around the median float32 is finest where the rows are, and whole
        # numbers stay whole.
        self.scaler = Scaler(np.quantile(rows, 0.5, axis=0, method="lower"), np.ones(rows.shape[1]))
        if rule.scale:
            self.scaler = replace(self.scaler, scale=Scaler.fit(rows).scale)
        self.reference = self.place(rows)
        self.min_pts = int(rule.min_pts or default_min_pts(len(rows)))
        self.cap = max(RHO_CAP, min(2 * self.min_pts, len(rows)))
        self.index = self.index_of(self.reference)

        if rule.epsilon is not None:
            self.epsilon = float(rule.epsilon)
            if rule.false_alarm_rate:
                self.min_pts = self._calibrated_min_pts(rule.false_alarm_rate)
        elif rule.false_alarm_rate:
            self.epsilon = self._calibrated_epsilon(rule.false_alarm_rate)
        else:
            self.epsilon = paper_epsilon(self.reference, rule.seed)

    def index_of(self, points: np.ndarray) -> Index:
        return build_index(points, self.rule.index, self.rule.seed, self.cap)

    def place(self, rows: np.ndarray) -> np.ndarray:
        return self.scaler.transform(rows)

    def density(self, points: np.ndarray) -> np.ndarray:
        return self.index.count(points, self.epsilon)

    def reach(self, points: np.ndarray) -> np.ndarray:
        """The distance to the MinPts-th reference point. It is past ε exactly where ρ < MinPts."""
        return self.index.kth_distance(points, self.min_pts)

    # Both calibrations leave each reference point out of its own count, so that it looks as a new row does.

    def _calibrated_epsilon(self, rate: float) -> float:
        if self.index.size <= self.min_pts:
            raise RuleError(
                f"a false-alarm rate needs more rows than MinPts ({self.min_pts}), "
                f"and the reference has {self.index.size} sample(s)"
            )
        reaches = np.sort(self.index.kth_distance(self.reference, self.min_pts + 1))
        return float(reaches[-1 - self._spared(rate)])

    def _calibrated_min_pts(self, rate: float) -> int:
        others = np.sort(self.density(self.reference) - 1)
        if (min_pts := int(others[self._spared(rate)])) < 1:
            raise RuleError(
                f"at epsilon {self.epsilon:g}, {np.mean(others < 1):.1%} of the rows have no neighbour, so "
                f"no MinPts gives a false-alarm rate of {rate:g}: raise epsilon, or leave it out"
            )
        return min_pts

    def _spared(self, rate: float) -> int:
        """How many of n reference points may look worse than the threshold: a new row makes n + 1."""
        return max(0, math.floor(rate * (self.index.size + 1)) - 1)
