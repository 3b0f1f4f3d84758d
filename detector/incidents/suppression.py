"""Suppression rules: which flagged flows they mute, and which open incidents they cover."""

import zlib
from collections.abc import Sequence
from datetime import datetime
from ipaddress import ip_address
from typing import Any

import numpy as np

from detector.incidents.explain import MINOR, telling
from detector.records.commands import Suppress
from detector.records.incident import Count, Incident
from detector.records.times import to_micros
from detector.signals.density.wording import KINDS
from stream_features.kernels import inline, record
from stream_features.networks import network_bits, parse_network
from stream_features.packing import contains
from stream_features.services import port_of

RULE = record(
    host=("u8", 4),  # a network; all zeros matches every address
    peer=("u8", 4),
    expires="i8",
    lane="u8",
    port="i4",  # -1 matches all
    level="i4",  # that names the reason; -1 matches all
)
_NEVER = np.iinfo(np.int64).max


def lane_of(command_id: str) -> int:
    """Muted flows gather their evidence apart from the host's own, which is lane 0."""
    return zlib.crc32(command_id.encode()) + 1


def compile_rules(rules: Sequence[Suppress]) -> np.ndarray:
    return np.array(
        [
            (
                network_bits(rule.host or "::/0"),
                network_bits(rule.peer or "::/0"),
                to_micros(rule.expires) if rule.expires else _NEVER,
                lane_of(rule.id),
                -1 if rule.port is None else rule.port,
                -1 if rule.reason is None else (*KINDS, rule.reason).index(rule.reason),
            )
            for rule in rules
        ],
        RULE,
    )


@inline
def matching_rule(rules: np.ndarray, flow: Any, level: int) -> int:
    """The first rule that mutes the flow, or -1."""
    for index in range(len(rules)):
        rule = rules[index]
        if (
            contains(rule.host, flow.host_hi, flow.host_lo)
            and contains(rule.peer, flow.peer_hi, flow.peer_lo)
            and (rule.port < 0 or rule.port == port_of(flow.service))
            and (rule.level < 0 or rule.level == level)
            and flow.start <= rule.expires
        ):
            return index
    return -1


def covers(rule: Suppress, incident: Incident, flows: int) -> bool:
    """Whether the rule accounts for all of an incident, so that muting it hides nothing else.

    `flows` is the number flagged since it last opened.
    """
    return (
        is_in_force(rule, incident.last_seen)
        and _within(incident.host, rule.host)
        and all(
            rule.port in (None, r.port) and rule.reason in (None, r.kind) for r in telling(incident.reasons)
        )
        and _flows_to(rule.peer, incident.top_peers, flows) >= (1 - MINOR) * flows
    )


def _flows_to(network: str | None, top_peers: Sequence[Count], flows: int) -> int:
    """Only a few peers are listed. The flows to the rest are taken to go where most of those few are."""
    inside = [peer.flows for peer in top_peers if _within(peer.name, network)]
    unlisted = flows - sum(peer.flows for peer in top_peers)
    return sum(inside) + unlisted * (2 * len(inside) > len(top_peers))


def is_in_force(rule: Suppress, moment: datetime) -> bool:
    return rule.expires is None or to_micros(moment) <= to_micros(rule.expires)


def _within(address: str, network: str | None) -> bool:
    return network is None or ip_address(address) in parse_network(network)
