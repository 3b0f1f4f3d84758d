"""The hosts that have flagged flows: turns their evidence into findings."""

from collections.abc import Iterator, Sequence

import numpy as np

from detector.records.commands import Suppress
from detector.records.incident import SEVERITY_STARTS
from detector.signals.base import Context, Stored
from detector.signals.batch import Batch
from detector.signals.density import explain
from detector.signals.density.evidence import EVIDENCE, GAUGE, QUIET, age, discard, gather
from detector.signals.density.muting import compile_rules
from detector.signals.density.profile import Learner, Profile, Reference
from detector.signals.finding import Finding, sample_of
from stream_features.flows import SECOND
from stream_features.table import new_table, row_bytes, row_of, size, used_rows

_BYTES_A_PLACE = 32_000
# With more findings live, one is explained anew only when its severity may change, and once an epoch.
_CROWD = 32


class Suspects:
    def __init__(self, profile: Profile, learner: Learner, budget: int) -> None:
        self._learner, places = learner, max(budget // _BYTES_A_PLACE, 16)
        self._table = new_table(EVIDENCE, max(budget // row_bytes(EVIDENCE), 4 * places))
        self._gauge = np.zeros(1, GAUGE)
        self._gauge[0] = 1 / profile.detection.sensitivity, profile.detection.window * SECOND, places
        self._open = np.zeros(1, np.int64)  # how many of the rows are findings
        self._rules = compile_rules([])

    def stored(self) -> Stored:
        return {"evidence": self._table, "open": self._open}

    def mute(self, rules: Sequence[Suppress]) -> None:
        self._rules = compile_rules(rules)

    def gather(
        self, batch: Batch, rows: np.ndarray, reference: Reference, context: Context
    ) -> Iterator[tuple[int, Finding]]:
        """Takes in the flagged flows among `rows`."""
        arrays = batch.records, batch.features, batch.points, batch.past, batch.scores
        while len(rows):
            taken, place = gather(self._table, self._gauge, self._open, self._rules, rows, *arrays)
            row, rows = int(rows[taken - 1]), rows[taken:]
            if place:
                entry = self._table.rows[place]
                finding = self._finding(
                    entry, reference if self._needs_words(entry, context) else None, context
                )
                finding.samples = [sample_of(batch.flows.row(row, named=True))]
                entry["noticed_peak"] = entry["peak"]
                if finding.reasons:
                    entry["noticed_flows"] = entry["flows"]
                yield row, finding

    def _needs_words(self, entry: np.void, context: Context) -> bool:
        if not entry["noticed_flows"]:
            return True
        graver = any(entry["noticed_peak"] < start <= entry["peak"] for start in SEVERITY_STARTS)
        return not context.brief and (graver or self._open[0] <= _CROWD)

    def end_epoch(self, clock: int, reference: Reference, context: Context) -> list[Finding]:
        findings = list(self.current(reference, context))
        for row in self._open_rows():
            entry = self._table.rows[row]
            entry["noticed_flows"] = entry["flows"]
            if clock >= entry["strong_at"] + QUIET:
                discard(self._table, self._open, row)
        if size(self._table):
            age(self._table, self._gauge, clock)
        return findings

    def current(self, reference: Reference, context: Context) -> Iterator[Finding]:
        for row in self._open_rows():
            entry = self._table.rows[row]
            if entry["flows"] != entry["noticed_flows"]:
                yield self._finding(entry, reference, context)

    def discard(self, finding: Finding) -> None:
        row = row_of(self._table, np.uint64(finding.topic))
        if row and self._table.rows[row]["opened_flows"] and self._table.rows[row]["began"] == finding.began:
            discard(self._table, self._open, row)

    def unraised(self) -> int:
        """Hosts that have the evidence for an incident, and wait for a place."""
        if self._open[0] < self._gauge["places"][0] // 2:
            return 0
        entries = used_rows(self._table)
        waiting = (entries["key"] != 0) & (entries["rule"] == 0) & (entries["opened_flows"] == 0)
        return int(np.count_nonzero(waiting & (entries["evidence"] >= self._gauge["threshold"])))

    def _open_rows(self) -> list[int]:
        if not self._open[0]:
            return []
        entries = used_rows(self._table)
        return np.flatnonzero((entries["key"] != 0) & (entries["opened_flows"] > 0)).tolist()

    def _finding(self, entry: np.void, reference: Reference | None, context: Context) -> Finding:
        """Without a reference it only tells how the evidence has grown, which costs far less."""
        return Finding(
            host=context.host(entry),
            topic=int(entry["key"]),
            began=int(entry["began"]),
            weight=float(entry["peak"]),
            until=int(entry["strong_at"]) + QUIET,
            reasons=explain.reasons_of(entry, self._learner, reference) if reference else [],
            first_seen=int(entry["first_seen"]),
            last_seen=int(entry["last_seen"]),
            flows=int(entry["flows"]),
            peers=explain.top_peers(entry) if reference else [],
            ports=explain.top_ports(entry) if reference else [],
            trail=explain.trail_ends(entry),
            rule=int(entry["rule"]),
        )
