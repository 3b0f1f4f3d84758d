"""Ways to pick out an incident's traffic in other tools."""

import math
import shlex
from datetime import UTC, datetime
from ipaddress import IPv4Address, IPv6Address, ip_address

from detector.records.incident import Incident, telling
from detector.records.kinds import kind_of

WIRESHARK_PROTOCOLS = ("tcp", "udp", "sctp")
PACKETS_LINGER = 3600  # seconds: an incident is dated by the starts of its flows, whose packets come after


def pivots(incident: Incident) -> dict[str, str]:
    """Filters by tool. They go into a shell, so they hold only a parsed address, numbers and quoted text."""
    if is_roll_up(incident):
        return {}
    host, attack = _address(incident.host), next((r.filter for r in incident.reasons if r.filter), None)
    captured = {"tcpdump": f"tcpdump -nr capture.pcap -- {shlex.quote(attack)}"} if attack else {}
    if attack and attack.startswith("dst net"):  # its host stands for a network
        return captured
    # The flows that filled the window came before the first one that was flagged.
    lead = max((reason.window for reason in incident.reasons), default=0)
    start = math.floor(incident.first_seen.timestamp() - lead)
    if incident.earlier:
        start = math.floor(incident.earlier[-1].last_seen.timestamp()) + 1
    end = math.floor(incident.last_seen.timestamp()) + 1
    wireshark = [f"{'ip' if host.version == 4 else 'ipv6'}.addr == {host}"]
    column, end_name = (5, "resp") if incident.role == "target" else (3, "orig")
    tsv, json = [f'${column} == "{host}"'], [f'."id.{end_name}_h" == "{host}"']
    if peer := _peer(incident):
        wireshark.append(f"{'ip' if peer.version == 4 else 'ipv6'}.addr == {peer}")
        tsv.append(f'$5 == "{peer}"')
        json.append(f'."id.resp_h" == "{peer}"')
    if service := _service(incident):
        proto, port = service
        wireshark.append(f"{proto}.port == {port}")
        tsv.append(f"$6 == {port}")
        json.append(f'."id.resp_p" == {port}')
    wireshark.append(f"frame.time >= {_quoted(start)} && frame.time <= {_quoted(end + PACKETS_LINGER)}")
    tsv.append(f"$1 >= {start} && $1 <= {end}")
    # Zeek writes a time in JSON as seconds or as ISO 8601.
    seconds = '(.ts | numbers // (.[:19] + "Z" | fromdate))'
    json.append(f"({seconds} | . >= {start} and . <= {end})")
    return captured | {
        "Wireshark": " && ".join(wireshark),
        "Zeek": f"awk -F'\\t' '{' && '.join(tsv)}' conn.log",
        "Zeek JSON": f"jq -c 'select({' and '.join(json)})' conn.log",
    }


def _quoted(time: int) -> str:
    return f'"{datetime.fromtimestamp(time, UTC):%Y-%m-%dT%H:%M:%SZ}"'


def is_roll_up(incident: Incident) -> bool:
    return any(kind_of(reason.kind).roll_up for reason in incident.reasons)


def _service(incident: Incident) -> tuple[str, int] | None:
    """The one service that the incident is about, if there is one."""
    services = {(reason.proto, reason.port) for reason in telling(incident.reasons)}
    proto, port = services.pop() if len(services) == 1 else (None, None)
    return (proto, port) if proto in WIRESHARK_PROTOCOLS and port is not None else None


def _peer(incident: Incident) -> IPv4Address | IPv6Address | None:
    """That of an incident about one link. A peer with a name may have had other addresses."""
    reasons = telling(incident.reasons)
    peers = {reason.peer if reason.view == "link" and not reason.peer_name else None for reason in reasons}
    peer = peers.pop() if len(peers) == 1 else None
    return _address(peer) if peer else None


def _address(text: str) -> IPv4Address | IPv6Address:
    """Without an IPv6 zone's free text."""
    return ip_address(ip_address(text).packed)
