"""One shard's incidents: ties each host's evidence to its case."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl
from msgspec import Struct
from msgspec.structs import replace

from detector.config.assets import Assets
from detector.config.detection import DetectionSettings
from detector.incidents import cases, explain
from detector.incidents.cases import Case
from detector.incidents.evidence import EVIDENCE, GAUGE, age, discard, evidence_key, gather, has_gone_quiet
from detector.incidents.orders import Orders
from detector.incidents.suppression import covers, lane_of
from detector.records.commands import Suppress, Verdict
from detector.records.incident import Change, Incident, Reason
from detector.signals.density.profile import DAY, Learner, Reference
from stream_features.flows import SECOND
from stream_features.table import new_table, put_all, row_bytes, size, stored_parts, used_rows

_CASE_BYTES = 16_000
_REOPENS_WITHIN = 35 * DAY
# With more incidents live, one is explained anew only when it is announced, and at the end of an epoch.
_CROWD = 32


class Book(Struct):
    """What a ledger stores beside its table."""

    live: dict[int, Case] = {}  # by the key of their evidence
    closed: dict[str, Case] = {}  # by id, oldest first
    orders: list[Suppress | Verdict] = []


class Ledger:
    def __init__(self, detection: DetectionSettings, learner: Learner, budget: int, book: Book) -> None:
        self._learner = learner
        self._assets = Assets(detection.assets)
        self.orders = Orders(detection.suppress, book.orders)
        learner.obey(self.orders.rulings())
        self._live, self._closed = book.live, book.closed
        self._most_cases = max(budget // 4 // _CASE_BYTES, 16)  # live, and as many closed
        self._table = new_table(EVIDENCE, max(budget // 2 // row_bytes(EVIDENCE), 4 * self._most_cases))
        self._gauges = np.zeros(1, GAUGE)
        self._gauges["threshold"] = 1 / detection.sensitivity
        self._gauges["echo"] = detection.window * SECOND
        self._gauges["open"], self._gauges["most_open"] = len(self._live), self._most_cases

    def gather(
        self,
        batch: pl.DataFrame,
        rows: np.ndarray,
        arrays: tuple[Any, ...],
        reference: Reference,
        provisional: bool,
        brief: bool,
    ) -> Iterator[tuple[int, Change]]:
        """Takes in the flagged flows among `rows`. Yields each change with the row that caused it."""
        self._gauges["epsilon"] = np.float32(reference.learned.epsilon)
        while len(rows):
            taken, place = gather(self._table, self._gauges, self.orders.rules, rows, *arrays)
            row, rows = int(rows[taken - 1]), rows[taken:]
            if not place:
                continue
            entry, flow = self._table.rows[place], batch.row(row, named=True)
            sample = explain.sample_of(flow)
            if case := self._live.get(int(entry["key"])):
                incident = cases.noted(case.incident, entry, sample)
                if brief or (len(self._live) > _CROWD and incident.severity == case.incident.severity):
                    cases.revise(case, incident)
                    continue
                reasons = explain.reasons_of(entry, self._learner, reference)
            else:
                reasons = explain.reasons_of(entry, self._learner, reference)
                case = self._open(entry, flow, reasons, reference, provisional)
                incident = self._as_opened(cases.noted(case.incident, entry, sample), int(entry["lane"]))
            entry["noticed_flows"] = entry["flows"]
            yield row, cases.revise(case, cases.explained(incident, entry, reasons, case.earlier_flows))

    def _open(
        self,
        entry: np.void,
        flow: dict[str, Any],
        reasons: list[Reason],
        reference: Reference,
        provisional: bool,
    ) -> Case:
        host = int(entry["host"])
        for case in reversed(self._closed.values()):
            if case.host == host and cases.is_recurrence(case.incident, reasons):
                del self._closed[case.incident.id]
                case.earlier_flows = case.incident.flows
                break
        else:
            incident = cases.blank_incident(
                cases.incident_id(int(entry["key"]), int(entry["first_seen"]), int(entry["flagged_at"])),
                flow["host"],
                bool(entry["home"]),
                entry["first_seen"],
                entry["last_seen"],
                site=flow["site"],
                asset=self._assets.of(flow["host"]),
                provisional=provisional,
                min_pts=reference.profile.min_pts,
            )
            case = Case(incident, host)
        self._live[int(entry["key"])] = case
        return case

    def _as_opened(self, incident: Incident, lane: int) -> Incident:
        rule = next((rule.id for rule in self.orders.suppressions if lane and lane_of(rule.id) == lane), None)
        # A recurrence is news again, unless it is a known threat.
        verdict = incident.verdict if incident.verdict == "threat" else None
        return replace(incident, status="suppressed" if rule else "open", suppressed_by=rule, verdict=verdict)

    def end_epoch(self, clock: int, reference: Reference) -> tuple[np.ndarray, list[Change]]:
        """Returns the sorted keys of the hosts that must not be learned from, and the changes."""
        held = np.array(sorted(case.host for case in self._live.values()), np.uint64)
        changes = []
        for row, entry, case in self._open_entries():
            incident = self._current(case, entry, reference)
            entry["noticed_flows"] = entry["flows"]
            if has_gone_quiet(entry, clock):
                incident = _closed(incident)
                self._retire(row, clock)
            if incident is not case.incident:
                changes.append(cases.revise(case, incident))
        if size(self._table):
            age(self._table, self._gauges, clock)
        while self._closed:
            oldest = next(iter(self._closed.values()))
            if len(self._closed) <= self._most_cases and clock - oldest.closed_at < _REOPENS_WITHIN:
                break
            del self._closed[oldest.incident.id]
        return held, changes

    def suppress(self, rule: Suppress, reference: Reference) -> list[Change]:
        self.orders.add(rule)
        changes = []
        for row, entry, case in self._open_entries():
            incident = self._current(case, entry, reference)
            if incident.status == "open" and covers(rule, incident, int(entry["flows"])):
                self._move(row, lane_of(rule.id))
                changes.append(
                    cases.revise(case, replace(incident, status="suppressed", suppressed_by=rule.id))
                )
        return changes

    def judge(self, verdict: Verdict) -> list[Change]:
        self.orders.add(verdict)
        return self._follow_verdict(verdict.incident)

    def undo(self, order_id: str, reference: Reference) -> list[Change]:
        order = self.orders.withdraw(order_id)
        if isinstance(order, Verdict):
            return self._follow_verdict(order.incident)
        changes = []
        for row, entry, case in self._open_entries():
            if order and case.incident.suppressed_by == order_id:
                changes.append(
                    cases.revise(case, self._unmuted(row, entry, self._current(case, entry, reference)))
                )
        for case in self._closed.values():
            if order and case.incident.suppressed_by == order_id:
                changes.append(
                    cases.revise(case, replace(case.incident, status="closed", suppressed_by=None))
                )
        return changes

    def _unmuted(self, row: int, entry: np.void, incident: Incident) -> Incident:
        """Without the rule that muted it. Another may still cover it."""
        for rule in self.orders.suppressions:
            if covers(rule, incident, int(entry["flows"])):
                self._move(row, lane_of(rule.id))
                return replace(incident, suppressed_by=rule.id)
        lane = lane_of(incident.id) if incident.verdict == "expected" else 0
        opens = self._move(row, lane) and not lane
        return replace(incident, status="open" if opens else "closed", suppressed_by=None)

    def _follow_verdict(self, incident_id: str) -> list[Change]:
        self._learner.obey(self.orders.rulings())
        order = self.orders.verdicts.get(incident_id)
        verdict = order.verdict if order else None
        for row, _, case in self._open_entries():
            if case.incident.id == incident_id:
                # Its evidence is set aside and not dropped, so that an undo can bring it back.
                status = case.incident.status
                if verdict == "expected" and status == "open":
                    self._move(row, lane_of(incident_id))
                    status = "closed"
                elif verdict != "expected" and status == "closed" and self._move(row, 0):
                    status = "open"
                return [cases.revise(case, replace(case.incident, status=status, verdict=verdict))]
        closed = self._closed.get(incident_id)
        return [cases.revise(closed, replace(closed.incident, verdict=verdict))] if closed else []

    def _move(self, row: int, lane: int) -> bool:
        """Moves open evidence to another lane. If an incident is live there, retires this one instead."""
        moved = self._table.rows[row : row + 1].copy()
        key = np.uint64(evidence_key(moved["host"][0], np.uint64(lane)))
        if int(key) in self._live:
            self._retire(row, int(moved["flagged_at"][0]))
            return False
        self._live[int(key)] = self._live.pop(int(moved["key"][0]))
        for old in (row, *np.flatnonzero(used_rows(self._table)["key"] == key).tolist()):
            discard(self._table, self._gauges, old)
        moved["key"], moved["lane"] = key, lane
        put_all(self._table, moved)
        self._gauges["open"] += 1
        return True

    def _retire(self, row: int, clock: int) -> None:
        case = self._live.pop(int(self._table.rows[row]["key"]))
        case.closed_at = clock
        self._closed[case.incident.id] = case
        discard(self._table, self._gauges, row)

    def _open_entries(self) -> list[tuple[int, np.void, Case]]:
        if not self._live:
            return []
        entries = used_rows(self._table)
        rows = np.flatnonzero((entries["key"] != 0) & (entries["opened_flows"] > 0)).tolist()
        return [(row, entries[row], self._live[int(entries[row]["key"])]) for row in rows]

    def _current(self, case: Case, entry: np.void, reference: Reference) -> Incident:
        if entry["flows"] == entry["noticed_flows"]:
            return case.incident
        reasons = explain.reasons_of(entry, self._learner, reference)
        return cases.explained(cases.noted(case.incident, entry), entry, reasons, case.earlier_flows)

    def incidents(self, reference: Reference) -> list[Incident]:
        live = [self._current(case, entry, reference) for _, entry, case in self._open_entries()]
        return [case.incident for case in self._closed.values()] + live

    def open_severities(self) -> list[str]:
        return [case.incident.severity for case in self._live.values() if case.incident.status == "open"]

    def unraised(self) -> int:
        """Hosts that have the evidence for an incident, and wait for a place."""
        if len(self._live) < self._most_cases // 2:
            return 0
        entries = used_rows(self._table)
        waiting = (entries["key"] != 0) & (entries["lane"] == 0) & (entries["opened_flows"] == 0)
        return int(np.count_nonzero(waiting & (entries["evidence"] >= self._gauges["threshold"])))

    def book(self) -> Book:
        return Book(self._live, self._closed, list(self.orders.given.values()))

    def stored_parts(self) -> Iterator[np.ndarray]:
        return stored_parts(self._table)


def _closed(incident: Incident) -> Incident:
    return replace(incident, status="closed") if incident.status == "open" else incident
