"""The hosts that have flagged flows: turns their evidence into findings."""

from collections.abc import Iterator, Sequence

import numpy as np

from detector.records.commands import Suppress
from detector.records.incident import SEVERITY_STARTS
from detector.signals.base import DAY, EPOCH, Context, Stored
from detector.signals.batch import Batch
from detector.signals.density import explain
from detector.signals.density.behaviours import BEHAVIOUR
from detector.signals.density.evidence import EVIDENCE, LIMITS, QUIET, TALLY, Evidence, age, discard, gather
from detector.signals.density.muting import compile_rules
from detector.signals.density.profile import Learner, Profile, Reference
from detector.signals.finding import Finding, sample_of
from stream_features.flows import SECOND
from stream_features.table import new_table, row_bytes, row_of, size, used_rows

_BYTES_A_PLACE = 32_000
_BEHAVIOURS_A_HOST = 3
# With more findings live, one is explained anew only when its severity may change, and once an epoch.
_CROWD = 32
_SCANNERS_A_DOUBLING = 2.5  # raised over all shards, until the next needs twice the evidence
_SCANNER_BAR_FADES = 0.5 ** (EPOCH / (DAY / 4))


class Suspects:
    def __init__(self, profile: Profile, learner: Learner, budget: int) -> None:
        detection, places = profile.detection, max(budget // _BYTES_A_PLACE, 16)
        hosts = max(budget // (row_bytes(EVIDENCE) + _BEHAVIOURS_A_HOST * row_bytes(BEHAVIOUR)), 5 * places)
        step = min(detection.shards / _SCANNERS_A_DOUBLING, 3)
        lengths = profile.lengths[0] * SECOND, profile.lengths[-1] * SECOND
        limits = np.array([(1 / detection.sensitivity, lengths, places, step)], LIMITS)
        self._table, behaviours = new_table(EVIDENCE, hosts), new_table(BEHAVIOUR, _BEHAVIOURS_A_HOST * hosts)
        self._evidence = Evidence(self._table, behaviours, np.zeros(1, TALLY), limits)
        self._tally = self._evidence.tally[0]
        self._learner, self._rules = learner, compile_rules([])

    def stored(self) -> Stored:
        return {
            "evidence": self._table,
            "behaviours": self._evidence.behaviours,
            "tally": self._evidence.tally,
        }

    def mute(self, rules: Sequence[Suppress]) -> None:
        self._rules = compile_rules(rules)

    def gather(
        self, batch: Batch, rows: np.ndarray, reference: Reference, context: Context
    ) -> Iterator[tuple[int, Finding]]:
        """Takes in the flagged flows among `rows`."""
        arrays = batch.records, batch.sizes, batch.features, batch.points, batch.past, batch.scores
        while len(rows):
            taken, place = gather(self._evidence, self._rules, rows, *arrays)
            row, rows = int(rows[taken - 1]), rows[taken:]
            if place:
                entry = self._table.rows[place]
                finding = self._finding(
                    entry, reference if self._needs_words(entry, context) else None, context
                )
                finding.samples = [sample_of(batch.flows.row(row, named=True))]
                entry["noticed_peak"], entry["noticed_news"] = entry["peak"], entry["news"]
                if finding.reasons:
                    entry["noticed_flows"] = entry["flows"]
                yield row, finding

    def _needs_words(self, entry: np.void, context: Context) -> bool:
        if not entry["noticed_flows"] or entry["news"] != entry["noticed_news"]:
            return True
        graver = any(entry["noticed_peak"] < start <= entry["peak"] for start in SEVERITY_STARTS)
        return not context.brief and (graver or self._tally["open"] <= _CROWD)

    def end_epoch(self, clock: int, reference: Reference, context: Context) -> list[Finding]:
        self._tally["scanner_bar"] *= _SCANNER_BAR_FADES
        findings = list(self.current(reference, context))
        for row in self._open_rows():
            entry = self._table.rows[row]
            entry["noticed_flows"] = entry["flows"]
            if clock >= entry["strong_at"] + QUIET:
                discard(self._evidence, row)
        if size(self._table):
            age(self._evidence, clock)
        return findings

    def current(self, reference: Reference, context: Context) -> Iterator[Finding]:
        for row in self._open_rows():
            entry = self._table.rows[row]
            if entry["flows"] != entry["noticed_flows"]:
                yield self._finding(entry, reference, context)

    def discard(self, finding: Finding) -> None:
        row = row_of(self._table, np.uint64(finding.topic))
        if row and self._table.rows[row]["opened_flows"] and self._table.rows[row]["began"] == finding.began:
            discard(self._evidence, row)

    def barred(self, held: np.ndarray) -> np.ndarray:
        """The keys of the hosts that have had the evidence for a finding, and are none."""
        entries = used_rows(self._table)
        if self.left_out:  # another signal may have raised them meanwhile
            raised = entries["left_out"] & (entries["key"] != 0) & np.isin(entries["host"], held)
            entries["left_out"] &= ~raised
            self._tally["left_out"] -= np.count_nonzero(raised)
        return entries["host"][entries["barred"] & (entries["key"] != 0)]

    def raised(self) -> np.ndarray:
        """The sorted keys of the hosts that it has a finding for."""
        return np.unique(self._table.rows["host"][self._open_rows()])

    def unraised(self) -> int:
        """Hosts that wait for a place."""
        if not self.left_out:
            return 0
        entries = used_rows(self._table)
        return int(np.count_nonzero(entries["left_out"] & (entries["key"] != 0)))

    @property
    def left_out(self) -> int:
        """Hosts that wait for a place, or that never got one."""
        return int(self._tally["left_out"])

    def _open_rows(self) -> list[int]:
        if not self._tally["open"]:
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
            reasons=explain.reasons_of(entry, self._evidence.behaviours.rows, self._learner, reference)
            if reference
            else [],
            first_seen=int(entry["first_seen"]),
            last_seen=int(entry["last_seen"]),
            flows=int(entry["flows"]),
            peers=explain.top_peers(entry) if reference else [],
            ports=explain.top_ports(entry) if reference else [],
            trail=explain.trail_ends(entry),
            news=int(entry["news"]),
            rule=int(entry["rule"]),
        )
