"""The answer of `rhowatch lookup` on a terminal."""

from detector.files.summary import Printer
from detector.records.history import Lookup, LookupRow
from detector.triage.period import period
from detector.triage.units import size
from detector.triage.wording import service, terms_in_words


def print_lookup(out: Printer, found: Lookup) -> None:
    links = f"{found.total:,} link{'s' * (found.total != 1)}"
    hosts = f"{found.hosts:,} host{'s' * (found.hosts != 1)}"
    out.line(
        f"{links} of {hosts} with {terms_in_words(found.searched.terms)}, {period(found.searched)}", "bold"
    )
    head = ("host", "peer", "service", "first seen", "last seen", "flows", "sent", "received", "name")
    out.table(head, map(_cells, found.rows), right=(5, 6, 7))
    if (rest := found.total - len(found.rows)) > 0:
        out.line(f"  and {rest:,} more; --limit or --json lists them")


def _cells(row: LookupRow) -> list[str]:
    return [
        f"[{row.site}] {row.host}" if row.site else row.host,
        row.peer or f"(only asked DNS, {row.lookups:,}×)",
        service(row) or "-",
        *(f"{time:%Y-%m-%d %H:%M}" for time in (row.first_seen, row.last_seen)),
        f"{row.flows:,}",
        *("-" if count is None else size(count) for count in (row.bytes_sent, row.bytes_received)),
        row.peer_name or "",
    ]
