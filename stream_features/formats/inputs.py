"""Which files to read, in which order, and what has to be known of each before its first flow."""

import os
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path

import numpy as np

from stream_features.errors import UserError
from stream_features.formats import times
from stream_features.formats.catalog import CICFLOWMETER, RHOWATCH, SURICATA, ZEEK, candidates
from stream_features.formats.options import ReadOptions
from stream_features.formats.streams import Stream, Unreadable
from stream_features.formats.text import Batch, TextReader

_ORDERS = {times.DAY_FIRST: "dmy", times.MONTH_FIRST: "mdy"}


@dataclass
class Input:
    path: Path
    size: int | None  # None for a pipe
    problem: Unreadable | None = None
    date_order: str | None = None  # as the content shows it

    @property
    def name(self) -> str:
        return "stdin" if str(self.path) == "-" else self.path.name


@dataclass
class Survey:
    """What the start of an input shows. For times that may be ambiguous, as much of it as settles them."""

    clues: int = 0
    flows: int = 0
    ambiguous: int = 0
    example: str = ""
    middle: float = np.inf  # the median start of the first flows
    foreign: bool = True  # it has only records that are known to be no flows, or of no known format
    formats: frozenset[str] = frozenset()

    @classmethod
    def of(cls, batches: Iterator[Batch], options: ReadOptions) -> "Survey":
        survey = cls()
        for tally, _ in batches:
            survey.clues |= tally.clues
            survey.formats |= tally.mappings.keys()
            survey.flows += sum(len(records) for records, _ in tally.parts)
            unsure = [each.detail for each in tally.rejections if each.reason == "ambiguous_time"]
            survey.ambiguous += len(unsure)
            survey.example = survey.example or next(iter(unsure), "")
            reasons = {each.reason for each in tally.rejections} | tally.skipped.keys()
            if tally.mappings.keys() <= {ZEEK.name, RHOWATCH.name}:
                reasons -= {"missing_field"}  # Zeek's weird.log and stats.log have a key "peer" too
            # Suricata logs flows among its other events.
            survey.foreign &= not tally.parts and reasons <= {"not_a_flow", "unknown_format"}
            survey.foreign &= SURICATA.name not in survey.formats
            if tally.parts and survey.middle == np.inf:
                survey.middle = float(np.median(tally.parts[0][1]["start"].to_numpy()))
            undecided = survey.clues & times.EITHER_ORDER and not (options.date_order or survey.date_order)
            untimed = not survey.flows and not survey.foreign and not tally.rejections
            if survey.clues & times.NO_YEAR or not (undecided or untimed or survey.lacks_half_days):
                break
        return survey

    @property
    def date_order(self) -> str | None:
        return _ORDERS.get(self.clues & (times.DAY_FIRST | times.MONTH_FIRST))

    @property
    def lacks_half_days(self) -> bool:
        """CICFlowMeter writes a 12-hour clock, and some versions leave out AM and PM."""
        unmarked = self.clues & (times.EITHER_HALF | times.KNOWN_HALF) == times.EITHER_HALF
        return unmarked and CICFLOWMETER.name in self.formats

    def refuse_ambiguity(self, name: object) -> None:
        # A stray line is rejected by itself.
        if self.ambiguous * 10 > self.flows:
            raise UserError(f"{name}: {self.example}")
        if self.lacks_half_days:
            raise UserError(
                f"{name}: its hours run from 1 to 12 with no AM or PM, so morning and afternoon look alike; "
                'if they are on a 24-hour clock, say so with input.time_format, such as "%d/%m/%Y %H:%M:%S"'
            )


def find_inputs(paths: Iterable[Path | str], options: ReadOptions) -> list[Input]:
    """The files that these paths name, with folders searched, in the order of their flows' times."""
    candidates(options)
    inputs, surveys = [], {}
    for path, named in _files(map(Path, paths)):
        found = Input(path, path.stat().st_size if str(path) != "-" and path.is_file() else None)
        inputs.append(found)
        if found.size is not None:
            surveys[path] = _look_into(found, named, options)

    # The 13th of a month settles the order for the days before it.
    shown = {survey.date_order for survey in surveys.values()} - {None}
    for found in inputs:
        survey = surveys.get(found.path)
        if survey is None or found.problem:
            continue
        found.date_order = survey.date_order or (min(map(str, shown)) if len(shown) == 1 else None)
        if found.date_order and not options.date_order:
            survey = surveys[found.path] = _look_into(found, True, settled(options, found.date_order))
        survey.refuse_ambiguity(found.path)
    return sorted(inputs, key=lambda found: (surveys.get(found.path, Survey()).middle, str(found.path)))


def settled(options: ReadOptions, date_order: str | None) -> ReadOptions:
    return replace(options, date_order=options.date_order or date_order)  # type: ignore[arg-type]


def _look_into(found: Input, named: bool, options: ReadOptions) -> Survey:
    stream = Stream(found.path, options)
    try:
        with closing(stream.blocks()) as blocks:
            head = next(blocks, b"")
            if stream.fault and not head:
                raise Unreadable(stream.fault)
            reader = TextReader(head, options)
            survey = Survey.of(reader.batches(chain([head], blocks), lambda: False), options)
    except Unreadable as problem:
        found.problem = problem
        problem.foreign &= not named
        return Survey()
    # A file that was named gets the benefit of the doubt.
    if survey.foreign and reader.tag and not named:
        found.problem = Unreadable("holds other records than flows", foreign=True)
    return survey


def _files(paths: Iterable[Path]) -> Iterator[tuple[Path, bool]]:
    """Each file once, and whether it was named itself."""
    seen: set[Path] = set()
    for path in paths:
        if str(path) != "-" and not path.exists():
            raise UserError(f"{path}: no such file or folder")
        for file in _walk(path, seen) if path.is_dir() else [path]:
            if file.resolve() not in seen:
                seen.add(file.resolve())
                yield file, file == path


def _walk(folder: Path, seen: set[Path]) -> Iterator[Path]:
    # Zeek's `current` is a link to a folder elsewhere.
    seen.add(folder.resolve())
    try:
        names = sorted(os.listdir(folder))
    except OSError as error:
        raise UserError(f"{folder}: {error.strerror}") from None
    for path in (folder / name for name in names if not name.startswith(".")):
        if path.is_file():
            yield path
        elif path.is_dir() and path.resolve() not in seen:
            yield from _walk(path, seen)
