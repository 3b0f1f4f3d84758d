"""Findings of contacts that the history holds from before their indicator was listed."""

from detector.records.commands import PastContact
from detector.records.incident import Count, incident_id
from detector.signals.finding import Finding, Host
from detector.signals.indicators.signal import Contacts
from stream_features.flows import SECOND

_LASTS = 24 * 3600 * SECOND  # so that the next shift still finds it open


def past_finding(contact: PastContact, host_key: int, clock: int) -> Finding:
    reason, flows = contact.reason, contact.reason.flows or 0
    topic = incident_id(contact.host, contact.site, reason.peer, reason.peer_name, reason.proto, reason.port)
    return Finding(
        host=Host(host_key, contact.host, contact.site, contact.home),
        topic=int(topic, 16),
        began=clock,
        weight=contact.weight,
        until=clock + _LASTS,
        reasons=[reason],
        first_seen=contact.first_seen,
        last_seen=contact.last_seen,
        flows=flows,
        peers=[Count(name=reason.peer, flows=flows)] if reason.peer else [],
        signal=Contacts.name,
    )
