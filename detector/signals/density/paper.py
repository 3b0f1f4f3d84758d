"""The paper's method as published: one window, raw features scaled to unit variance, a uniform reservoir."""

from functools import cached_property

import numpy as np

from detector.config.detection import DetectionSettings
from detector.manifold import calibration, reservoir
from detector.manifold.build import build_index
from detector.manifold.index import Index
from detector.manifold.paper_rule import MIN_PTS, Scaler, paper_epsilon
from detector.signals.base import Stage, Stored
from detector.signals.density.levels import from_plain
from detector.signals.density.profile import SAMPLE, Learned, Learner, Profile, Reference
from stream_features.features import NAMES
from stream_features.kernels import kernel, mix, uniform
from stream_features.rows import Rows

_FEWEST_POINTS = 5000
_CALIBRATED = 1000  # offers measured for each version


class PaperProfile(Profile):
    min_pts = MIN_PTS
    least_epochs = 2
    zones = (True,)

    def __init__(self, detection: DetectionSettings) -> None:
        super().__init__(detection)
        self.lengths = (detection.window,)

    def learner(self, budget: int) -> Learner:
        return UniformLearner()

    def reference(self, learned: Learned) -> "PaperReference":
        return PaperReference(learned, self)


class PaperReference(Reference):
    @cached_property
    def scaler(self) -> Scaler:
        return Scaler.fit(self.sample["point"][:, 0])

    @cached_property
    def _index(self) -> Index:
        return build_index(self.points(0, True), self.profile.detection.index)

    def measure(
        self, points: np.ndarray, home: np.ndarray, rows: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        rho = self._index.count(points[rows, 0], self.epsilon)
        return rho[:, None], self._index.kth_distance(points[rows, 0], self.profile.min_pts)[:, None]

    def points(self, view: int, home: bool) -> np.ndarray:
        return self.scaler.transform(self.sample["point"][:, 0])

    def rebuilt(self, offers: np.ndarray, census: np.ndarray, elapsed: int) -> Learned:
        sample = reservoir.keep_lowest(self.sample, offers)
        reaches, flag_rate = self.reaches, self.learned.flag_rate
        if len(offers) and len(self.sample) >= self.profile.min_pts:
            unseen = self.scaler.transform(reservoir.keep_lowest(offers, size=_CALIBRATED)["point"][:, 0])
            reach = self._index.kth_distance(unseen, self.profile.min_pts)
            reaches = calibration.histogram(reach) + (reaches / 2 if len(reaches) else 0)
            flag_rate = float(np.mean(reach > self.epsilon))
        raw = sample["point"][:, 0]
        return Learned(
            epsilon=paper_epsilon(Scaler.fit(raw).transform(raw)),
            flag_rate=flag_rate,
            sample=Rows.of(sample),
            reaches=Rows.of(reaches if len(reaches) else np.zeros(calibration.BINS)),
        )

    def similar(self, service: int, home: bool) -> np.ndarray:
        rate, bits, _, peers, _ = self.scaler.mean
        return from_plain(max(rate * self.profile.lengths[0], 1), bits, 0, max(peers, 1), 0)

    def fullness(self) -> float:
        return len(self.sample) / _FEWEST_POINTS


class UniformLearner(Learner):
    """Every flow is an offer. Only the epoch's lowest priorities can matter, so only they are kept."""

    def __init__(self) -> None:
        self._kept = np.zeros(2 * reservoir.SIZE, SAMPLE)
        self._counts = np.zeros(2, np.int64)  # of the offers kept, and of all ever made

    def place(
        self,
        flows: np.ndarray,
        rows: np.ndarray,
        features: np.ndarray,
        points: np.ndarray,
        reference: Reference,
        stage: Stage,
    ) -> None:
        assert isinstance(reference, PaperReference)
        offers = np.zeros(len(rows), SAMPLE)
        offers["point"][:, 0] = np.stack([features[name][rows, 0] for name in NAMES], axis=1)
        points[rows, 0] = reference.scaler.transform(offers["point"][:, 0])
        if stage.frozen:
            return
        _draw_priorities(offers, flows, rows, self._counts[1])
        first = self._counts[0]
        if first + len(offers) > len(self._kept):
            first, offers = 0, reservoir.keep_lowest(self._kept[:first], offers)
        self._kept[first : first + len(offers)] = offers
        self._counts[:] = first + len(offers), self._counts[1] + len(rows)

    def end_epoch(self, clock: int, held: np.ndarray, reference: Reference, stage: Stage) -> np.ndarray:
        offers = reservoir.keep_lowest(self._kept[: self._counts[0]])
        self.forget()
        return offers

    def forget(self) -> None:
        self._kept[: self._counts[0]] = self._counts[0] = 0

    def stored(self) -> Stored:
        return {"counts": self._counts, "kept": self._kept}


@kernel
def _draw_priorities(offers: np.ndarray, flows: np.ndarray, rows: np.ndarray, made: int) -> None:
    for index in range(len(rows)):
        flow = flows[rows[index]]
        offers[index].priority = uniform(mix(flow.host, flow.start), made + index)
        offers[index].home = True
