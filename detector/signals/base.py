"""What the engine asks of a signal: one way of finding evidence."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np
from msgspec import Struct

from detector.config.detection import DetectionSettings
from detector.records.incident import Reason
from detector.signals.answers import Answers
from detector.signals.batch import Batch
from detector.signals.finding import Finding, Host
from stream_features.flows import A_FLOW, SECOND
from stream_features.networks import address_text
from stream_features.rows import Rows
from stream_features.table import Table, clear

EPOCH = 300 * SECOND
DAY = 86400 * SECOND

Stored = Mapping[str, Table | np.ndarray]


class Stage(NamedTuple):
    """How far learning has come."""

    epochs: int  # since it began
    learning: bool  # the density rule cannot score yet
    provisional: bool  # in the first day
    frozen: bool  # an analyst has stopped learning; scoring goes on


class Nothing(Struct, frozen=True):
    """What a signal shares between shards, if it needs nothing from the others."""


@dataclass(slots=True)
class Context:
    """What a signal may read beside its own tables."""

    known: Any  # its `Known`, from all shards' summaries through two epochs ago
    stage: Stage
    sites: Mapping[int, str]  # by their codes
    brief: bool  # only how incidents end is wanted, so explaining can wait for the end of the epoch
    name_text: Callable[[int], str | None] = lambda _: None  # of a flow's `name`; see `naming`
    told: Callable[[int], Sequence[Reason]] = lambda _: ()  # by the open incident of the host with that key

    def host(self, row: np.void) -> Host:
        """Of a FLOW, or of any row with HOST_FIELDS."""
        address = address_text(row["host_hi"], row["host_lo"])
        return Host(int(row["host"]), address, self.sites.get(int(row["site"])), bool(row["home"]))


class Signal(ABC):
    """An instance serves one shard, and sees all flows of that shard's hosts.

    Whatever it finds must be the same wherever batches are cut, and all its state must be in `stored`.
    `Summary` and `Known` are stored and sent too, so they hold arrays as `Rows`.
    """

    name: ClassVar[str]  # of its stored sections; it can never change
    memory: ClassVar[float]  # its part of `memory_mb`, relative to the others'
    sees: ClassVar[tuple[int, ...]] = (A_FLOW,)  # what the rows that it is given may be about
    Summary: ClassVar[type[Struct]] = Nothing  # what a shard tells all others at the end of an epoch
    Known: ClassVar[type[Struct]] = Nothing  # what they then all know; with no arguments, nothing yet

    def __init__(self, detection: DetectionSettings, shard: int, budget: int) -> None:
        """`budget` is in bytes."""
        self.detection, self.shard = detection, shard

    @abstractmethod
    def stored(self) -> Stored:
        """Its tables and one-dimensional arrays, by name. A restore fills them in place."""

    @abstractmethod
    def update(self, batch: Batch, rows: np.ndarray, context: Context) -> Iterable[tuple[int, Finding]]:
        """Takes in batch.records[rows], one or more, in order. A finding comes with its row."""

    def end_epoch(self, clock: int, held: np.ndarray, context: Context) -> tuple[Any, Iterable[Finding]]:
        """Its `Summary` or None, and findings. `held` has the sorted keys of hosts not to learn from."""
        return None, ()

    def current(self, context: Context) -> Iterable[Finding]:
        """Findings given earlier that have grown since, for a look between epochs. It changes nothing."""
        return ()

    def foreseen(self, heard: Any, clock: int, context: Context) -> Iterable[Finding]:
        """What it will raise once it has `heard` from the other shards: see `engine.outlook`."""
        return ()

    def rehearse(self, batch: Batch, context: Context) -> None:
        """On an instance that is thrown away: calls the slow kernels that only later flows would."""
        return None

    def obey(self, answers: Answers) -> None:
        """Whenever they change. The ledger applies them to findings, so few signals need this."""
        return None

    def restart(self, finding: Finding) -> None:
        """An analyst has set the finding aside, so evidence for its topic may start afresh."""
        return None

    def forget(self) -> None:
        """Drops all that it has learned."""
        for part in self.stored().values():
            if isinstance(part, Table):
                clear(part)
            else:
                part[:] = 0

    def export(self) -> Rows:
        """What it has learned of its hosts, for `adopt` in another state."""
        return Rows()

    def adopt(self, exported: Sequence[Rows], clock_shift: int) -> None:
        """Takes its own hosts' part of every shard's `export`."""
        return None

    @classmethod
    def merge(
        cls, known: Any, summaries: Sequence[Any], clock: int, stage: Stage, detection: DetectionSettings
    ) -> Any:
        """The next `Known`, given the summaries of one epoch in shard order. It changes no argument."""
        return known

    @classmethod
    def rebased(cls, known: Any, imported: Any, clock_shift: int, detection: DetectionSettings) -> Any:
        """The `Known` after an import from another state, or after a reset, where `imported` is blank."""
        return cls.Known()
