"""The asset list: a name, a role and a criticality for hosts or networks."""

import csv
from collections.abc import Iterator
from functools import lru_cache
from ipaddress import IPv4Network, IPv6Network, ip_network
from pathlib import Path
from typing import Any, get_args

from detector.incidents.record import Asset, Severity
from stream_features.errors import UserError
from stream_features.networks import parse_network

_ADDRESS_HEADINGS = ("address", "ip", "ip address", "host", "network")


class Assets:
    """The narrowest entry that holds an address wins."""

    def __init__(self, path: Path | None) -> None:
        try:
            self._entries = _read(path, path.stat().st_mtime_ns) if path else {}
        except (OSError, ValueError, csv.Error) as error:
            raise UserError(f"cannot read the asset list {path}: {error}") from None

    def of(self, address: str) -> Asset | None:
        if not self._entries:
            return None
        network = ip_network(address)
        while network not in self._entries and network.prefixlen:
            network = network.supernet()
        return self._entries.get(network)


@lru_cache(maxsize=1)  # every shard asks for the same file
def _read(path: Path, modified: int) -> dict[IPv4Network | IPv6Network, Asset]:
    entries = {}
    for line, row in _rows(path.read_text(encoding="utf-8-sig").splitlines(keepends=True)):
        criticality: Any = row.get("criticality", "").lower() or None
        try:
            if criticality not in (None, *get_args(Severity)):
                raise ValueError(f"the criticality is low, medium, high or critical, not {criticality!r}")
            entries[parse_network(row["address"])] = Asset(
                name=row.get("name") or None, role=row.get("role") or None, criticality=criticality
            )
        except ValueError as error:
            raise ValueError(f"line {line}: {error}") from None
    return entries


def _rows(lines: list[str]) -> Iterator[tuple[int, dict[str, str]]]:
    """The rows under the first line that names an address column, with their line numbers."""
    for skipped, line in enumerate(lines):
        reader = csv.reader(lines[skipped:], delimiter=max(",;\t|", key=line.count), skipinitialspace=True)
        headings = [cell.strip().lower() for cell in next(reader, [])]
        if address := next((name for name in _ADDRESS_HEADINGS if name in headings), None):
            for cells in reader:
                row = dict(zip(headings, map(str.strip, cells), strict=False))
                if any(row.values()):
                    yield skipped + reader.line_num, row | {"address": row.get(address, "")}
            return
    raise ValueError("no line names a column 'address'")
