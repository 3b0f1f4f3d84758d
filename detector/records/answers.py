"""What a suppression or a verdict covers. The engine and the console both ask here, so they agree."""

from collections.abc import Sequence
from datetime import datetime
from ipaddress import ip_address

from detector.records.commands import Suppress
from detector.records.incident import MINOR, Count, Reason
from detector.records.kinds import kind_of
from detector.records.times import to_micros
from stream_features.networks import parse_network


def is_in_force(rule: Suppress, moment: datetime) -> bool:
    return rule.expires is None or to_micros(moment) <= to_micros(rule.expires)


def covers(rule: Suppress, host: str, reasons: Sequence[Reason], peers: Sequence[Count], flows: int) -> bool:
    """Whether the rule accounts for all of these reasons, so that muting them hides nothing else."""
    if kind_of(reasons[0].kind).roll_up:
        return rule.reason == reasons[0].kind
    return (
        _within(host, rule.host)
        and all(rule.port in (None, r.port) and rule.reason in (None, r.kind) for r in reasons)
        and _flows_to(rule.peer, peers, flows) >= (1 - MINOR) * flows
    )


def _flows_to(network: str | None, top_peers: Sequence[Count], flows: int) -> int:
    if network is None:
        return flows
    inside = [peer.flows for peer in top_peers if _within(peer.name, network)]
    unlisted = flows - sum(peer.flows for peer in top_peers)
    return sum(inside) + unlisted * (2 * len(inside) > len(top_peers))


def _within(address: str, network: str | None) -> bool:
    return network is None or ip_address(address) in parse_network(network)
