"""What the density rule knows of the whole network: the reference, and how far learning has come."""

from collections.abc import Sequence
from typing import Any, Self

from msgspec import Struct
from msgspec.structs import replace

from detector.manifold import reservoir
from detector.records.status import BaselineStatus, ReviewEntry
from detector.signals.base import EPOCH, Stage
from detector.signals.density.cohorts import CENSUS
from detector.signals.density.profile import SAMPLE, Learned, Profile, Reference
from stream_features.flows import SECOND
from stream_features.rows import Rows, read_all


class Contribution(Struct, omit_defaults=True):
    """A shard's part in the next baseline."""

    offers: Rows | None = None  # SAMPLE
    census: Rows | None = None  # CENSUS, when a new version is due


class Baseline(Struct, frozen=True, dict=True):
    built_clock: int = 0
    version: int = 0
    learning: bool = True
    learned: Learned = Learned()
    offers: list[Rows] = []  # that wait for the next version
    review: list[ReviewEntry] = []

    def reference(self, profile: Profile) -> Reference:
        """Built once for each version, and shared by all shards."""
        return self.__dict__.get("_reference") or self.__dict__.setdefault(
            "_reference", profile.reference(self.learned)
        )

    def _with(self, **changes: Any) -> Self:
        changed = replace(self, **changes)
        if "learned" not in changes:
            changed.__dict__.update(self.__dict__)
        return changed

    def merged(self, parts: Sequence[Contribution], clock: int, stage: Stage, profile: Profile) -> Self:
        if stage.frozen or not parts:
            return self
        offers = [*self.offers, *(part.offers for part in parts if part.offers)]
        if parts[0].census is None:
            return self._with(offers=offers)
        points, census = read_all(offers, SAMPLE), read_all([part.census or Rows() for part in parts], CENSUS)
        kept = points.take(reservoir.lowest_in_zones(points, profile.zones))
        points = reservoir.keep_lowest(kept, size=len(kept))
        learned = self.reference(profile).rebuilt(points, census, clock - self.built_clock)
        built = self._with(learned=learned, offers=[], version=self.version + 1, built_clock=clock)
        built.reference(profile).succeed(self.reference(profile))
        if self.learning and built._progress(stage, profile) >= 1:
            return built._with(learning=False, review=built.reference(profile).review(census))
        return built

    def adopted(self, version: int, clock_shift: int, profile: Profile) -> Self:
        """As if it had been learned on a stream whose clock is `clock_shift` ahead."""
        sample = Rows.of(profile.shifted(self.learned.sample.read(SAMPLE), clock_shift))
        learned = replace(self.learned, sample=sample)
        return self._with(
            built_clock=self.built_clock + clock_shift, version=version, learned=learned, offers=[]
        )

    def _progress(self, stage: Stage, profile: Profile) -> float:
        # Points only start to come near the end of the least time, so until then time alone tells.
        return min(stage.epochs / profile.least_epochs, 0.9 + 0.1 * self.reference(profile).fullness(), 1.0)

    def status(self, epoch: int, clock: int, stage: Stage, profile: Profile) -> BaselineStatus:
        learning, reference = self.learning, self.reference(profile)
        epochs_left = max(profile.least_epochs - stage.epochs, 0) if learning else 0
        return BaselineStatus(
            epoch=epoch,
            version=self.version,
            age=(clock - self.built_clock) / SECOND,
            learning=learning,
            progress=round(min(self._progress(stage, profile), 0.99), 3) if learning else 1.0,
            seconds_left=None if learning and not epochs_left else epochs_left * EPOCH / SECOND,
            provisional=stage.provisional,
            frozen=stage.frozen,
            epsilon=None if learning else reference.epsilon,
            min_pts=profile.min_pts,
            target_flag_rate=profile.detection.flag_rate,
            flag_rate=None if learning else self.learned.flag_rate,
            references=reference.described,
            review=self.review,
        )
