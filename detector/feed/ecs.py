"""An incident in the Elastic Common Schema, shaped for Elastic's External Alerts rule."""

from typing import Any

from detector.feed import alert
from detector.records.incident import Incident

VERSION = "9.4.0"
SEVERITIES = {"low": 21, "medium": 47, "high": 73, "critical": 99}


def to_ecs(incident: Incident) -> dict[str, Any]:
    is_open = incident.status == "open"
    lead = incident.reasons[0] if incident.reasons else None
    name = incident.asset and incident.asset.name
    peers = [peer.name for peer in incident.top_peers]
    names = [reason.peer_name for reason in incident.reasons if reason.peer_name]
    return {
        "@timestamp": alert.changed_at(incident),
        "ecs": {"version": VERSION},
        "message": alert.title(incident),  # Elastic names the alert after it
        "event": {
            "kind": "event" if incident.status == "suppressed" else "alert",
            "category": ["intrusion_detection", "network"],
            "type": ["info"] if is_open else ["info", "end"],
            "action": f"incident-{incident.status}",
            "id": alert.update_id(incident),
            "sequence": incident.revision,
            "module": "rhowatch",
            "dataset": "rhowatch.incidents",
            "severity": SEVERITIES[incident.severity],
            "risk_score": SEVERITIES[incident.severity],
            "reason": incident.summary,
            "start": incident.first_seen,
            "end": incident.last_seen,
        },
        "observer": {"product": "rhowatch", "type": "ids"},
        "rule": {"id": alert.kind(incident), "name": alert.title(incident), "ruleset": "rhowatch"},
        **_ends(incident),
        "network": {"transport": lead and lead.proto, "name": incident.site},
        "host": {"ip": [incident.host], "name": name} if incident.home else None,
        "related": {"ip": list(dict.fromkeys([incident.host, *peers])), "hosts": list(dict.fromkeys(names))},
        "tags": [f"story:{incident.story}"] if incident.story else None,
        "threat": _threat(incident),
        "rhowatch": {"alert_id": alert.alert_id(incident), **alert.details(incident)},
    }


def _ends(incident: Incident) -> dict[str, Any]:
    """Playbooks block the source, so a target is the destination, and its many sources are left out."""
    lead = incident.reasons[0] if incident.reasons else None
    host, port = {"address": incident.host, "ip": incident.host}, lead and lead.port
    if incident.role == "target":
        return {"source": {"ip": lead and lead.peer}, "destination": host | {"port": port}}
    only = incident.top_peers[0].name if len(incident.top_peers) == 1 else None
    peer = {"ip": only, "domain": lead and lead.peer_name}
    if incident.victim:
        peer = {"ip": incident.victim.address}
        port = next((reason.port for reason in incident.reasons if reason.peer == peer["ip"]), port)
    return {"source": host, "destination": peer | {"port": port}}


def _threat(incident: Incident) -> dict[str, Any] | None:
    if not incident.techniques:
        return None

    def listed(is_sub: bool) -> dict[str, Any]:
        chosen = [technique for technique in incident.techniques if ("." in technique.id) == is_sub]
        return {
            "id": [technique.id for technique in chosen],
            "name": [technique.name for technique in chosen],
            "reference": [technique.url for technique in chosen],
        }

    return {
        "framework": "MITRE ATT&CK",
        "tactic": {"name": list(dict.fromkeys(technique.tactic for technique in incident.techniques))},
        "technique": listed(False) | {"subtechnique": listed(True)},
    }
