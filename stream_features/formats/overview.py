"""An account of some input, in plain text, kept in bounded memory."""

from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, timedelta

import polars as pl

from stream_features.flows import SCHEMA, SECOND
from stream_features.formats.declaration import FIELDS
from stream_features.formats.decoded import Decoded, explain
from stream_features.formats.protocols import PROTOCOL_NAMES
from stream_features.text import printable

_SHOWN = 5
_HOSTS_KEPT = 200_000
_OPTIONAL = {"proto": "protocols", "port": "ports", "bytes_sent": "bytes sent"}


class Overview:
    def __init__(self) -> None:
        self._files = 0
        self._mappings: dict[str, dict[str, str]] = {}
        self._flows = 0
        self._span: list[int] = []
        self._first = SCHEMA.to_frame()
        self._hosts = pl.DataFrame(schema={"host": pl.String, "len": pl.Int64})
        self._filled: Counter[str] = Counter()
        self._skipped: Counter[str] = Counter()
        self._rejected: Counter[str] = Counter()
        self._examples: dict[str, str] = {}
        self._notes: list[str] = []

    def add(self, decoded: Decoded) -> None:
        flows = decoded.flows
        for name, mapping in decoded.mappings.items():
            self._mappings.setdefault(name, {}).update(mapping)
        self._notes += decoded.notes
        self._files += decoded.files
        self._skipped.update(decoded.skipped)
        self._rejected.update(decoded.rejected["reason"])
        for id, reason, detail, _ in decoded.rejected.unique("reason", keep="first").iter_rows():
            self._examples.setdefault(reason, f"{id}: {detail}")
        if flows.is_empty():
            return
        self._flows += flows.height
        starts = flows["start"].to_numpy()
        times = [*self._span, int(starts.min()), int(starts.max())]
        self._span = [min(times), max(times)]
        self._first = pl.concat([self._first, flows.head(_SHOWN)]).head(_SHOWN)
        self._filled.update({column: flows[column].count() for column in _OPTIONAL})
        hosts = pl.concat([self._hosts, flows.group_by("host").len()], how="vertical_relaxed")
        self._hosts = hosts.group_by("host").sum().top_k(_HOSTS_KEPT, by="len")

    def lines(self) -> Iterator[str]:
        # File names, headers and sites are other people's text.
        return map(printable, self._lines())

    def _lines(self) -> Iterator[str]:
        for name, mapping in self._mappings.items():
            yield f"Format: {name}"
            yield from _table([(field, mapping[field]) for field in (*FIELDS, "logged") if field in mapping])
            yield ""
        if self._flows:
            first, last = self._span
            files = f" in {self._files:,} files" if self._files > 1 else ""
            yield f"Flows: {self._flows:,}{files}"
            yield f"Time: {_time(first)} to {_time(last)} ({timedelta(seconds=(last - first) // SECOND)})"
            if lacking := [words for column, words in _OPTIONAL.items() if not self._filled[column]]:
                yield f"Without: {', '.join(lacking)}"
            yield ""
            yield "Top hosts:"
            top = self._hosts.sort("len", "host", descending=[True, False]).head(_SHOWN)
            yield from _table(
                [(host, f"{count:,}", f"{count / self._flows:.0%}") for host, count in top.rows()]
            )
            yield ""
            yield "First flows:"
            heading = ("start", "host", "peer", "service", "sent", "received", "seconds")
            yield from _table([heading, *map(_flow, self._first.iter_rows(named=True))])
            yield ""
        for title, counts in (("Skipped", self._skipped), ("Rejected", self._rejected)):
            if counts or self._flows:
                yield f"{title}: {counts.total():,}"
            for reason, count in counts.most_common():
                yield f"  {count:,}  {explain(reason)}"
                if reason in self._examples:
                    yield f"      such as {self._examples[reason]}"
        for note in self._notes:
            yield f"Note: {note}"


def _flow(flow: dict) -> tuple[str, ...]:
    proto = PROTOCOL_NAMES.get(flow["proto"], flow["proto"])
    service = "/".join(str(part) for part in (proto, flow["port"]) if part is not None)
    seconds = None if flow["duration"] is None else flow["duration"] / SECOND
    amounts = ("-" if n is None else f"{n:,}" for n in (flow["bytes_sent"], flow["bytes_received"], seconds))
    host = flow["host"] + (f" at {flow['site']}" if flow["site"] else "")
    return _time(flow["start"]), host, flow["peer"], service or "-", *amounts


def _time(microseconds: int) -> str:
    time = datetime.fromtimestamp(0, UTC) + timedelta(microseconds=microseconds)
    return time.isoformat(timespec="microseconds").replace("+00:00", "Z")


def _table(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        yield "  " + "  ".join(map(str.ljust, row, widths)).rstrip()
