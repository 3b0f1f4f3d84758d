"""The stage after the shards: what is known of the whole network in one epoch.

It is a pure function of the shards' summaries, so every worker builds the same one.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import msgspec
from msgspec import Raw, Struct
from msgspec.structs import replace

from detector.config.detection import DetectionSettings
from detector.engine import formats
from detector.engine.storage import decode
from detector.incidents.stories.joining import Stories
from detector.incidents.stories.notes import Notes, StoredStories
from detector.records.status import BaselineStatus
from detector.signals.base import DAY, Stage
from detector.signals.density import profile_for
from detector.signals.density.baseline import Baseline
from detector.signals.density.signal import Density
from detector.signals.registry import SIGNALS
from stream_features.errors import StateError


class Progress(Struct, frozen=True):
    epoch: int = 0
    clock: int = 0
    born_epoch: int = 0  # when learning began
    born_clock: int = 0
    frozen: bool = False


class StoredNetwork(Struct):
    progress: Progress = Progress()
    signals: dict[str, Raw] = {}  # each one's `Known`
    stories: StoredStories = StoredStories()


class Rebasing(Struct):
    """The part of a `Rebase` command that concerns the network."""

    action: str
    imported: StoredNetwork | None = None


class Summary(Struct, omit_defaults=True):
    """What a shard tells the others at the end of an epoch."""

    clock: int
    signals: dict[str, Raw] = {}  # each one's `Summary`
    rebases: list[Rebasing] = []
    stories: Notes | None = None


class Network:
    """Immutable. Epoch k is scored against the summaries through k − 2, so that it can be built ahead."""

    def __init__(
        self, detection: DetectionSettings, progress: Progress, known: dict[str, Any], stories: Stories
    ) -> None:
        self._detection, self.progress, self.known, self.stories = detection, progress, known, stories
        self.epoch = progress.epoch
        self.stage = _stage(progress, self.baseline)

    @classmethod
    def of(cls, detection: DetectionSettings, stored: StoredNetwork | None = None) -> "Network":
        """Without `stored`, the one that a new state begins with."""
        stored = stored or StoredNetwork()
        if unknown := stored.signals.keys() - {signal.name for signal in SIGNALS}:
            raise StateError(f"the state has an unknown signal, {min(unknown)}: it needs a newer rhowatch")
        known = {
            signal.name: decode(raw, signal.Known)
            if (raw := stored.signals.get(signal.name))
            else signal.Known()
            for signal in SIGNALS
        }
        return cls(detection, stored.progress, known, Stories(detection.memory_mb, stored.stories))

    def stored(self) -> StoredNetwork:
        signals = {name: to_raw(known) for name, known in self.known.items()}
        return StoredNetwork(self.progress, signals, self.stories.stored)

    @property
    def baseline(self) -> Baseline:
        return self.known[Density.name]

    def advance(self, summaries: Sequence[bytes]) -> "Network":
        """The next epoch's, given each shard's summary of the epoch before this one."""
        parts = _read(summaries)
        progress = replace(self.progress, epoch=self.epoch + 1)
        if not parts:
            return Network(self._detection, progress, self.known, self.stories)
        progress = replace(progress, clock=parts[0].clock)
        stage, known = _stage(progress, self.baseline), {}
        for signal in SIGNALS:
            own = [decode(raw, signal.Summary) for part in parts if (raw := part.signals.get(signal.name))]
            known[signal.name] = signal.merge(
                self.known[signal.name], own, progress.clock, stage, self._detection
            )
        network = Network(self._detection, progress, known, self._stories_after(parts))
        for part in parts:
            for rebasing in part.rebases:
                network = network._rebased(rebasing)
        return network

    def _stories_after(self, parts: Sequence[Summary]) -> Stories:
        return self.stories.advance([part.stories for part in parts if part.stories], parts[0].clock)

    def foreseen_stories(self, summaries: Sequence[bytes], latest: Sequence[Notes]) -> Stories:
        """As they will be after the summaries that are on their way, and then the latest notes."""
        parts = _read(summaries)
        stories = self._stories_after(parts) if parts else self.stories
        return stories.advance(latest, parts[0].clock if parts else self.progress.clock)

    def _rebased(self, rebasing: Rebasing) -> "Network":
        detection, now = self._detection, self.progress
        if rebasing.action in ("freeze", "unfreeze"):
            return Network(
                detection, replace(now, frozen=rebasing.action == "freeze"), self.known, self.stories
            )
        new = Network.of(detection, rebasing.imported)
        shift = now.clock - new.progress.clock
        known = {
            signal.name: signal.rebased(self.known[signal.name], new.known[signal.name], shift, detection)
            for signal in SIGNALS
        }
        progress = Progress(
            now.epoch, now.clock, now.epoch - new.stage.epochs, new.progress.born_clock + shift
        )
        return Network(detection, progress, known, self.stories)

    def status(self) -> BaselineStatus:
        return self._status

    @cached_property
    def _status(self) -> BaselineStatus:
        return self.baseline.status(self.epoch, self.progress.clock, self.stage, profile_for(self._detection))


def _read(summaries: Sequence[bytes]) -> list[Summary]:
    return [decode(formats.summary_body(summary), Summary) for summary in summaries]


def to_raw(value: Any) -> Raw:
    return Raw(msgspec.msgpack.encode(value))


def _stage(progress: Progress, baseline: Baseline) -> Stage:
    return Stage(
        epochs=progress.epoch - progress.born_epoch,
        learning=baseline.learning,
        provisional=progress.clock - progress.born_clock < DAY,
        frozen=progress.frozen,
    )
