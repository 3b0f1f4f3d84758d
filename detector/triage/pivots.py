"""Ways to pick out an incident's traffic: in other tools, and in a suppression."""

import math
from datetime import UTC, datetime

from detector.records.incident import Incident, Reason
from stream_features.networks import parse_network

WIRESHARK_PROTOCOLS = ("tcp", "udp", "sctp")
PACKETS_LINGER = 3600  # seconds: an incident is dated by the starts of its flows, whose packets come after
LEAST_SHARE = 0.05  # of the evidence


def pivots(incident: Incident) -> dict[str, str]:
    """Filters by tool. They go into a shell, so they hold only a parsed address and numbers."""
    if is_roll_up(incident):
        return {}
    network = parse_network(incident.host)
    host = type(network.network_address)(int(network.network_address))  # without an IPv6 zone's free text
    # The flows that filled the window came before the first one that was flagged.
    lead = max((reason.window for reason in incident.reasons), default=0)
    start = math.floor(incident.first_seen.timestamp() - lead)
    end = math.floor(incident.last_seen.timestamp()) + 1
    wireshark = [f"{'ip' if host.version == 4 else 'ipv6'}.addr == {host}"]
    tsv, json = [f'$3 == "{host}"'], [f'."id.orig_h" == "{host}"']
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
    return {
        "Wireshark": " && ".join(wireshark),
        "Zeek": f"awk -F'\\t' '{' && '.join(tsv)}' conn.log",
        "Zeek JSON": f"jq -c 'select({' and '.join(json)})' conn.log",
    }


def _quoted(time: int) -> str:
    return f'"{datetime.fromtimestamp(time, UTC):%Y-%m-%dT%H:%M:%SZ}"'


def is_roll_up(incident: Incident) -> bool:
    return any(reason.kind == "background_scan" for reason in incident.reasons)


def main_reasons(incident: Incident) -> list[Reason]:
    return [reason for reason in incident.reasons if reason.share >= LEAST_SHARE] or incident.reasons


def narrowest_rule(incident: Incident) -> dict[str, str | int]:
    """The fields of a suppression that covers the incident and little else."""
    if is_roll_up(incident):
        return {"host": "", "port": "", "reason": "background_scan"}
    service = _service(incident)
    return {"host": incident.host, "port": service[1] if service else "", "reason": ""}


def _service(incident: Incident) -> tuple[str, int] | None:
    """The one service that the incident is about, if there is one."""
    reasons = main_reasons(incident)
    services = {(reason.proto, reason.port) for reason in reasons if reason.view != "host"}
    if len(services) != 1 or any(reason.kind == "port_scan" for reason in reasons):
        return None
    proto, port = services.pop()
    return (proto, port) if proto in WIRESHARK_PROTOCOLS and port is not None else None
