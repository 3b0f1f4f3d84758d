"""The asset list: a name, a role and a criticality for hosts or networks."""

import csv
from collections.abc import Sequence
from ipaddress import ip_network
from pathlib import Path
from typing import Any, get_args

from detector.records.incident import Asset, Severity
from stream_features.errors import UserError
from stream_features.networks import parse_network

_ADDRESS_HEADINGS = ("address", "ip", "ip address", "host", "network")
_NAME_HEADINGS = ("name", "hostname", "host name", "host")
_HEADINGS = {*_ADDRESS_HEADINGS, *_NAME_HEADINGS, "role", "criticality"}
_MOST_BEFORE_HEADER = 100  # lines


def read_assets(path: Path | None) -> dict[str, Asset]:
    """By network."""
    try:
        return _read(path) if path else {}
    except UnicodeDecodeError:
        raise UserError(f"cannot read the asset list {path}: save it as CSV in UTF-8") from None
    except (OSError, ValueError, csv.Error) as error:
        raise UserError(f"cannot read the asset list {path}: {error}") from None


def asset_of(assets: dict[str, Asset], address: str) -> Asset | None:
    """The narrowest entry that holds an address wins."""
    if not assets:
        return None
    network = ip_network(address)
    while str(network) not in assets and network.prefixlen:
        network = network.supernet()
    return assets.get(str(network))


def _read(path: Path) -> dict[str, Asset]:
    with path.open(encoding="utf-8-sig") as file:
        lines = file.readlines()
    skipped, delimiter, headings = _header(lines)
    address = _first_of(_ADDRESS_HEADINGS, headings)
    name = _first_of(_NAME_HEADINGS, [heading for heading in headings if heading != address])
    # Strict, or a quote that is never closed would swallow the rest of the list.
    reader = csv.reader(lines[skipped:], delimiter=delimiter, skipinitialspace=True, strict=True)
    entries = {}
    try:
        for cells in reader:
            row = dict(zip(headings, map(str.strip, cells), strict=False))
            if row.get(address) and not cells[0].startswith("#"):
                entries[str(parse_network(row[address]))] = _asset(row, name)
    except (ValueError, csv.Error) as error:
        raise ValueError(f"line {skipped + reader.line_num}: {error}") from None
    return entries


def _header(lines: list[str]) -> tuple[int, str, list[str]]:
    """Its line number, delimiter and headings. A title may look like one, so the fullest wins."""
    found = []
    for number, line in enumerate(lines[:_MOST_BEFORE_HEADER], 1):
        delimiter = max(",;\t|", key=line.count)
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
        headings = [cell.strip().lower().replace("_", " ") for cell in cells]
        if _first_of(_ADDRESS_HEADINGS, headings):
            found.append((number, delimiter, headings))
    if not found:
        raise ValueError("no line names a column 'address'")
    return max(found, key=lambda header: len(_HEADINGS.intersection(header[2])))


def _first_of(names: Sequence[str], headings: Sequence[str]) -> str:
    return next((name for name in names if name in headings), "")


def _asset(row: dict[str, str], name: str) -> Asset:
    criticality: Any = row.get("criticality", "").lower() or None
    if criticality not in (None, *get_args(Severity)):
        raise ValueError(f"the criticality is low, medium, high or critical, not {criticality!r}")
    return Asset(name=(name and row.get(name)) or None, role=row.get("role") or None, criticality=criticality)
