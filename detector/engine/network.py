"""What all shards score against in one epoch. Every worker builds the same one from the same shares."""

from collections.abc import Sequence
from functools import cached_property

import msgspec
import numpy as np
import polars as pl
from msgspec import Struct
from msgspec.structs import replace

from detector.config.detection import DetectionSettings
from detector.incidents import scanning
from detector.incidents.scanning import Probes
from detector.manifold import reservoir
from detector.manifold.calibration import PValues
from detector.records.status import BaselineStatus, ReferenceStatus, ReviewEntry
from detector.signals.density import profile_for
from detector.signals.density.profile import DAY, EPOCH, SAMPLE, Learned, Profile, Reference, Stage
from stream_features.features import VIEWS
from stream_features.flows import SECOND

_MAP_POINTS = 300


class Knowledge(Struct, frozen=True):
    """A baseline as it is stored."""

    epoch: int = 0
    clock: int = 0
    born_epoch: int = 0
    born_clock: int = 0
    built_clock: int = 0
    version: int = 0
    learning: bool = True
    frozen: bool = False
    learned: Learned = Learned()
    offers: list[bytearray] = []  # SAMPLE records that wait for the next version
    review: list[ReviewEntry] = []
    probes: Probes = Probes()


class Order(Struct):
    """A command's part that concerns the baseline."""

    action: str
    imported: Knowledge | None = None


class Share(Struct, omit_defaults=True):
    """What a shard offers at the end of an epoch."""

    clock: int
    offers: bytearray | None = None
    census: bytearray | None = None  # sent when a new version is due
    probes: Probes | None = None
    orders: list[Order] = []  # only shard 0 passes them on


_SHARE = msgspec.msgpack.Decoder(Share)


class Baseline:
    """Immutable. Epoch k is scored against the shares through k − 2, so that it can be built ahead."""

    def __init__(self, knowledge: Knowledge, profile: Profile, reference: Reference | None = None) -> None:
        self.knowledge, self.profile = knowledge, profile
        self.epoch = knowledge.epoch
        self.reference = reference or profile.reference(knowledge.learned)
        self.stage = Stage(
            epochs=knowledge.epoch - knowledge.born_epoch,
            learning=knowledge.learning,
            provisional=knowledge.clock - knowledge.born_clock < DAY,
            frozen=knowledge.frozen,
        )

    @classmethod
    def initial(cls, detection: DetectionSettings) -> "Baseline":
        return cls(Knowledge(), profile_for(detection))

    @property
    def version_due(self) -> bool:
        """A version costs milliseconds, and an older reference changes little: so they grow rarer."""
        every = 1 if self.stage.learning else 3 if self.stage.provisional else 12
        return not self.stage.frozen and self.stage.epochs % every == 0

    @cached_property
    def p_values(self) -> PValues:
        return PValues(self.reference.reaches)

    def advance(self, shares: Sequence[bytes]) -> "Baseline":
        """The next epoch's baseline, given each shard's share of the epoch before this one."""
        parts = [_SHARE.decode(share) for share in shares]
        known = replace(self.knowledge, epoch=self.epoch + 1)
        if parts:
            probes = [part.probes for part in parts if part.probes]
            known = replace(
                known, clock=parts[0].clock, probes=scanning.merged(known.probes, probes, parts[0].clock)
            )
            if not known.frozen:
                known = self._learn(known, parts)
            for order in parts[0].orders:
                known = self._obey(known, order)
        baseline = Baseline(
            known, self.profile, self.reference if known.learned is self.knowledge.learned else None
        )
        if known.learning and baseline.progress >= 1 and parts and parts[0].census is not None:
            review = baseline.reference.review(_census(parts))
            return Baseline(replace(known, learning=False, review=review), self.profile, baseline.reference)
        return baseline

    def _learn(self, known: Knowledge, parts: Sequence[Share]) -> Knowledge:
        offers = [*known.offers, bytearray().join(part.offers for part in parts if part.offers)]
        if parts[0].census is None:
            return replace(known, offers=offers)
        points = np.frombuffer(bytearray().join(offers), SAMPLE)
        zones = [
            reservoir.keep_lowest(points.compress(points["home"] == home)) for home in self.profile.zones
        ]
        points = reservoir.keep_lowest(*zones, size=len(points))
        learned = self.reference.rebuilt(points, _census(parts), known.clock - known.built_clock)
        return replace(known, learned=learned, offers=[], version=known.version + 1, built_clock=known.clock)

    def _obey(self, known: Knowledge, order: Order) -> Knowledge:
        if order.action in ("freeze", "unfreeze"):
            return replace(known, frozen=order.action == "freeze")
        new = order.imported or Knowledge()
        shift = known.clock - new.clock
        sample = self.profile.shifted(np.frombuffer(new.learned.sample, SAMPLE), shift)
        return replace(
            new,
            epoch=known.epoch,
            clock=known.clock,
            born_epoch=new.born_epoch + known.epoch - new.epoch,
            born_clock=new.born_clock + shift,
            built_clock=new.built_clock + shift,
            version=known.version + 1,
            frozen=False,
            learned=replace(new.learned, sample=bytearray(sample.tobytes())),
            offers=[],
            probes=known.probes,
        )

    @property
    def progress(self) -> float:
        if not self.stage.learning:
            return 1.0
        by_time = self.stage.epochs / self.profile.least_epochs
        # Points only start to come near the end of the least time, so until then time alone tells.
        return min(by_time, 0.9 + 0.1 * self.reference.fullness(), 1.0)

    def status(self) -> BaselineStatus:
        return self._status

    @cached_property
    def _status(self) -> BaselineStatus:
        known, learning = self.knowledge, self.stage.learning
        epochs_left = max(self.profile.least_epochs - self.stage.epochs, 0) if learning else 0
        return BaselineStatus(
            epoch=self.epoch,
            version=known.version,
            age=(known.clock - known.built_clock) / SECOND,
            learning=learning,
            progress=round(min(self.progress, 0.99 if learning else 1), 3),
            seconds_left=None if learning and not epochs_left else epochs_left * EPOCH / SECOND,
            provisional=self.stage.provisional,
            frozen=known.frozen,
            epsilon=None if learning else known.learned.epsilon,
            min_pts=self.profile.min_pts,
            target_flag_rate=self.profile.detection.flag_rate,
            flag_rate=None if learning else known.learned.flag_rate,
            references=[
                self._describe(view, home)
                for view in range(len(self.profile.lengths))
                for home in self.profile.zones
            ],
            review=known.review,
        )

    def _describe(self, view: int, home: bool) -> ReferenceStatus:
        points = self.reference.points(view, home)
        some = pl.DataFrame(points[: 10 * _MAP_POINTS].astype(float).round(3), orient="row")
        distinct = some.unique(maintain_order=True).head(_MAP_POINTS).to_numpy().tolist()
        return ReferenceStatus(view=VIEWS[view], home=home, size=len(points), sample=distinct)


def _census(parts: Sequence[Share]) -> bytearray:
    return bytearray().join(part.census for part in parts if part.census)
