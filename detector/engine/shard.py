"""A shard: the state of the hosts that hash to it. It is a function of its log and of the network stage."""

import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from copy import copy, deepcopy
from functools import partial
from typing import IO, Any, NamedTuple

import numpy as np
import polars as pl
from msgspec import Struct
from msgspec.structs import replace

from detector.config.detection import DetectionSettings
from detector.engine import export, formats, signals, storage, waiting
from detector.engine.events import events_of
from detector.engine.log import LogEntry
from detector.engine.network import Network, Rebasing, StoredNetwork, Summary, to_raw
from detector.engine.signals import Signals
from detector.engine.storage import FixedSettings, take
from detector.incidents import ledger
from detector.incidents.cases import Case
from detector.incidents.ledger import Cases, Ledger
from detector.incidents.stories import noting
from detector.incidents.stories.notes import Notes
from detector.incidents.stories.novelty import familiarity
from detector.records.answers import about_rare_peers
from detector.records.commands import Configure, Logged, Rebase, Recall, StoryVerdict, Suppress, Undo, Verdict
from detector.records.incident import Change, Incident
from detector.records.status import Counters, listed_sites
from detector.records.times import to_micros
from detector.signals.answers import Answers
from detector.signals.base import Signal
from detector.signals.batch import Batch
from detector.signals.density.signal import Density
from detector.signals.finding import Finding
from detector.signals.indicators.past import past_finding
from detector.signals.lateral import Lateral
from detector.signals.links.hunt import ShardLinks
from detector.signals.links.signal import Links
from stream_features.errors import StateError
from stream_features.packing import key_of_host
from stream_features.rows import Rows

_REMEMBERED_COMMANDS = 10_000
_MOST_GROWTH = 3


class Outcome(NamedTuple):
    events: pl.DataFrame
    changes: list[Change]
    summary: bytes | None
    batch: Batch


class Header(Struct):
    """A shard's own state, beside its signals' and its ledger's."""

    number: int
    epoch: int = 0
    clock: int = 0
    answers: list[Suppress | Verdict] = []
    rebases: list[Rebasing] = []  # to pass on in the next summary
    command_ids: list[str] = []
    inherited_bytes: int = 0  # in some stored states; `restore` works the room out anew
    parts: float = 0  # into which `memory_mb` was divided when its tables last fitted in theirs
    sites: dict[int, str] = {}  # by their codes
    heard: int = 0  # the epoch whose stories its incidents have been given


class Shard:
    def __init__(
        self,
        detection: DetectionSettings,
        number: int,
        header: Header | None = None,
        cases: Cases | None = None,
        growth: Mapping[str, float] = {},
    ) -> None:
        self._detection, self._header = detection, header or Header(number, parts=_parts())
        unit = (detection.memory_mb << 20) / detection.shards / _parts()
        self.signals = Signals(detection, number, unit, growth, self._header.sites)
        self.density = density = self.signals[Density]  # events are made of its work
        self._set_answers(Answers(detection.suppress, self._header.answers))
        self._ledger = Ledger(
            detection, round(unit * ledger.MEMORY), density.profile.min_pts, cases or Cases(), self._answers
        )
        self.signals.told = self._ledger.told
        # The ledger keeps it, so it must not hold the shard: a cycle would keep the tables alive.
        links, header = self.signals[Links], self._header
        self._familiarity = lambda peer: familiarity(links.use, peer, header.clock)

    @property
    def epoch(self) -> int:
        """Of the next entry."""
        return self._header.epoch

    def process(self, entry: LogEntry, network: Network) -> Outcome:
        if not entry.epoch == network.epoch == self.epoch:
            raise ValueError(
                f"a shard at epoch {self.epoch} got entry {entry.epoch} and network {network.epoch}"
            )
        batch = self.new_batch(entry.flows, entry.records)
        changes, summary = self.step(
            entry.commands, batch, np.arange(len(entry.records)), entry.end_clock, network
        )
        return Outcome(self.events(batch), [change for _, change in changes], summary, batch)

    def new_batch(self, flows: pl.DataFrame, records: np.ndarray) -> Batch:
        return Batch(flows, records, len(self.density.profile.lengths))

    def events(self, batch: Batch) -> pl.DataFrame:
        return events_of(batch, self.density.profile.lengths, [rule.id for rule in self._answers.rules])

    def step(
        self,
        commands: Sequence[Logged],
        batch: Batch,
        rows: np.ndarray,
        end_clock: int | None,
        network: Network,
    ) -> tuple[list[tuple[int, Change]], bytes | None]:
        """Commands, then flows, then perhaps the end of the epoch. A change comes with its row."""
        self._ledger.welcome = self._welcome(network)
        changes: list[tuple[int, Change]] = []
        if commands or len(rows) or end_clock is not None:  # wherever batches are cut, it is the same row
            first = -1 if commands else int(rows[0]) if len(rows) else len(batch.records)
            changes += [(first, change) for change in self._hear_of_stories(network)]
        changes += [(-1, change) for command in commands for change in self._obey(command, network)]
        for row, finding in self.signals.update(batch, rows, network):
            taken = self._take([finding], int(batch.records["clock"][row]), network)
            changes += [(row, change) for change in taken]
        if end_clock is None:
            return changes, None
        summary, closing = self._end_epoch(end_clock, network)
        return changes + [(len(batch.records), change) for change in closing], summary

    def _end_epoch(self, clock: int, network: Network) -> tuple[bytes, list[Change]]:
        header, held = self._header, self._ledger.held()
        summary, changes = Summary(clock, {}, header.rebases), []
        for name, own, findings in self.signals.end_epoch(clock, held, network):
            if own is not None:
                summary.signals[name] = to_raw(own)
            if findings:
                changes += self._take(findings, clock, network)
        if (live := self._ledger.live()) and (notes := self._notes(live, take=True)):
            summary.stories = notes
            changes += noting.sent(live, notes)
        changes += self._ledger.end_epoch(clock, network.stage.provisional)
        header.epoch, header.clock, header.rebases = header.epoch + 1, clock, []
        return formats.message(summary), changes

    def _welcome(self, network: Network) -> Callable[[Case], None]:
        return partial(noting.welcome, stories=network.stories, knowing=self._familiarity)

    def _hear_of_stories(self, network: Network) -> Iterable[Change]:
        if not network.stories.stored.changed or self._header.heard == network.epoch:
            return ()
        self._header.heard = network.epoch
        return noting.hear([*self._ledger.state.closed.values(), *self._ledger.live()], network.stories)

    def _notes(self, live: list[Case], take: bool) -> Notes | None:
        hosts = [
            case.host for case in live if (case.incident.status, case.incident.role) == ("open", "source")
        ]
        return noting.news(live, self.signals[Lateral].entries(hosts, take), self._familiarity)

    def _take(self, findings: Iterable[Finding], clock: int, network: Network) -> list[Change]:
        provisional = network.stage.provisional
        return [change for finding in findings for change in self._ledger.take(finding, clock, provisional)]

    def _obey(self, command: Logged, network: Network) -> list[Change]:
        header = self._header
        if command.id in header.command_ids:
            return []
        header.command_ids = [*header.command_ids[-_REMEMBERED_COMMANDS:], command.id]
        match command:
            case Suppress():
                return self._answer(self._answers.plus(command), network)
            case Verdict():
                return self._judge(command, network)
            case StoryVerdict():
                return self._judge_story(command, network)
            case Undo() if any(answer.id == command.target for answer in header.answers):
                return self._answer(self._answers.without(command.target), network)
            case Configure():
                return self._ledger.name_assets(command.assets) + self._answer(self._answers, network)
            case Recall():
                return self._recall(command, network)
            case Rebase():
                self._rebase(command)
        return []

    def _recall(self, command: Recall, network: Network) -> list[Change]:
        keyed = ((each, key_of_host(each.host, each.site, each.machine)) for each in command.contacts)
        findings = (past_finding(each, key, self._header.clock) for each, key in keyed if self._owns(key))
        now = to_micros(command.at) if command.at else 0
        leased = (
            replace(each, host=self.signals.names.as_leased(each.host), found_at=now) for each in findings
        )
        return self._take(leased, self._header.clock, network)

    def _judge(self, verdict: Verdict, network: Network) -> list[Change]:
        if incident := self._ledger.incident(verdict.incident):
            reasons = verdict.reasons or (incident.reasons if verdict.verdict == "threat" else [])
            opening, machine = verdict.opening or incident.opening, verdict.machine or incident.machine
            verdict = replace(verdict, opening=opening, machine=machine, reasons=reasons)
        elif not self._needs(verdict):
            return []
        return self._answer(self._answers.plus(verdict), network)

    def _judge_story(self, command: StoryVerdict, network: Network) -> list[Change]:
        held = {case.incident.id for case in self._ledger.live()} | self._ledger.state.closed.keys()
        own = [
            replace(verdict, id=command.id)
            for verdict in command.verdicts
            if verdict.incident in held or self._needs(verdict)
        ]
        return (
            self._answer(Answers(self._detection.suppress, [*self._answers.given, *own]), network)
            if own
            else []
        )

    def _needs(self, verdict: Verdict) -> bool:
        """Any word on a rare peer concerns all hosts: it may call that a threat, or overrule one that did."""
        if verdict.scope == "every_host" or about_rare_peers(verdict):
            return True
        return self._owns(key_of_host(verdict.host, verdict.site, verdict.machine))

    def _owns(self, key: int) -> bool:
        return key % self._detection.shards == self._header.number

    def _answer(self, answers: Answers, network: Network) -> list[Change]:
        # An answer is judged by all that has happened so far.
        changes = self._take(self.signals.grown(network), self._header.clock, network)
        self._set_answers(answers)
        answered, set_aside = self._ledger.obey(answers, self._header.clock)
        for finding in set_aside:
            self.signals.by_name[finding.signal].restart(finding)
        return changes + answered

    def _set_answers(self, answers: Answers) -> None:
        self._answers, self._header.answers = answers, answers.given
        for signal in self.signals.by_name.values():
            signal.obey(answers)

    def _rebase(self, command: Rebase) -> None:
        imported = export.unpack(command.exported) if command.action == "import" else None
        if command.action in ("reset", "import"):
            for name, signal in self.signals.by_name.items():
                signal.forget()
                if imported and name in imported.learned:
                    signal.adopt(imported.learned[name], self._header.clock - imported.network.progress.clock)
        if self._owns(zlib.crc32(command.id.encode())):  # every shard hears of it, and one passes it on
            self._header.rebases.append(Rebasing(command.action, imported.network if imported else None))

    def outlook(
        self, network: Network, heard: Mapping[type[Signal], Any]
    ) -> tuple[list[Incident], Notes | None]:
        """Its incidents as they stand, and what it has yet to tell the others of them. It changes nothing.

        They include what its signals will raise once they have `heard` from the other shards.
        """
        book, clock = self._ledger, self._header.clock
        if foreseen := self.signals.foreseen(heard, clock, network):
            book = copy(book)
            book.state = deepcopy(book.state)
            book.welcome = self._welcome(network)
            for finding in foreseen:
                book.take(finding, clock, network.stage.provisional)
        live = book.grown(self.signals.grown(network))
        return [case.incident for case in (*book.state.closed.values(), *live)], self._notes(live, take=False)

    def for_hunt(self) -> ShardLinks:
        return self.signals[Links].for_hunt(self._header.sites, self._header.clock, self.signals.names)

    def counters(self) -> Counters:
        counters = self.density.counters()
        counters.unraised += (unraised := self._ledger.unraised())
        counters.left_out += unraised + self._ledger.state.dropped
        counters.open_incidents = dict(Counter(self._ledger.open_severities()))
        counters.sites = listed_sites(self._header.sites.values())
        return counters

    def learned(self) -> dict[str, Rows]:
        return {name: signal.export() for name, signal in self.signals.by_name.items()}

    def sections(self) -> Iterator[tuple[str, Any]]:
        yield from (("header", self._header), ("cases", self._ledger.state), *self.signals.stored().items())

    @classmethod
    def restore(cls, sections: dict[str, Any], detection: DetectionSettings, number: int) -> "Shard":
        header = take(sections, "header", Header)
        if header.number != number:
            raise StateError(f"the state is corrupt: shard {header.number} stands where {number} belongs")
        cases = take(sections, "cases", Cases)
        # A release with fewer signals gave each more room, which a state that has filled it keeps.
        growth: dict[str, float] = {}
        while True:
            try:
                own = header if growth else replace(header, parts=_parts())
                return cls(detection, number, own, cases, growth)._filled(sections)
            except storage.TooLarge as error:
                owner = error.section.partition(".")[0]
                growth[owner] = 1.2 * growth.get(owner, 1)
                if header.parts == _parts() or growth[owner] > _MOST_GROWTH:
                    raise

    def _filled(self, sections: dict[str, Any]) -> "Shard":
        storage.fill(self.signals.stored(), sections)
        return self

    def saver(self, network: Network) -> Callable[[IO[bytes]], None]:
        """For a shard that runs apart from the others. It saves a copy, so the shard need not wait."""
        head = ("settings", FixedSettings.of(self._detection)), ("network", network.stored())
        return partial(storage.write, kind="shard", sections=storage.copied((*head, *self.sections())))

    @classmethod
    def load(cls, file: IO[bytes], detection: DetectionSettings, number: int) -> tuple["Shard", Network]:
        sections = dict(formats.read(file, "shard", detection))
        take(sections, "settings", FixedSettings).require(detection)
        network = Network.of(detection, take(sections, "network", StoredNetwork))
        return cls.restore(sections, detection, number), network


def _parts() -> float:
    return (ledger.MEMORY + signals.memory()) / (1 - waiting.MEMORY - waiting.MACHINES_MEMORY)
