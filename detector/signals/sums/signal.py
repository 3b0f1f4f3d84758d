"""What the signals that keep sums have in common."""

import math
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from detector.config.detection import DetectionSettings
from detector.records.incident import Count, Reason
from detector.signals.answers import Answers
from detector.signals.base import DAY, EPOCH, Context, Signal, Stage, Stored
from detector.signals.batch import Batch
from detector.signals.finding import Finding, sample_of
from detector.signals.sums import habits
from detector.signals.sums.reading import Reading
from detector.signals.sums.rows import EPOCHS_AN_HOUR, HOUR, MARGIN, STATE, SUM, WARM_UP, weigh
from detector.signals.sums.votes import PERIOD, Ballot, Votes, counted
from stream_features.packing import key_of_host
from stream_features.rows import Rows
from stream_features.services import service_text, split_service
from stream_features.table import new_table, row_bytes, size, used_rows

LASTS = HOUR  # so a strong finding sees an hour's end, where its host is kept from being learned
_PLENTY = 10  # past this a weight grows only as its logarithm, or it would drown the other reasons
_ON_TIME = HOUR * 3 // 4  # for a scheduled job
_FIRST_WEEK = 7 * DAY
_REMEMBERED = 35 * DAY  # a job's last run


class Summing(Signal):
    """A subclass adds flows to sums in `update`, and puts a sum into words."""

    Summary = Ballot
    Known = Votes
    kinds: tuple[str, ...]  # of its reasons
    weakest: float  # weight that is worth a finding

    def __init__(self, detection: DetectionSettings, shard: int, budget: int) -> None:
        super().__init__(detection, shard, budget)
        self._sums = new_table(SUM, budget // row_bytes(SUM))
        self._state = np.zeros(1, STATE)
        self._shared: Any = self._state.view((np.record, STATE))[0]  # with its fields as attributes
        # Views, as each is read at every epoch's end.
        self._age, self._period, self._weakest, self._due, self._crowded = (
            self._state[name] for name in ("age", "period", "least_weight", "due", "crowded")
        )
        self._threats: list[int] = []  # hosts that are never learned from
        self._excused: set[int | None] = set()  # hosts of which such a thing is expected; None for all

    def stored(self) -> Stored:
        return {"state": self._state, "sums": self._sums}

    @abstractmethod
    def _reason(self, reading: Reading) -> Reason: ...

    def _votes_for(self, learned: np.ndarray) -> np.ndarray | None:
        """The keys to vote for, given the amount that each sum's last day has taught."""
        return None

    def _end_warm_up(self, sums: np.ndarray, votes: Votes) -> None:
        sums["early"] = sums["usual_hour"] = sums["usual_day"] = sums["hourly"][:, 0]

    def _make_room(self) -> None:
        if habits.is_crowded(self._sums):
            sums = used_rows(self._sums)
            habits.drop_least(self._sums, habits.importance(sums) * np.where(sums["home"], 1, 0.1))

    def rehearse(self, batch: Batch, context: Context) -> None:
        habits.remove_all(self._sums, np.arange(0))

    def obey(self, answers: Answers) -> None:
        lessons = [
            (verdict, key_of_host(verdict.host, verdict.site, verdict.machine))
            for verdict in answers.lessons
            if any(reason.kind in self.kinds for reason in verdict.reasons)
        ]
        self._threats = [key for verdict, key in lessons if verdict.verdict == "threat"]
        self._excused = {
            None if verdict.scope == "every_host" else key
            for verdict, key in lessons
            if verdict.verdict == "expected"
        }

    def end_epoch(self, clock: int, held: np.ndarray, context: Context) -> tuple[Any, Iterable[Finding]]:
        findings = self._tell_due(context) if self._due[0] else ()
        self._age[0] = age = int(self._age[0]) + 1
        self._weakest[0] = min(self.weakest, 1 / self.detection.sensitivity)
        if self._period[0] != clock // PERIOD:
            self._period[0] = clock // PERIOD
            used_rows(self._sums)["voted"] = 0
        votes = None
        if age == WARM_UP:
            self._end_warm_up(sums := used_rows(self._sums)[1:], context.known)
            votes = self._votes_for(sums["early"])
        elif age % EPOCHS_AN_HOUR == 0 and size(self._sums):
            votes = self._end_hour(clock, held, context.stage)
        if self._crowded[0]:
            self._crowded[0] = False
            self._make_room()
        return None if votes is None or not len(votes) else Ballot(Rows.of(votes)), findings

    def _end_hour(self, clock: int, held: np.ndarray, stage: Stage) -> np.ndarray | None:
        sums = used_rows(self._sums)[1:]
        held = np.array([*held.tolist(), *self._threats], np.uint64) if self._threats else held
        votes = None if stage.frozen else self._votes_for(habits.learn(sums, held))
        habits.begin_hour(sums)
        if self._age[0] % (24 * EPOCHS_AN_HOUR) == 0:
            sums = used_rows(self._sums)
            is_idle = clock - sums["clock"] > np.where(habits.importance(sums) < 1, 2 * DAY, _REMEMBERED)
            habits.drop(self._sums, is_idle & (sums["voted"] == 0))
        return votes

    def _tell_due(self, context: Context) -> list[Finding]:
        self._due[0], findings = False, list[Finding]()
        for row in self._due_rows():
            # A sum that has waited makes no weak finding, and none that another signal has made by now.
            has_waited = row.waits and not (row.told >= 1 and row.clock < row.until)
            if has_waited and row.weight * self.detection.sensitivity < 1:
                row.due = False
            elif has_waited and self._is_told(row, context):
                row.due, row.untold = False, 0
            else:
                findings += self._tell(row, context)
        return findings

    def _is_told(self, row: Any, context: Context) -> bool:
        """Whether its host's open incident accounts for most of what is new in it."""
        if not self._excused.isdisjoint((None, int(row.host))):
            return False  # the density rule weighs only what is beyond the verdict
        reading = Reading(row, self._shared)
        peers = {None, *(peer.name for peer in reading.peers)}
        ports = {None, *(split_service(service)[1] for service, _ in reading.services)}
        alike = (r for r in context.told(int(row.host)) if r.kind in self.kinds and r.port in ports)
        new = min(reading.judged.amount, row.untold * max(row.least_hour, MARGIN * row.usual_hour))
        return any(r.peer in peers and (r.amount is None or 2 * r.amount >= new) for r in alike)

    def current(self, context: Context) -> Iterable[Finding]:
        live = [row for row in self._due_rows() if row.clock < row.until] if self._due[0] else []
        return [self._finding(row, context) for row in live]

    def _due_rows(self) -> list[Any]:
        sums = used_rows(self._sums)
        return [self._row(place) for place in np.flatnonzero(sums["due"] & (sums["key"] != 0)).tolist()]

    def _row(self, place: int) -> Any:
        """With its fields as attributes, as in a kernel."""
        return self._sums.rows.view((np.record, SUM))[place]

    def _tell_now(
        self, place: int, batch: Batch, index: int, context: Context
    ) -> Iterator[tuple[int, Finding]]:
        for finding in self._tell(self._row(place), context):
            finding.samples = [sample_of(batch.flows.row(index, named=True))]
            yield index, finding

    def _tell(self, row: Any, context: Context) -> Iterator[Finding]:
        if row.weight >= 1 and not (row.told >= 1 and row.clock < row.until):
            self._begin_run(row)
        if row.weight >= 1:
            row.raised_hour, row.raised_day = max(row.raised_hour, row.hour), max(row.raised_day, row.day)
        row.untold, row.due = 0, False
        if row.weight >= self._weakest[0]:
            finding = self._finding(row, context)
            row.told, row.until = row.weight, finding.until
            yield finding

    def _begin_run(self, row: Any) -> None:
        """What passes its limit again at the same time of day is a scheduled job, and becomes a habit.

        That holds only for the jobs of the first week. A later one may as well be a nightly theft.
        """
        days, late = divmod(row.last_seen - row.raised_at + _ON_TIME, DAY)
        was_early = (int(self._age[0]) * EPOCH - (row.last_seen - row.raised_at)) < _FIRST_WEEK
        repeats = row.raised_day and days > 0 and late <= 2 * _ON_TIME
        if repeats and was_early and int(row.host) not in self._threats:
            row.usual_hour = max(row.usual_hour, row.raised_hour)
            row.usual_day = max(row.usual_day, row.raised_day)
            weigh(row, self._shared)
        row.raised_at, row.raised_hour, row.raised_day = row.last_seen, 0, 0

    def _finding(self, row: Any, context: Context) -> Finding:
        reading = Reading(row, self._shared)
        weight = float(row.weight)
        ports = [Count(name=service_text(service), flows=flows) for service, flows in reading.services]
        return Finding(
            host=context.host(row),
            topic=int(row.key),
            weight=min(weight, _PLENTY * (1 + math.log(max(weight / _PLENTY, 1)))),
            until=int(row.clock) + (LASTS if row.weight >= 1 else DAY),
            reasons=[self._reason(reading)],
            first_seen=reading.day.began,
            last_seen=int(row.last_seen),
            flows=reading.day.flows,
            peers=reading.peers,
            ports=[count for count in ports if count.name],
        )

    @classmethod
    def merge(
        cls, known: Votes, summaries: Sequence[Ballot], clock: int, stage: Stage, detection: DetectionSettings
    ) -> Votes:
        return counted(known, summaries, clock)
