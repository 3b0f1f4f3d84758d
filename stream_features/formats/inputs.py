"""Which files to read, in which order, and what has to be known of each before its first flow."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path, PurePath
from typing import IO, TYPE_CHECKING

import numpy as np
import polars as pl

from stream_features.errors import UserError
from stream_features.flows import SECOND, arrived_live, logged_at
from stream_features.formats import times
from stream_features.formats.catalog import CICFLOWMETER, FORMATS, RHOWATCH, SURICATA, ZEEK, candidates
from stream_features.formats.folders import sensors_of
from stream_features.formats.options import ReadOptions
from stream_features.formats.streams import IsArchive, IsCapture, Stream, Unreadable
from stream_features.formats.text import Batch, TextReader
from stream_features.text import printable

if TYPE_CHECKING:
    from stream_features.formats.archives import Archive, Member

NAME_LOGS = ("dhcp", "dns", "http", "ssl", "tls", "quic")
_FIRST_FLOWS = 9
_FLOWS_FOR_A_TREND = 256
_BATCHES_FOR_A_TREND = 4
_UNORDERED = {format.name for format in FORMATS if format.unordered}
_UNSEEN_LEAD = 3600 * SECOND  # how long before its first lines' flows an unordered file's others may start
_ORDERS = {times.DAY_FIRST: "dmy", times.MONTH_FIRST: "mdy"}


@dataclass
class Input:
    path: Path
    size: int | None  # None for a pipe
    problem: Unreadable | None = None
    archive: "Archive | None" = None  # which `path` then names
    member: "Member | None" = None
    sensor: str | None = None  # for the records that name none
    # As the content shows them.
    date_order: str | None = None
    start: int | None = None  # None if its first lines hold no flow; 0 if its oldest rows come last
    live_start: int | None = None  # the same by the time of arrival, however wrong its own times are
    live: bool = False  # its times of arrival are true, as its own times or another input's show
    newest_first: bool = False
    unordered: bool = False
    of_names: bool = False  # a log of DNS, TLS, HTTP or DHCP records
    finished: bool = False  # it gave flows or is a log of names, and was read to its end without a fault

    @property
    def place(self) -> PurePath:
        return self.path / self.member.name if self.member else self.path

    @property
    def name(self) -> str:
        return "stdin" if str(self.place) == "-" else self.place.name

    def stream(self, options: ReadOptions, shares: Callable[[], int] = lambda: 1) -> Stream:
        stream = Stream(self._open, options, shares)
        stream.fault = self.member.fault if self.member else None
        return stream

    def reader(self, head: bytes, options: ReadOptions) -> TextReader:
        """An input that is the next lines of a growing log goes on with that log's reader."""
        return TextReader(head, options)

    def _open(self) -> IO[bytes]:
        if self.archive and self.member:
            return self.archive.open(self.member)
        # Not sys.stdin's own buffer: Python aborts at exit if a thread still waits on that.
        piped = str(self.path) == "-"
        return open(0 if piped else self.path, "rb", closefd=not piped)


@dataclass
class Survey:
    """What the start of an input shows. For times that may be ambiguous, as much of it as settles them."""

    clues: int = 0
    flows: int = 0
    ambiguous: int = 0
    example: str = ""
    first_flows: pl.DataFrame | None = None
    foreign: bool = True  # it has only records that are known to be no flows, or of no known format
    formats: frozenset[str] = frozenset()
    of_names: bool = True  # no row so far is a flow
    nameless: bool = False  # it has records of a kind that gives names, which give none

    @classmethod
    def of(cls, batches: Iterator[Batch], options: ReadOptions) -> "Survey":
        survey = cls()
        for number, (tally, _) in enumerate(batches, 1):
            survey.clues |= tally.clues
            survey.formats |= tally.mappings.keys()
            survey.flows += sum(len(records) for records, _ in tally.parts)
            survey.of_names &= not any(rows["about"].null_count() for _, rows in tally.parts)
            unsure = [each.detail for each in tally.rejections if each.reason == "ambiguous_time"]
            survey.ambiguous += len(unsure)
            survey.example = survey.example or next(iter(unsure), "")
            reasons = {each.reason for each in tally.rejections} | tally.skipped.keys()
            survey.nameless |= "no_name" in reasons
            if tally.mappings.keys() <= {ZEEK.name, RHOWATCH.name}:
                reasons -= {"missing_field"}  # Zeek's weird.log and stats.log have a key "peer" too
            # Suricata logs flows among its other events.
            survey.foreign &= not tally.parts and reasons <= {"not_a_flow", "unknown_format"}
            survey.foreign &= SURICATA.name not in survey.formats
            if tally.parts and len(survey.starts) <= _FLOWS_FOR_A_TREND:
                flows = max((flows for _, flows in tally.parts), key=len)
                survey.first_flows = flows if survey.first_flows is None else survey.first_flows.vstack(flows)
            few = len(survey.starts) <= _FLOWS_FOR_A_TREND and number < _BATCHES_FOR_A_TREND
            perhaps_backwards = few and _drift_back(survey.starts, 4)
            undecided = survey.clues & times.EITHER_ORDER and not (options.date_order or survey.date_order)
            untimed = not survey.flows and not survey.foreign and not tally.rejections
            if survey.clues & times.NO_YEAR or not (
                undecided or untimed or perhaps_backwards or survey.lacks_half_days
            ):
                break
        return survey

    @property
    def date_order(self) -> str | None:
        return _ORDERS.get(self.clues & (times.DAY_FIRST | times.MONTH_FIRST))

    def order_beside(self, shown: set[str]) -> str | None:
        """Of its dates. The 13th of a month, in another input, settles it for the days around."""
        return self.date_order or (min(shown) if len(shown) == 1 else None)

    @property
    def starts(self) -> np.ndarray:
        return np.empty(0, np.int64) if self.first_flows is None else self.first_flows["start"].to_numpy()

    @property
    def unordered(self) -> bool:
        return bool(self.formats) and self.formats <= _UNORDERED

    def start(self, live: bool = False) -> int | None:
        """When the input begins. In a log, that is not when its first flow began, which may be a long one."""
        if self.first_flows is None or self.first_flows.is_empty():
            return None
        if self.newest_first:
            return 0
        if self.unordered:
            return max(int(np.median(logged_at(self.first_flows, live))) - _UNSEEN_LEAD, 0)
        first = logged_at(self.first_flows.head(_FIRST_FLOWS), live)
        return int(first[0] if (np.diff(first) >= 0).all() else np.sort(first)[len(first) // 2])

    @property
    def newest_first(self) -> bool:
        """Whether nearly every start is before the last, or else the starts drift steadily back."""
        steps = np.sign(np.diff(self.starts))
        if (steps < 0).sum() > 9 * (steps > 0).sum() + 1:
            return True
        return len(steps) >= _FLOWS_FOR_A_TREND and _drift_back(self.starts, 8)

    @property
    def lacks_half_days(self) -> bool:
        """CICFlowMeter writes a 12-hour clock, and some versions leave out AM and PM."""
        unmarked = self.clues & (times.EITHER_HALF | times.KNOWN_HALF) == times.EITHER_HALF
        return unmarked and CICFLOWMETER.name in self.formats

    def refuse_ambiguity(self, name: object) -> None:
        name = printable(str(name))
        # A stray line is rejected by itself.
        if self.ambiguous * 10 > self.flows:
            raise UserError(f"{name}: {self.example}")
        if self.lacks_half_days:
            raise UserError(
                f"{name}: its hours run from 1 to 12 with no AM or PM, so morning and afternoon look alike; "
                'if they are on a 24-hour clock, say so with input.time_format, such as "%d/%m/%Y %H:%M:%S"'
            )


def _drift_back(starts: np.ndarray, parts: int) -> bool:
    if len(starts) < parts:
        return False
    return bool((np.diff([np.median(part) for part in np.array_split(starts, parts)]) < 0).all())


def find_inputs(paths: Iterable[Path | str], options: ReadOptions, chosen: bool = True) -> list[Input]:
    """The files that these paths name, with folders and archives searched, in the order of their starts.

    Files that no user has `chosen` are judged as those in a folder are.
    """
    candidates(options)
    surveyed: list[tuple[Input, Survey]] = []
    for path, given in _files(map(Path, paths)):
        named = given and chosen
        found = Input(path, path.stat().st_size if str(path) != "-" and path.is_file() else None)
        survey = Survey() if found.size is None else _look_into(found, named, options)
        if surveyed and (last := surveyed[-1][0].archive):
            last.close()  # so that one at a time takes room on disk
        if isinstance(found.problem, IsArchive):
            surveyed += _look_into_archive(found, named, options)
        else:
            surveyed.append((found, survey))

    shown = {survey.date_order for _, survey in surveyed if survey.date_order}
    readable = [(found, survey) for found, survey in surveyed if found.size is not None and not found.problem]
    for found, survey in readable:
        found.date_order = survey.order_beside(shown)
        if found.date_order and not options.date_order:
            survey = _look_into(found, True, settled(options, found.date_order))
        survey.refuse_ambiguity(found.place)
        if found.archive and found.member:
            found.archive.wanted.add(found.member)
    places = [PurePath(os.path.abspath(found.place)) for found, _ in readable]
    for (found, _), sensor in zip(readable, sensors_of(places), strict=True):
        found.sensor = sensor
    inputs = [found for found, _ in surveyed]
    if any(found.live for found in inputs):
        for found in inputs:
            found.live, found.start = True, found.live_start or found.start
    return sorted(inputs, key=lambda found: (found.start is None, found.start, str(found.place)))


def settled(options: ReadOptions, date_order: str | None) -> ReadOptions:
    return replace(options, date_order=options.date_order or date_order)  # type: ignore[arg-type]


def _look_into(found: Input, named: bool, options: ReadOptions) -> Survey:
    stream = found.stream(options)
    try:
        with closing(stream.blocks(only_text=True)) as blocks:
            try:
                head = next(blocks, b"")
            except IsCapture as capture:
                from stream_features.formats.packets import first_packet_time

                found.start = first_packet_time(*capture.args)
                return Survey()
            if stream.fault and not head:
                raise Unreadable(stream.fault)
            reader = TextReader(head, options)
            survey = Survey.of(reader.batches(chain([head], blocks), lambda: False), options)
    except Unreadable as problem:
        found.problem = problem.with_traceback(None)  # whose frames hold the file's text
        problem.foreign &= not named
        return Survey()
    # A file that was named gets the benefit of the doubt.
    if survey.foreign and reader.tag and not named:
        found.problem = Unreadable("holds other records than flows", foreign=True)
    if survey.of_names and (survey.flows or survey.nameless):
        # Suricata logs a flow only after its end, so the first may be far down.
        found.of_names = not (SURICATA.name in survey.formats and _is_eve(found))
    if survey.first_flows is not None:
        found.newest_first, found.unordered = survey.newest_first, survey.unordered
        found.start, found.live_start = survey.start(), survey.start(live=True)
        found.live = arrived_live(survey.first_flows)
    return replace(survey, first_flows=None)  # thousands of surveys are kept


def _is_eve(found: Input) -> bool:
    """Whether it may hold Suricata's events of all kinds, as its name shows no one kind."""
    return not any(kind in found.name.lower() for kind in NAME_LOGS)


def _look_into_archive(found: Input, named: bool, options: ReadOptions) -> list[tuple[Input, Survey]]:
    from stream_features.formats.archives import Archive

    try:
        archive = Archive(found.path)
        if not archive.members:
            raise Unreadable("holds no files", foreign=not named)
    except Unreadable as problem:
        return [(replace(found, problem=problem.with_traceback(None)), Survey())]
    members = [Input(found.path, each.size, archive=archive, member=each) for each in archive.members]
    return [(member, _look_into(member, False, options)) for member in members]


def _files(paths: Iterable[Path]) -> Iterator[tuple[Path, bool]]:
    """Each file once, and whether it was named itself."""
    seen: set[Path] = set()
    for path in paths:
        if str(path) != "-" and not path.exists():
            raise UserError(printable(f"{path}: no such file or folder"))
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
        raise UserError(printable(f"{folder}: {error.strerror}")) from None
    for path in (folder / name for name in names if not name.startswith(".")):
        if path.is_file():
            yield path
        elif path.is_dir() and path.resolve() not in seen:
            yield from _walk(path, seen)
