"""One shard's signals as a whole: each gets the rows that it sees, and what it finds gets its names."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from operator import itemgetter
from typing import Any, TypeVar

import numpy as np

from detector.config.detection import DetectionSettings
from detector.engine.network import Network
from detector.records.incident import Reason
from detector.signals.base import Context, Signal, Stored
from detector.signals.batch import Batch
from detector.signals.finding import Finding
from detector.signals.naming import naming
from detector.signals.registry import SIGNALS
from stream_features.flows import A_FLOW

_NAMES = "names"  # of their stored sections
_MOST_SITES = 10_000

S = TypeVar("S", bound=Signal)


def memory() -> float:
    """Of them all, in the units of `Signal.memory`."""
    return naming.MEMORY + sum(signal.memory for signal in SIGNALS)


class Signals:
    def __init__(
        self,
        detection: DetectionSettings,
        shard: int,
        unit: float,
        growth: Mapping[str, float],
        sites: dict[int, str],
    ) -> None:
        """`unit` is in bytes, and `growth` multiplies it for some. It adds to `sites` those that it meets."""
        self.by_name = {
            kind.name: kind(detection, shard, round(unit * kind.memory * growth.get(kind.name, 1)))
            for kind in SIGNALS
        }
        self.names = naming.Naming(round(unit * naming.MEMORY * growth.get(_NAMES, 1)))
        # See `Context` for these two.
        self.brief = False
        self.told: Callable[[int], Sequence[Reason]] = lambda _: ()
        self._sites = sites
        self._sights = {signal.sees for signal in SIGNALS}

    def __getitem__(self, kind: type[S]) -> S:
        signal = self.by_name[kind.name]
        assert isinstance(signal, kind)
        return signal

    def update(self, batch: Batch, rows: np.ndarray, network: Network) -> Iterator[tuple[int, Finding]]:
        """Findings with their rows, in the order of those."""
        if batch.has_sites:
            self._note_sites(batch, rows)
        while len(rows):
            named = self.names.update(batch, rows)
            seen = {kinds: batch.about(kinds, named) for kinds in self._sights}
            found = [
                (row, self._labelled(signal, finding, batch, row))
                for signal in self.by_name.values()
                if len(seen[signal.sees])
                for row, finding in signal.update(batch, seen[signal.sees], self._context(signal, network))
            ]
            yield from sorted(found, key=itemgetter(0))
            rows = rows[len(named) :]

    def end_epoch(
        self, clock: int, held: np.ndarray, network: Network
    ) -> Iterator[tuple[str, Any, list[Finding]]]:
        """Each one's name, its `Summary` or None, and its findings."""
        for name, signal in self.by_name.items():
            summary, findings = signal.end_epoch(clock, held, self._context(signal, network))
            yield name, summary, [self._labelled(signal, finding) for finding in findings]
        self.names.end_epoch()

    def grown(self, network: Network) -> list[Finding]:
        return [
            self._labelled(signal, finding)
            for signal in self.by_name.values()
            for finding in signal.current(self._context(signal, network))
        ]

    def foreseen(self, heard: Mapping[type[Signal], Any], clock: int, network: Network) -> list[Finding]:
        return [
            self._labelled(self[kind], finding)
            for kind, answer in heard.items()
            for finding in self[kind].foreseen(answer, clock, self._context(self[kind], network))
        ]

    def rehearse(self, batch: Batch, network: Network) -> None:
        """Compiles about half of the kernels: those that a run comes to last. It spoils the tables."""
        first, *others = self.by_name.values()
        for signal in reversed(others):
            if A_FLOW in signal.sees:
                list(signal.update(batch, np.arange(1), self._context(signal, network)))
        for signal in (*others, first):
            signal.rehearse(batch, self._context(signal, network))

    def stored(self) -> Stored:
        owners = {name: signal.stored() for name, signal in self.by_name.items()}
        owners[_NAMES] = self.names.stored()
        return {f"{name}.{part}": array for name, parts in owners.items() for part, array in parts.items()}

    def _note_sites(self, batch: Batch, rows: np.ndarray) -> None:
        for first in np.sort(np.unique(batch.records["site"][rows], return_index=True)[1]):
            code = int(batch.records["site"][row := int(rows[first])])
            if code and code not in self._sites and len(self._sites) < _MOST_SITES:
                self._sites[code] = batch.flows["site"][row]

    def _context(self, signal: Signal, network: Network) -> Context:
        return Context(
            network.known[signal.name], network.stage, self._sites, self.brief, self.names.text, self.told
        )

    def _labelled(
        self, signal: Signal, finding: Finding, batch: Batch | None = None, row: int = 0
    ) -> Finding:
        finding.signal = signal.name
        return self.names.label(finding, batch, row)
