"""An incident as an OCSF Detection Finding."""

from datetime import datetime
from typing import Any

from detector.feed import alert
from detector.records.incident import Incident, SampleFlow, Technique

VERSION = "1.3.0"
_CLASS = 2004
_ACTIVITIES = {"Create": 1, "Update": 2, "Close": 3}
_SEVERITIES = {"low": 2, "medium": 3, "high": 4, "critical": 5}
_STATUSES = {"New": 1, "In Progress": 2, "Suppressed": 3, "Resolved": 4}


def to_ocsf(incident: Incident) -> dict[str, Any]:
    activity, status = _stage(incident)
    host = {"ip": incident.host, "zone": incident.site}
    addresses = dict.fromkeys([incident.host, *(peer.name for peer in incident.top_peers)])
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
        "observables": [
            {"name": "ip", "type_id": 2, "type": "IP Address", "value": address} for address in addresses
        ],
        "evidences": [_evidence(host, flow) for flow in incident.samples],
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


def _evidence(host: dict[str, Any], flow: SampleFlow) -> dict[str, Any]:
    return {
        "src_endpoint": host | {"port": flow.src_port},
        "dst_endpoint": {"ip": flow.peer, "port": flow.port},
        "connection_info": {"direction_id": 0, "protocol_name": flow.proto, "uid": flow.uid or flow.flow_id},
    }


def _milliseconds(moment: datetime) -> int:
    return round(moment.timestamp() * 1000)
