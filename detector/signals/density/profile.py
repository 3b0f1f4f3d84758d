"""What the density rule asks of a profile."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property

import numpy as np
import polars as pl
from msgspec import Struct

from detector.config.detection import DetectionSettings
from detector.manifold.calibration import bin_of, p_values
from detector.records.commands import Verdict
from detector.records.status import ReferenceStatus, ReviewEntry
from detector.signals.base import Stage, Stored
from detector.signals.batch import Batch
from detector.signals.density.cohorts import CENSUS
from stream_features.features import VIEWS
from stream_features.kernels import brief_kernel, record
from stream_features.prefetch import later, prefetch
from stream_features.rows import Rows

SAMPLE = record(priority="f8", point=("f4", (2, 5)), home="?")  # a point for each view
_MAP_POINTS = 300


class Learned(Struct, kw_only=True, frozen=True):
    """One version of the reference, as it is stored."""

    epsilon: float = 0.0
    outside_epsilon: float | None = None  # for outside hosts, where they have their own
    flag_rate: float | None = None
    sample: Rows = Rows()  # SAMPLE
    reaches: Rows = Rows()  # the calibration's histogram
    outside_reaches: Rows = Rows()
    cohorts: Rows = Rows()  # COHORT


class Reference(ABC):
    """One version of the reference, ready to be asked. Immutable, and shared by shards and threads."""

    def __init__(self, learned: Learned, profile: "Profile") -> None:
        self.learned, self.profile = learned, profile
        self.sample = learned.sample.read(SAMPLE)
        self.reaches = learned.reaches.read(np.dtype("f8"))
        self.outside_reaches = learned.outside_reaches.read(np.dtype("f8"))
        self.epsilon = profile.detection.epsilon or learned.epsilon
        outside = profile.detection.epsilon or learned.outside_epsilon or learned.epsilon
        self.epsilons = np.array((outside, self.epsilon), np.float32)  # by whether a host is at home

    @cached_property
    def _p_values(self) -> np.ndarray:
        return p_values(self.reaches + self.outside_reaches if len(self.outside_reaches) else self.reaches)

    @cached_property
    def described(self) -> list[ReferenceStatus]:
        views, zones = range(len(self.profile.lengths)), self.profile.zones
        return [_describe(self.points(view, home), view, home) for view in views for home in zones]

    def score(self, batch: Batch, rows: np.ndarray, version: int) -> None:
        """Applies the rule ρ < MinPts to flows whose points are in place."""
        rho, reach = self.measure(batch.points, batch.home, rows)
        rule = self.epsilons, self.profile.min_pts, version
        _choose(rows, batch.home, rho, reach, self._p_values, *rule, batch.past, batch.scores)

    @abstractmethod
    def measure(
        self, points: np.ndarray, home: np.ndarray, rows: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """ρ and reach, each [n, views], of points[rows]."""

    @abstractmethod
    def points(self, view: int, home: bool) -> np.ndarray:
        """[n, 5]: what such a host's points are compared with."""

    @abstractmethod
    def rebuilt(self, offers: np.ndarray, census: np.ndarray, elapsed: int) -> Learned:
        """The next version, `elapsed` after this one."""

    @abstractmethod
    def similar(self, service: int, home: bool) -> np.ndarray:
        """The five levels that similar hosts commonly reach."""

    @abstractmethod
    def fullness(self) -> float:
        """1 or more when it holds enough to score with."""

    def succeed(self, earlier: "Reference") -> None:
        """Before its first use, it may prepare for what the version before it was asked."""
        return None

    def built_in(self, service: int, home: bool) -> list[bool]:
        """Which of `similar` were not measured."""
        return [False] * 5

    def review(self, census: np.ndarray) -> list[ReviewEntry]:
        return []


class Learner(ABC):
    """One shard's part in learning. What it knows changes only between epochs."""

    @abstractmethod
    def place(
        self,
        flows: np.ndarray,
        rows: np.ndarray,
        features: np.ndarray,
        points: np.ndarray,
        reference: Reference,
        stage: Stage,
    ) -> None:
        """Fills points[rows], and notes what those flows may later teach."""

    @abstractmethod
    def end_epoch(self, clock: int, held: np.ndarray, reference: Reference, stage: Stage) -> np.ndarray:
        """Learns from all but the `held` hosts (sorted keys). Returns its offers to the reservoir."""

    @abstractmethod
    def forget(self) -> None: ...

    @abstractmethod
    def stored(self) -> Stored: ...

    # A profile without habits has nothing to add to these.

    def census(self, early: bool = False) -> np.ndarray:
        """The habits, as CENSUS. `early` counts the peaks that still wait to become one."""
        return np.zeros(0, CENSUS)

    def usual(self, host: int, service: int) -> np.ndarray | None:
        return None

    def obey(self, verdicts: Sequence[Verdict]) -> None:
        return None

    def export(self) -> Rows:
        return Rows()

    def adopt(self, exported: Sequence[Rows], shard: int, clock_shift: int) -> None:
        return None


class Profile(ABC):
    min_pts: int
    least_epochs: int  # of learning
    zones: tuple[bool, ...]  # whether home, for each reference of a view
    lengths: tuple[float, ...]  # of each view's window, in seconds

    def __init__(self, detection: DetectionSettings) -> None:
        self.detection = detection
        self.min_pts = detection.min_pts or self.min_pts

    @abstractmethod
    def learner(self, budget: int) -> Learner: ...

    @abstractmethod
    def reference(self, learned: Learned) -> Reference: ...

    def shifted(self, sample: np.ndarray, clock_shift: int) -> np.ndarray:
        """A sample from another stream, as if drawn on this one's clock."""
        return sample


def _describe(points: np.ndarray, view: int, home: bool) -> ReferenceStatus:
    some = pl.DataFrame(points[: 10 * _MAP_POINTS].astype(float).round(3), orient="row")
    distinct = some.unique(maintain_order=True).head(_MAP_POINTS).to_numpy().tolist()
    return ReferenceStatus(view=VIEWS[view], home=home, size=len(points), sample=distinct)


@brief_kernel
def _choose(
    rows: np.ndarray,
    home: np.ndarray,
    rho: np.ndarray,
    reach: np.ndarray,
    p_by_bin: np.ndarray,
    epsilons: np.ndarray,
    min_pts: int,
    version: int,
    past: np.ndarray,
    scores: np.ndarray,
) -> None:
    """An event shows the view of lowest ρ, and the greatest distance past ε."""
    for index in range(len(rows)):
        row = rows[index]
        prefetch(scores, later(rows, index, 16))
        prefetch(past, later(rows, index, 16))
        epsilon, lowest, farthest = epsilons[int(home[row])], 0, reach[index, 0]
        for view in range(rho.shape[1]):
            if (rho[index, view], -reach[index, view]) < (rho[index, lowest], -reach[index, lowest]):
                lowest = view
            farthest = max(farthest, reach[index, view])
            past[row, view] = reach[index, view] - epsilon
        score = scores[row]
        score.view_number, score.rho = lowest, rho[index, lowest]
        score.p_value, score.reference = p_by_bin[bin_of(farthest)], version
        score.anomaly = score.rho < min_pts
        score.distance = max(farthest - epsilon, 0) if score.anomaly else 0
