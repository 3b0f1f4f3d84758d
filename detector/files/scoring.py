"""An engine, with the account of every record it was given and the latest state of every incident."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path
from typing import cast, get_args

import polars as pl

from detector import owners
from detector.config.assets import read_assets
from detector.engine import Engine, Result
from detector.records.commands import Recall
from detector.records.incident import Change, Incident, Severity
from detector.records.status import EngineStatus
from detector.signals.batch import Batch
from stream_features.errors import UserError
from stream_features.formats import Decoded

REJECTED = pl.Schema({"id": pl.String, "reason": pl.String, "detail": pl.String})
_NONE_REJECTED = REJECTED.to_frame()


@dataclass
class Account:
    """Every record is an event, is skipped or rejected for a reason, or waits for the rest of its flow."""

    events: int = 0
    scored: int = 0  # had a ρ: the other events came while learning
    flagged: int = 0
    skipped: Counter[str] = field(default_factory=Counter)
    rejected: Counter[str] = field(default_factory=Counter)
    examples: dict[str, str] = field(default_factory=dict)  # the first rejected record of each reason
    notes: list[str] = field(default_factory=list)
    unchanged_files: int = 0  # processed by an earlier run, so not read at all
    recalled: int = 0  # links in the history that met new indicators
    waiting: int = 0
    inherited: int = 0  # flows that waited when the run began
    first: datetime | None = None
    last: datetime | None = None

    @property
    def records(self) -> int:
        return self.events + self.skipped.total() + self.rejected.total() + self.waiting - self.inherited

    def require_flows(self) -> None:
        if not self.events and not self.waiting:
            causes = [f"{n:,} rejected as {why} ({self.examples[why]})" for why, n in self.rejected.items()]
            causes += [f"{n:,} skipped as {why}" for why, n in self.skipped.items()]
            raise UserError(
                f"no flow could be read: {'; '.join(causes + self.notes) or 'the input is empty'}"
            )


@dataclass(frozen=True)
class Scored:
    """What came of one batch."""

    events: pl.DataFrame
    rejected: pl.DataFrame
    changes: list[Change]
    skipped: dict[str, int]

    @property
    def incidents(self) -> list[Incident]:
        """Those that opened, closed or changed severity."""
        return [change.incident for change in self.changes if change.announce]


class Scoring:
    def __init__(self, engine: Engine, changed: Iterable[Incident] = (), mmdb: Sequence[Path] = ()) -> None:
        owners.check(mmdb)
        self.engine, self._mmdb = engine, mmdb
        self.record: Callable[[Batch], None] | None = None  # sees each batch once it is scored
        self.account = Account(waiting=engine.waiting, inherited=engine.waiting)
        self._inherited = {incident.id: incident for incident in engine.incidents()}
        self._changed = {incident.id: incident for incident in changed}
        configured = engine.configure(read_assets(engine.detection.assets))
        self._changed.update((change.incident.id, change.incident) for change in configured)

    def score(self, batch: Decoded) -> Scored:
        return self._take(batch, self.engine.process(batch.flows))

    def recall(self, command: Recall | None) -> None:
        if command:
            self._changed.update((each.incident.id, each.incident) for each in self.engine.apply(command))
            self.account.recalled += len(command.contacts)
            self.account.notes.append(
                f"Links in the history that meet new indicators: {len(command.contacts):,}"
            )

    def flush(self) -> Scored:
        """Ends the flows that wait for more records."""
        return self._take(Decoded(), self.engine.flush())

    def _take(self, batch: Decoded, result: Result) -> Scored:
        batch = replace(batch, skipped=batch.skipped | result.skipped)
        self.account.waiting = self.engine.waiting
        rejected = all_rejected(batch, result)
        self._count(batch, result.events, rejected)
        self._changed.update((change.incident.id, change.incident) for change in result.changes)
        if self.record:
            self.record(result.batch)
        return Scored(result.events, rejected, with_owners(result.changes, self._mmdb), batch.skipped)

    def incidents(self) -> list[Incident]:
        """Ranked, as they stand: all that these flows changed, and older ones that are still open."""
        latest = dict(self._changed)
        for held in self.engine.incidents():
            if held.id in latest or held.status == "open" or held != self._inherited.get(held.id):
                latest[held.id] = held
        return sorted((owners.with_owners(incident, self._mmdb) for incident in latest.values()), key=_rank)

    def ended_before(self) -> list[Incident]:
        """Answers may have ended them since the last run."""
        return [incident for incident in self._inherited.values() if incident.status != "open"]

    def status(self) -> EngineStatus:
        status = self.engine.status()
        status.skipped, status.rejected = dict(self.account.skipped), dict(self.account.rejected)
        return status

    def _count(self, batch: Decoded, events: pl.DataFrame, rejected: pl.DataFrame) -> None:
        account = self.account
        account.skipped += Counter(batch.skipped)
        account.notes += [note for note in batch.notes if note not in account.notes]
        if rejected.height:
            reasons = rejected.group_by("reason", maintain_order=True).agg(pl.len(), pl.first("id", "detail"))
            for reason, count, record, detail in reasons.iter_rows():
                account.rejected[reason] += count
                account.examples.setdefault(reason, f"{record}: {detail}" if detail else record)
        if events.height:
            account.events += events.height
            account.scored += events["rho"].count()
            account.flagged += int(events["anomaly"].sum())
            first, last = cast(datetime, events["ts"].min()), cast(datetime, events["ts"].max())
            account.first = min(first, account.first or first)
            account.last = max(last, account.last or last)


def all_rejected(*parts: Decoded | Result) -> pl.DataFrame:
    some = [part.rejected.select(REJECTED.names()).cast(REJECTED) for part in parts if part.rejected.height]
    return pl.concat(some) if some else _NONE_REJECTED.clone()


def with_owners(changes: list[Change], mmdb: Sequence[Path]) -> list[Change]:
    return [Change(owners.with_owners(each.incident, mmdb), each.announce) for each in changes]


def _rank(incident: Incident) -> tuple[bool, int, float, str]:
    severity = get_args(Severity).index(incident.severity)
    return incident.status == "suppressed", -severity, -incident.score, incident.id
