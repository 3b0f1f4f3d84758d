"""One run: inputs are read, scored and written at the same time, then outputs and state are committed."""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import polars as pl

from detector.config import Settings
from detector.cores import cores
from detector.engine import Engine, events
from detector.files.announcing import Announcer
from detector.files.outputs import STANDARD, PendingOutput, check_outputs, is_stdout, is_stream
from detector.files.overlap import ahead
from detector.files.pipes import Pipes
from detector.files.progress import Advance, Start, silent
from detector.files.scoring import REJECTED, Account, Scored, Scoring
from detector.files.seen import ALREADY_PROCESSED, Seen
from detector.files.tables import JSON_SUFFIXES, check_suffix, open_table
from detector.indicators.supply import Supply
from detector.records.commands import Recall
from detector.records.hunt import HuntRow
from detector.records.incident import Incident
from detector.records.status import EngineStatus
from stream_features.formats import Decoded, Input, find_inputs, read_flows

ReportWriter = Callable[[Path, "Run", str], None]  # the last is the title
Recaller = Callable[[pl.DataFrame], Recall | None]  # checks indicators against the history

_LEADS = 5
_SUFFIXES = {
    "events": (*JSON_SUFFIXES, ".parquet"),
    "incidents": JSON_SUFFIXES,
    "rejected": JSON_SUFFIXES,
    "report": (".html", ".htm"),
}


@dataclass(frozen=True)
class Outputs:
    """The paths are named as their flags are."""

    write_report: ReportWriter
    events: Path | None = None
    incidents: Path | None = None
    rejected: Path | None = None
    report: Path | None = None

    def given(self) -> dict[str, Path]:
        return {name: path for name in _SUFFIXES if (path := getattr(self, name))}

    @property
    def on_stdout(self) -> bool:
        return any(map(is_stdout, self.given().values()))

    @property
    def on_terminal(self) -> bool:
        """A progress bar would then be drawn over the records."""
        return self.on_stdout and sys.stdout.isatty()

    def check(self, inputs: Iterable[Path], state: Path | None = None) -> None:
        check_outputs({f"--{name}": path for name, path in self.given().items()}, inputs, state)
        for name, path in self.given().items():
            check_suffix(f"--{name}", path, _SUFFIXES[name])


@dataclass
class Run:
    account: Account
    incidents: list[Incident]  # ranked
    status: EngineStatus
    hunt: list[HuntRow] = field(default_factory=list)  # its top
    written: list[Path] = field(default_factory=list)
    has_lost_notices: bool = False


def detect_files(
    paths: Sequence[Path],
    settings: Settings,
    outputs: Outputs,
    *,
    state: Path | None = None,
    dry_run: bool = False,
    flush: bool = False,
    config: Path | None = None,
    start: Start = silent,
    pipes: Pipes | None = None,
) -> Run:
    options, pipes = settings.input.options(), pipes or Pipes()
    inputs = list(map(pipes.adopt, find_inputs(paths, options)))
    outputs.check([*paths, *(source.path for source in inputs), *files_of(settings, config)], state)
    title = ", ".join("standard input" if path == STANDARD else path.absolute().name for path in paths)
    threads = max(cores() - 1, 1)  # reading and writing fill one core

    def score(
        batches: Iterable[Decoded], scoring: Scoring, size: int | None, recall: Recaller | None = None
    ) -> Run:
        with Supply(settings.indicators, state, once=True, dry_run=dry_run) as supply:
            scoring.account.notes += supply.update(scoring.engine)
        if recall and supply.indicators:
            scoring.recall(recall(supply.indicators.frame))
        announcer = Announcer(settings.feed, state, notify=not dry_run)
        if settings.feed.has_receivers or (outputs.incidents and is_stream(outputs.incidents)):
            pipes.on_live = announcer.go_live
        return run(batches, scoring, settings, outputs, title, start(size), flush or not state, announcer)

    if state is None:
        scoring = Scoring(Engine(settings.detection, threads), mmdb=settings.owners.mmdb)
        return score(read_flows(inputs, options), scoring, _size(inputs))

    from detector.files.state import StateFolder
    from detector.history.recorder import Recorder, recall_only

    folder = StateFolder(state)
    with folder.open(settings.detection, threads, lock=not dry_run) as session:
        seen = Seen(folder.mark)
        unread = [source for source in inputs if not seen.untouched(source.path)]
        batches = seen.read(unread, options, may_be_empty=len(unread) < len(inputs))
        scoring = Scoring(session.engine, session.changed.values(), settings.owners.mmdb)
        scoring.account.notes += session.notes()
        scoring.account.unchanged_files = len(inputs) - len(unread)
        if dry_run:
            return score(batches, scoring, _size(unread), partial(recall_only, state, folder.mark))
        history = Recorder(state, folder.mark, settings.history, settings.detection.memory_mb)
        scoring.record = history.add
        while session.uncounted:
            history.add(session.uncounted.pop(0))
        # Outputs first: a run that dies between the two is repeated, and writes the same outputs again.
        done = score(batches, scoring, _size(unread), history.recall)
        skipped = {why: n for why, n in done.account.skipped.items() if why != ALREADY_PROCESSED}
        folder.commit(session, done.incidents, seen.marks | history.prepare(), skipped, done.account.rejected)
        history.committed()
        folder.end_pulse()
        return done


def files_of(settings: Settings, config: Path | None) -> list[Path]:
    """Those that a run reads beside its flows, and that no output may overwrite."""
    named = config, settings.detection.assets, *settings.owners.mmdb, *settings.indicators.files
    return [path for path in named if path]


def run(
    batches: Iterable[Decoded],
    scoring: Scoring,
    settings: Settings,
    outputs: Outputs,
    title: str,
    advance: Advance,
    flush: bool = True,
    announcer: Announcer | None = None,
) -> Run:
    """Without `flush`, flows that wait for more records stay in the engine."""
    account, announcer = scoring.account, announcer or Announcer(settings.feed)
    with ExitStack() as files:
        drafts = {name: files.enter_context(PendingOutput(path)) for name, path in outputs.given().items()}
        files.enter_context(announcer).output = drafts.get("incidents")
        schemas = {"events": events.SCHEMA, "rejected": REJECTED}
        tables = {
            name: files.enter_context(closing(open_table(drafts[name], schema)))
            for name, schema in schemas.items()
            if name in drafts
        }
        with (
            ahead(batches, patience=2) as read,
            ahead(_score(read, scoring, advance, flush), patience=2) as scored,
        ):
            for batch in scored:
                for name, table in tables.items():
                    table.write(getattr(batch, name))
                announcer.add(batch.changes)
        for table in tables.values():
            table.finish()

        account.notes += scoring.engine.doubts() if account.events else []
        done = Run(account, scoring.incidents(), scoring.status(), list(scoring.engine.hunt(_LEADS)))
        quiet = account.unchanged_files and not account.rejected
        nothing_new = not account.events and (quiet or account.skipped[ALREADY_PROCESSED])
        if not nothing_new:
            account.require_flows()
        announcer.write(done.incidents)
        if "report" in drafts:
            _write_report(drafts["report"], outputs.write_report, done, title)
        for name, draft in drafts.items():
            # Repeating a run that had finished must not replace its results with nothing.
            has_news = not nothing_new or (account.recalled and name not in tables)
            if not is_stream(draft.target) and (has_news or not draft.target.exists()):
                draft.publish()
                done.written.append(draft.target)
        account.notes += announcer.notify([*scoring.ended_before(), *done.incidents])
        done.has_lost_notices = announcer.has_lost
        return done


def _score(batches: Iterable[Decoded], scoring: Scoring, advance: Advance, flush: bool) -> Iterator[Scored]:
    scoring.engine.be_brief()  # a run reports only how its incidents end
    for batch in batches:
        scored = scoring.score(batch)
        advance(batch.bytes_read, scoring.account.events)
        yield scored
    if flush and scoring.engine.waiting:
        yield scoring.flush()


def _size(inputs: Sequence[Input]) -> int | None:
    sizes = [source.size for source in inputs if source.size is not None]
    return sum(sizes) if len(sizes) == len(inputs) else None


def _write_report(draft: PendingOutput, write_report: ReportWriter, done: Run, title: str) -> None:
    with draft.writing():
        write_report(draft.path or draft.target, done, title)
