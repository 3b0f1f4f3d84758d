"""What an incident is found by, and the SQL that finds it."""

import math
import re
from contextlib import suppress
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address
from typing import Any

from detector.records.incident import Incident
from detector.records.story import STORY_ID
from detector.triage import wording
from detector.triage.search import SEVERITIES, Search, rank
from stream_features.networks import IPV4_MAPPED, parse_network

STATUS_CONDITIONS = {
    "active": "status != 'suppressed' AND verdict IS NOT 'expected'",
    "all": "1",
    **{status: f"+status = '{status}'" for status in ("open", "closed", "suppressed")},
    **{verdict: f"verdict = '{verdict}'" for verdict in ("acknowledged", "threat", "expected")},
}
SERVICE = re.compile(r"[a-z]+/\d+")

Term = tuple[str, list[Any]]  # a condition and its values


def words(incident: Incident) -> str:
    """In lower case, each between spaces."""
    asset = incident.asset
    texts = [
        incident.id,
        incident.site,
        incident.summary,
        *(reason.text for reason in incident.reasons),
        *(past.summary for past in incident.earlier),
        *((asset.name, asset.role) if asset else ()),
        *_addresses(incident),
        *(reason.peer_name for reason in incident.reasons),
        *(count.name for count in incident.top_ports),
        *map(wording.service, incident.reasons),
        *map(wording.service, incident.samples),
        *(f"{reason.kind} {wording.kind(reason.kind)}" for reason in incident.reasons),
        *(f"{technique.id} {technique.name}" for technique in incident.techniques),
    ]
    return f" {' '.join(dict.fromkeys(' '.join(filter(None, texts)).casefold().split()))} "


def columns(incident: Incident) -> dict[str, Any]:
    return {
        "id": incident.id,
        "address": address_bytes(incident.host),
        "site": incident.site,
        "status": incident.status,
        "severity": SEVERITIES.index(incident.severity),
        "verdict": incident.verdict,
        "rank": rank(incident),
        "first_seen": incident.first_seen.timestamp(),
        "last_seen": incident.last_seen.timestamp(),
        "story": incident.story,
        "words": words(incident),
        "addresses": "".join(_hexadecimal(ip_address(address)) for address in _addresses(incident)),
    }


def address_bytes(address: str) -> bytes:
    network = parse_network(address)
    return (int(network.network_address) | (IPV4_MAPPED if network.version == 4 else 0)).to_bytes(16)


def query(search: Search) -> tuple[str, list[Any], str]:
    """A condition, its values, and the column to sort by."""
    terms = [_term(word) for word in dict.fromkeys(search.q.casefold().split())]
    if search.severity != "low":
        terms.append(("+severity >= ?", [SEVERITIES.index(search.severity)]))
    if search.since:
        terms.append(("+last_seen >= ?", [search.since.timestamp()]))
    if search.until:
        terms.append(("first_seen <= ?", [search.until.timestamp()]))
    # A "+" keeps SQLite off an index: where few rows may match, one pass in storage order is the quickest.
    scan = "+" if terms or search.status not in ("active", "all") else ""
    condition = " AND ".join([STATUS_CONDITIONS[search.status], *(sql for sql, _ in terms)])
    order = "rank" if search.sort == "rank" else "last_seen"
    return condition, [value for _, values in terms for value in values], scan + order


def _term(word: str) -> Term:
    if STORY_ID.fullmatch(word):
        return "story = ?", [word]
    with suppress(ValueError):
        return "addresses GLOB ?", [_pattern(parse_network(word))]
    return "instr(words, ?)", [f" {word} " if SERVICE.fullmatch(word) else word]


def _addresses(incident: Incident) -> list[str]:
    peers = [*(count.name for count in incident.top_peers), *(flow.peer for flow in incident.samples)]
    peers += [peer for reason in incident.reasons for peer in (reason.peer, *reason.answered) if peer]
    return list(dict.fromkeys([incident.host, *peers]))


def _pattern(network: IPv4Network | IPv6Network) -> str:
    """In hexadecimal a network's addresses begin alike, but for a choice in the prefix's last digit."""
    digits = math.ceil(network.prefixlen / 4)
    parts = [_hexadecimal(part.network_address) for part in network.subnets(new_prefix=4 * digits)]
    return f"*{parts[0][:digits]}[{''.join(part[digits] for part in parts)}]*"


def _hexadecimal(address: IPv4Address | IPv6Address) -> str:
    return ("." if address.version == 4 else ":") + address.packed.hex()
