"""Who owns an address, from the MMDB files in the settings. It changes no score, so the engine never asks."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from detector.records.incident import Incident, Owner
from stream_features.errors import UserError

_LONGEST = 200  # characters
# Where MaxMind and DB-IP, IPinfo, and ip-location-db keep each fact.
_PLACES = {
    "asn": ("autonomous_system_number", "traits.autonomous_system_number", "asn"),
    "organization": (
        *("autonomous_system_organization", "traits.autonomous_system_organization"),
        *("as_name", "organization", "isp"),
    ),
    "country": ("country.iso_code", "country_code", "country", "registered_country.iso_code"),
}


def check(files: Sequence[Path]) -> None:
    """So that a wrong path stops a command at its start."""
    for path in files:
        _reader(path)


def owner_of(address: str, files: Sequence[Path]) -> Owner | None:
    """None where the files say nothing of it."""
    records = []
    for reader in map(_reader, files):
        # No address, IPv6 in a file for IPv4, or a damaged record: none is worth losing an incident for.
        with suppress(ValueError, TypeError, LookupError, RuntimeError):
            records.append(reader.get(address))
    asn, organization, country = (_first(records, places) for places in _PLACES.values())
    number = (asn or "").removeprefix("AS")
    owner = Owner(asn=int(number) if number.isdecimal() else None, organization=organization, country=country)
    return owner if owner != Owner() else None


def with_owners(incident: Incident, files: Sequence[Path]) -> Incident:
    if not files:
        return incident
    addresses = [reason.peer for reason in incident.reasons] + [peer.name for peer in incident.top_peers]
    addresses += [] if incident.home else [incident.host]
    owners = {address: owner_of(address, files) for address in addresses if address}
    return replace(incident, owners={address: owner for address, owner in owners.items() if owner})


def in_words(owner: Owner | None) -> str:
    """
    >>> in_words(Owner(asn=64500, organization="Example Hosting", country="NL"))
    'AS64500 Example Hosting, NL'
    """
    if not owner:
        return ""
    network = " ".join(filter(None, (f"AS{owner.asn}" if owner.asn else None, owner.organization)))
    return ", ".join(filter(None, (network, owner.country)))


def _first(records: list[Any], places: Sequence[str]) -> str | None:
    for record in records:
        for place in places:
            value = record
            for key in place.split("."):
                value = value.get(key) if isinstance(value, dict) else None
            if value and isinstance(value, str | int):
                return "".join(filter(str.isprintable, str(value)[:_LONGEST]))
    return None


@cache
def _reader(path: Path) -> Any:
    import maxminddb

    try:
        # Not mapped: a file that is overwritten in place would then kill the process.
        return maxminddb.open_database(path, maxminddb.MODE_MEMORY)
    except OSError as error:
        raise UserError(f"cannot read the MMDB file {path}: {error.strerror}") from None
    except (maxminddb.InvalidDatabaseError, ValueError, TypeError, LookupError):
        raise UserError(f"{path} is no MMDB file; if it is packed, unpack it") from None
