"""What the engine asks of a profile."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from detector.config.detection import DetectionSettings
from detector.records.status import ReviewEntry
from stream_features.flows import SECOND
from stream_features.kernels import record

EPOCH = 300 * SECOND
DAY = 86400 * SECOND

SAMPLE = record(priority="f8", point=("f4", (2, 5)), home="?")  # a point for each view


class Learned(Struct, kw_only=True, frozen=True):
    """One version of the reference, as it is stored. Arrays are kept as their bytes."""

    epsilon: float = 0.0
    flag_rate: float | None = None
    sample: bytearray = bytearray()  # SAMPLE
    reaches: bytearray = bytearray()  # the calibration's histogram
    cohorts: bytearray = bytearray()


class Stage(NamedTuple):
    """How far learning has come."""

    epochs: int  # since it began
    learning: bool
    provisional: bool
    frozen: bool


class Ruling(NamedTuple):
    """An analyst's word on one window of a host: these levels are expected or, with None, never learned."""

    host: int
    service: int
    levels: Sequence[float] | None


class Reference(ABC):
    """One version of the reference, ready to be asked. Immutable, and shared by shards and threads."""

    def __init__(self, learned: Learned, profile: "Profile") -> None:
        self.learned, self.profile = learned, profile
        self.sample = np.frombuffer(learned.sample, SAMPLE)
        self.reaches = np.frombuffer(learned.reaches)

    @abstractmethod
    def measure(self, points: np.ndarray, home: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """ρ and reach, each [n, views], of points[n, views, 5]."""

    @abstractmethod
    def points(self, view: int, home: bool) -> np.ndarray:
        """[n, 5]: what such a host's points are compared with."""

    @abstractmethod
    def rebuilt(self, offers: np.ndarray, census: bytearray, elapsed: int) -> Learned:
        """The next version, `elapsed` after this one."""

    @abstractmethod
    def similar(self, service: int, home: bool) -> np.ndarray:
        """The five levels that similar hosts commonly reach."""

    @abstractmethod
    def fullness(self) -> float:
        """1 or more when it holds enough to score with."""

    def review(self, census: bytearray) -> list[ReviewEntry]:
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
    def stored_parts(self) -> Iterator[np.ndarray]: ...

    # A profile without habits has nothing to add to these.

    def census(self, early: bool = False) -> bytearray:
        """The habits. `early` counts the peaks that still wait to become one."""
        return bytearray()

    def usual(self, host: int, service: int) -> np.ndarray | None:
        return None

    def obey(self, rulings: Sequence[Ruling]) -> None:
        return None

    def export(self) -> bytes:
        return b""

    def adopt(self, exported: bytes, shard: int, clock_shift: int) -> None:
        return None


class Profile(ABC):
    min_pts: int
    least_epochs: int  # of learning
    zones: tuple[bool, ...]  # whether home, for each reference of a view
    lengths: tuple[float, ...]  # of each view's window, in seconds

    def __init__(self, detection: DetectionSettings) -> None:
        self.detection = detection

    @abstractmethod
    def learner(self, budget: int) -> Learner: ...

    @abstractmethod
    def reference(self, learned: Learned) -> Reference: ...

    def shifted(self, sample: np.ndarray, clock_shift: int) -> np.ndarray:
        """A sample from another stream, as if drawn on this one's clock."""
        return sample
