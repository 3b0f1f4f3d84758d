"""Incidents as rows for a spreadsheet."""

import csv
import io
from collections.abc import Iterable, Iterator
from itertools import chain

from detector.records.incident import Incident

COLUMNS = (
    *("id", "host", "name", "site", "status", "verdict", "severity", "score", "flows"),
    *("first_seen", "last_seen", "reasons", "techniques", "summary", "peers", "opening"),
)


def csv_lines(incidents: Iterable[Incident]) -> Iterator[str]:
    for row in chain([COLUMNS], map(_row, incidents)):
        line = io.StringIO()
        csv.writer(line, quoting=csv.QUOTE_ALL).writerow(map(_inert, row))
        yield line.getvalue()


def _row(incident: Incident) -> tuple[object, ...]:
    derived = {
        "name": incident.asset and incident.asset.name,
        "first_seen": incident.first_seen.isoformat(),
        "last_seen": incident.last_seen.isoformat(),
        "reasons": " ".join(dict.fromkeys(reason.kind for reason in incident.reasons)),
        "peers": " ".join(dict.fromkeys(reason.peer for reason in incident.reasons if reason.peer)),
        "techniques": " ".join(technique.id for technique in incident.techniques),
    }
    return tuple(derived[name] if name in derived else getattr(incident, name) for name in COLUMNS)


def _inert(cell: object) -> object:
    """A spreadsheet runs a cell that starts like a formula, quoted or not."""
    if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")):
        return f"'{cell}"
    return cell
