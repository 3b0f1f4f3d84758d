"""The default profile: two views, levels measured from ceilings, and a reference balanced over hosts."""

from functools import cached_property, lru_cache, partial

import numpy as np

from detector.config.detection import DetectionSettings
from detector.manifold import calibration
from detector.manifold.build import build_index
from detector.manifold.index import Index
from detector.manifold.reservoir import lowest_in_zones
from detector.records.status import ReviewEntry
from detector.signals.base import DAY
from detector.signals.density.cohorts import CENSUS, COHORT, built_in, cohort_ceilings, cohort_of
from detector.signals.density.grid import NORMAL_DIAMETER, Memo
from detector.signals.density.learner import FIRST_OFFERS, HabitLearner
from detector.signals.density.profile import Learned, Learner, Profile, Reference
from detector.signals.density.review import review_list
from detector.signals.density.sampling import AGEING, FARTHEST_NORMAL, plausible
from stream_features.rows import Rows, joined

SERVICE_WINDOW = 600.0
_FEWEST_IN_ZONE = 200  # a zone with fewer points borrows the other's
_FEWEST_CALIBRATED = 20
_CALIBRATION_HALF_LIFE = DAY


class DefaultProfile(Profile):
    min_pts = 20
    least_epochs = FIRST_OFFERS + 4  # three epochs of offers, and one for them to be shared
    zones = (True, False)

    def __init__(self, detection: DetectionSettings) -> None:
        super().__init__(detection)
        self.lengths = (detection.window, SERVICE_WINDOW)

    def learner(self, budget: int) -> Learner:
        return HabitLearner(budget, self.detection.shards, self.lengths)

    def reference(self, learned: Learned) -> Reference:
        if not learned.cohorts:
            cohorts = cohort_ceilings(np.zeros(0, CENSUS))
            learned = Learned(epsilon=NORMAL_DIAMETER, cohorts=Rows.of(cohorts))
        return DefaultReference(learned, self)

    def shifted(self, sample: np.ndarray, clock_shift: int) -> np.ndarray:
        sample = sample.copy()
        sample["priority"] -= clock_shift / AGEING
        return sample


class DefaultReference(Reference):
    def __init__(self, learned: Learned, profile: Profile) -> None:
        super().__init__(learned, profile)
        self.cohorts = learned.cohorts.read(COHORT)
        self._cohort_of = lru_cache(1024)(partial(cohort_of, self.cohorts))
        self._indexes: dict[tuple[int, bool], Index] = {}

    @cached_property
    def _memo(self) -> Memo:
        # The closure must not hold `self`: a cycle would keep old versions alive until a collection.
        sample, indexes, epsilons, profile = self.sample, self._indexes, self.epsilons, self.profile

        def ask(view: int, home: bool, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            if (view, home) not in indexes:
                indexes[view, home] = build_index(_zone(sample, view, home), profile.detection.index)
            index = indexes[view, home]
            return index.count(points, epsilons[int(home)]), index.kth_distance(points, profile.min_pts)

        return Memo(ask)

    def measure(
        self, points: np.ndarray, home: np.ndarray, rows: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        return self._memo.measure(points, home, rows)

    def succeed(self, earlier: Reference) -> None:
        assert isinstance(earlier, DefaultReference)
        self._memo.anticipate(earlier._memo)

    def points(self, view: int, home: bool) -> np.ndarray:
        return _zone(self.sample, view, home)

    def rebuilt(self, offers: np.ndarray, census: np.ndarray, elapsed: int) -> Learned:
        fade = 0.5 ** (elapsed / _CALIBRATION_HALF_LIFE)
        reaches = [
            old * fade if len(old) else np.zeros(calibration.BINS)
            for old in (self.outside_reaches, self.reaches)
        ]
        flag_rate, normal = self.learned.flag_rate, plausible(offers)
        if len(offers) and len(self.sample) >= self.profile.min_pts:
            home = offers["home"].copy()
            reach = self.measure(offers["point"].copy(), home, np.arange(len(home)))[1].max(axis=1)
            flag_rate = float(np.mean(reach > self.epsilons[home.view(np.uint8)]))
            for zone in (0, 1):
                reaches[zone] += calibration.histogram(reach[normal & (home == zone)])
        pool = joined([self.sample, offers])
        kept = np.concatenate([plausible(self.sample), normal])
        return Learned(
            epsilon=self._epsilon_for(reaches[1], reaches[0]),
            outside_epsilon=self._epsilon_for(reaches[0], reaches[1]),
            flag_rate=flag_rate,
            sample=Rows.of(pool.take(lowest_in_zones(pool, self.profile.zones, kept))),
            reaches=Rows.of(reaches[1]),
            outside_reaches=Rows.of(reaches[0]),
            cohorts=Rows.of(cohort_ceilings(census)),
        )

    def _epsilon_for(self, own: np.ndarray, other: np.ndarray) -> float:
        """The other zone's offers may lower it, since a young zone's are few, and never raise it."""
        wanted = min(
            calibration.epsilon_for(each, self.profile.detection.flag_rate) for each in (own, own + other)
        )
        return min(max(wanted, NORMAL_DIAMETER), FARTHEST_NORMAL)

    def built_in(self, service: int, home: bool) -> list[bool]:
        return built_in(self.similar(service, home), service)

    def similar(self, service: int, home: bool) -> np.ndarray:
        return self.cohorts["ceiling"][self._cohort_of(service, home)]

    def fullness(self) -> float:
        counted = (
            min(len(self.sample), self.profile.min_pts) + self.reaches.sum() + self.outside_reaches.sum()
        )
        return float(counted / (self.profile.min_pts + _FEWEST_CALIBRATED))

    def review(self, census: np.ndarray) -> list[ReviewEntry]:
        return review_list(census, self.cohorts, self.profile.lengths)


def _zone(sample: np.ndarray, view: int, home: bool) -> np.ndarray:
    in_zone = sample["home"] == home
    points = sample["point"][:, view]
    return points.compress(in_zone, axis=0) if np.count_nonzero(in_zone) >= _FEWEST_IN_ZONE else points
