"""Files and frames as batches of flows."""

import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import polars as pl

from stream_features.errors import UserError
from stream_features.flows import INTERIM
from stream_features.formats.catalog.zeek import RUNNING_TOTALS
from stream_features.formats.decoded import Decoded, Tally, explain
from stream_features.formats.frame_cells import frame_batches, frame_layout, has_spelled_times
from stream_features.formats.frames import HEAD_ROWS, spelled
from stream_features.formats.ids import numbered
from stream_features.formats.inputs import NAME_LOGS, Input, Survey, settled
from stream_features.formats.name_order import among_flows
from stream_features.formats.options import ReadOptions
from stream_features.formats.order import Merge, Sift, oldest_first
from stream_features.formats.spool import Spool
from stream_features.formats.streams import HEAD_BYTES, Stream, Unreadable
from stream_features.formats.text import Batch, TextReader
from stream_features.text import printable

_FRAME_ROWS = 1 << 16
_FLOWS_TO_HOLD_A_PIPE = 200
_LOGS = (*NAME_LOGS, "")
# A record with a vantage says that its traffic is seen from several places, so pairing looks out for copies
# from the first record on. That holds for sensors in folders, of which a later one may repeat an earlier.
_ONE_OF_SEVERAL_PLACES = pl.col("vantage").fill_null(0)


class NoFlows(UserError):
    """All the inputs together held no flow."""


def read_flows(inputs: Iterable[Input], options: ReadOptions, sift: Sift | None = None) -> Iterator[Decoded]:
    """The inputs in bounded batches, merged by time. Fails at the end if there was no flow at all.

    `sift` is given the batches of each input by itself, before they are merged.
    """
    inputs = list(inputs)
    with closing(Spool()) as spool:
        groups = [_Group([each for each in inputs if _log_of(each) == log], spool) for log in (None, *_LOGS)]
        run = _Run(options, spool, sift or iter, lambda: sum(group.merge.open_files() for group in groups))
        flows, logs = groups[0], [group.batches(run.read) for group in groups[1:] if group.inputs]
        run.several_files = len(flows.merged) > 1
        batches = flows.batches(run.read)
        if logs and any(each.start is not None for each in flows.inputs):
            yield from among_flows(logs, batches)
        else:
            yield from chain(batches, *logs)
    if foreign := [each for each in inputs if each.problem and each.problem.foreign]:
        names = printable(", ".join(list(dict.fromkeys(each.name for each in foreign))[:3]))
        yield Decoded(notes=[f"files passed over, as they hold no flows: {len(foreign):,}, such as {names}"])
    if not run.flows:
        raise NoFlows(f"no flows could be read: {printable(run.cause(inputs))}")
    if unseen := [repr(column) for field, column in options.columns.items() if field not in run.fields]:
        yield Decoded(notes=[f"input.columns names {', '.join(unseen)}, which no record has"])


def read_frame(
    frame: Any, options: ReadOptions, first_row: int = 0, date_orders: set[str] | None = None
) -> Iterator[Decoded]:
    """A polars or pandas frame, with the columns of any format. Ids are row numbers from `first_row`.

    `date_orders` are those that earlier frames have shown, and it adds this one's.
    """
    if not isinstance(frame, pl.DataFrame):
        frame = _from_pandas(frame)
    if frame.is_empty():
        yield Decoded()
        return
    frame = spelled(frame, options)
    try:
        layout = frame_layout(frame, options)
        if options.time_format or has_spelled_times(frame, layout):
            read = partial(frame_batches, frame, layout, HEAD_ROWS)
            options, _ = _settle(read, options, "the frame", date_orders)
    except Unreadable as problem:
        raise UserError(f"the frame {problem}") from None
    for batch in frame_batches(frame, layout, _FRAME_ROWS, options):
        yield _decoded(*batch, "", first_row)


def _settle(
    read: Callable[[ReadOptions], Iterator[Batch]],
    options: ReadOptions,
    name: str,
    shown: set[str] | None = None,
) -> tuple[ReadOptions, Survey]:
    """The options with the order of dates that the input shows. Fails if its times are ambiguous."""
    survey = Survey.of(read(options), options)
    if shown is not None and survey.date_order:
        shown.add(survey.date_order)
    if (order := survey.order_beside(shown or set())) and not options.date_order:
        return _settle(read, settled(options, order), name)
    survey.refuse_ambiguity(name)
    return options, survey


def _shows_a_record(head: bytes) -> bool:
    lines = [line for line in head.split(b"\n")[:-1] if line.strip() and not line.startswith(b"#")]
    return len(head) >= HEAD_BYTES or len(lines) >= (1 if head.startswith((b'{"', b"#")) else 2)


def _from_pandas(frame: Any) -> pl.DataFrame:
    frame = frame.reset_index() if any(frame.index.names) else frame
    # Columns of mixed Python objects, such as ports with "-" among them, have no Arrow type.
    mixed = {name: "string" for name, dtype in frame.dtypes.items() if dtype == np.dtype(object)}
    return pl.from_pandas(frame.astype(mixed).rename(columns=str))


def _decoded(tally: Tally, places: np.ndarray, prefix: str, offset: int = 0) -> Decoded:
    return tally.decoded(places, lambda some: numbered(prefix, some + offset))


def _log_of(source: Input) -> str | None:
    """None for flows. The files of one log mostly follow each other, so reading them as one sorts nothing."""
    return next(log for log in _LOGS if log in source.name.lower()) if source.of_names else None


class _Group:
    """Inputs that are read as one stream."""

    def __init__(self, inputs: list[Input], spool: Spool) -> None:
        timed = [each for each in inputs if each.start is not None]
        self.inputs = inputs
        self.merged = timed if len(timed) > 1 or any(each.unordered for each in timed) else []
        self.merge = Merge(self.merged, spool)

    def batches(self, read: Callable[[Input], Iterator[Decoded]]) -> Iterator[Decoded]:
        if self.merged:
            yield from self.merge.batches(read)
        for source in self.inputs:
            if not self.merged or source.start is None:
                yield from read(source)


class _Run:
    def __init__(self, options: ReadOptions, spool: Spool, sift: Sift, open_files: Callable[[], int]) -> None:
        self.options = options
        self._spool, self._sift, self._open_files = spool, sift, open_files
        self.flows = self._names = 0
        self.several_files = False
        self.fields: set[str] = set()
        self._prefixes: Counter[str] = Counter()
        self._notes: set[str] = set()
        self._faults: list[str] = []
        self._reasons: Counter[str] = Counter()
        self._examples: dict[str, str] = {}

    def read(self, source: Input) -> Iterator[Decoded]:
        batches = self._sift(map(self._account, self._as_written(source)))
        batches = chain([next(batches, Decoded())], batches)  # only then is it known which way a pipe runs
        yield from oldest_first(batches, self._spool, self._sift) if source.newest_first else batches

    def _as_written(self, source: Input) -> Iterator[Decoded]:
        stream, counted, notes, has_flows = source.stream(self.options, self._open_files), 0, [], False
        try:
            for decoded in () if source.problem else self._read(source, stream):
                decoded.bytes_read, counted = stream.position - counted, stream.position
                if decoded.flows.height and not has_flows:
                    decoded.files, has_flows = 1, True
                if shown := self._shown_by_place(source):
                    decoded.flows = decoded.flows.with_columns(shown)
                yield decoded
        except Unreadable as problem:
            source.problem, problem.foreign = problem, False
        if stream.fault and not has_flows and not source.problem:
            self._faults.append(f"{source.place} {stream.fault}")
        if source.archive and source.member:
            source.archive.release(source.member)
        if source.problem and not source.problem.foreign:
            notes.append(f"{source.place} was not read: it {source.problem}")
        elif stream.fault:
            notes.append(f"{source.place} {stream.fault}; the flows before that were read")
        source.finished = (has_flows or source.of_names) and not notes
        unread = max((source.size or 0) - counted, 0)
        if notes or unread:
            yield Decoded(notes=notes, bytes_read=unread)

    def _shown_by_place(self, source: Input) -> list[pl.Expr]:
        """What a file's folder and name say of its records, and its code if there are other files."""
        shown = []
        if source.sensor:
            shown += [pl.col("sensor").fill_null(source.sensor), _ONE_OF_SEVERAL_PLACES]
        if self.several_files:
            code = zlib.crc32(str(source.place).encode(errors="replace")) or 1
            shown.append(pl.lit(code, pl.UInt32).alias("file_code"))
        if not source.of_names and any(
            log in source.name for log in RUNNING_TOTALS
        ):  # Zeek's JSON need not name its log
            shown.append(
                pl.when(pl.col("uid").is_not_null())
                .then(INTERIM)
                .otherwise("extent")
                .cast(pl.UInt8)
                .alias("extent")
            )
        return shown

    def _read(self, source: Input, stream: Stream) -> Iterator[Decoded]:
        options, blocks = settled(self.options, source.date_order), stream.blocks()
        head = next(blocks, b"")
        if source.size is None:
            # A pipe cannot be read twice, so its first lines have to settle everything.
            while not _shows_a_record(head) and (block := next(blocks, b"")):
                head += block
            options, survey = _settle(
                lambda given: TextReader(head, given).batches([head], lambda: True), options, source.name
            )
            source.newest_first = len(survey.starts) >= _FLOWS_TO_HOLD_A_PIPE and survey.newest_first
        reader, prefix = source.reader(head, options), ""
        for tally, lines in reader.batches(chain([head], blocks), lambda: stream.fault is not None):
            prefix = prefix or self._prefix(f"{source.name}@{reader.tag}")
            yield _decoded(tally, lines + stream.first_line, prefix)
        if reader.ends_early:
            stream.fault = stream.fault or "is cut short"

    def _prefix(self, name: str) -> str:
        self._prefixes[name] += 1
        name = name.encode(errors="replace").decode()
        return f"{name}:" if self._prefixes[name] <= 1 else f"{name}~{self._prefixes[name]}:"

    def _account(self, decoded: Decoded) -> Decoded:
        decoded.notes = [note for note in map(printable, decoded.notes) if note not in self._notes]
        self._notes.update(decoded.notes)
        self.fields.update(*decoded.mappings.values())
        self.flows += decoded.flows["about"].null_count()
        self._names += decoded.flows["about"].count()
        if not self.flows:
            self._reasons.update(decoded.skipped)
            self._reasons.update(decoded.rejected["reason"])
            for id, reason, detail, _ in decoded.rejected.unique("reason", keep="first").iter_rows():
                self._examples.setdefault(reason, f" ({id}: {detail})")
        return decoded

    def cause(self, inputs: list[Input]) -> str:
        problems = [(each.problem.foreign, f"{each.place} {each.problem}") for each in inputs if each.problem]
        causes = [
            f"{count:,} {'rejected' if reason in self._examples else 'skipped'} as {explain(reason)}"
            + self._examples.get(reason, "")
            for reason, count in self._reasons.most_common(2)
        ]
        if self._names:
            causes.insert(0, f"records that give names ({self._names:,}) need the flows of their time too")
        if self.options.format and self._reasons:
            causes.append(f"the format was given as {self.options.format}")
        causes += self._faults[:1] or [problem for _, problem in sorted(problems)[:1]]
        return "; ".join(causes) or ("the input has no records" if inputs else "there are no files")
