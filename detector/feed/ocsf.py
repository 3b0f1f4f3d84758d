"""An incident as an OCSF Detection Finding."""

from datetime import datetime
from itertools import product
from typing import Any

from detector.feed import alert
from detector.records.incident import Incident, SampleFlow, Technique

VERSION = "1.3.0"
_CLASS = 2004
_ACTIVITIES = {"Create": 1, "Update": 2, "Close": 3}
_SEVERITIES = {"low": 2, "medium": 3, "high": 4, "critical": 5}
_OBSERVED = (("ip", 2, "IP Address"), ("hostname", 1, "Hostname"))
_STATUSES = {"New": 1, "In Progress": 2, "Suppressed": 3, "Resolved": 4}


def to_ocsf(incident: Incident) -> dict[str, Any]:
    activity, status = _stage(incident)
    evidences = _evidences(incident)
    return {
        "category_uid": 2,
        "category_name": "Findings",
        "class_uid": _CLASS,
        "class_name": "Detection Finding",
        "activity_id": _ACTIVITIES[activity],
        "activity_name": activity,
        "type_uid": _CLASS * 100 + _ACTIVITIES[activity],
        "type_name": f"Detection Finding: {activity}",
        "severity_id": _SEVERITIES[incident.severity],
        "severity": incident.severity.title(),
        "status_id": _STATUSES[status],
        "status": status,
        "time": _milliseconds(alert.changed_at(incident)),
        "message": incident.summary,
        "metadata": {
            "version": VERSION,
            "product": {"name": "rhowatch", "vendor_name": "rhowatch"},
            "uid": alert.update_id(incident),
            "correlation_uid": incident.id,
            "sequence": incident.revision,
            "labels": [f"story:{incident.story}"] if incident.story else None,
        },
        "finding_info": {
            "uid": alert.alert_id(incident),
            "title": alert.title(incident),
            "desc": incident.summary,
            "types": list(dict.fromkeys(reason.kind for reason in incident.reasons)),
            "created_time": _milliseconds(alert.raised_at(incident)),
            "first_seen_time": _milliseconds(incident.first_seen),
            "last_seen_time": _milliseconds(incident.last_seen),
            "analytic": {"name": "Density in the reference", "type_id": 2, "type": "Behavioral"},
            "attacks": [_attack(technique) for technique in incident.techniques],
        },
        "resources": [{"uid": incident.host, "name": incident.asset and incident.asset.name, "type": "host"}],
        "observables": _observables(evidences),
        "evidences": evidences,
        "unmapped": alert.details(incident),
    }


def _stage(incident: Incident) -> tuple[str, str]:
    if incident.status != "open":
        return "Close", "Resolved" if incident.status == "closed" else "Suppressed"
    activity = "Create" if incident.revision == incident.opening_revision else "Update"
    return activity, "In Progress" if incident.verdict else "New"


def _attack(technique: Technique) -> dict[str, Any]:
    level = "sub_technique" if "." in technique.id else "technique"
    return {
        "tactic": {"name": technique.tactic},
        level: {"uid": technique.id, "name": technique.name, "src_url": technique.url},
    }


def _evidences(incident: Incident) -> list[dict[str, Any]]:
    """The sample flows, then the top peers that are in none. A target is the destination of each."""
    host = {"ip": incident.host, "zone": incident.site}
    names = {reason.peer: reason.peer_name for reason in incident.reasons if reason.peer_name}

    def ends(peer: str | None, name: str | None = None, flow: SampleFlow | None = None) -> dict[str, Any]:
        other = {"ip": peer, "hostname": name or (peer and names.get(peer))}
        source, destination = (other, host) if incident.role == "target" else (host, other)
        return {
            "src_endpoint": source | {"port": flow and flow.src_port},
            "dst_endpoint": destination | {"port": flow and flow.port},
        }

    flows = [
        ends(flow.peer, flow.peer_name, flow)
        | {
            "connection_info": {
                "direction_id": 0,
                "protocol_name": flow.proto,
                "uid": flow.uid or flow.flow_id,
            }
        }
        for flow in incident.samples
    ]
    sampled = {flow.peer for flow in incident.samples}
    return flows + [ends(peer.name) for peer in incident.top_peers if peer.name not in sampled] or [
        ends(None)
    ]


def _observables(evidences: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Each is named by the path of the first attribute that holds it."""
    found: dict[str, dict[str, Any]] = {}
    for number, evidence in enumerate(evidences):
        for end, (attribute, type_id, type_) in product(("src_endpoint", "dst_endpoint"), _OBSERVED):
            if value := evidence[end].get(attribute):
                name = f"evidences[{number}].{end}.{attribute}"
                found.setdefault(value, {"name": name, "type_id": type_id, "type": type_, "value": value})
    return list(found.values())


def _milliseconds(moment: datetime) -> int:
    return round(moment.timestamp() * 1000)
