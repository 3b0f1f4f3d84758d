"""Suricata's EVE events, also as AWS Network Firewall wraps them."""

import re

import numpy as np

from stream_features.formats.candidates import Candidates
from stream_features.formats.declaration import Format
from stream_features.formats.name_records import names_format
from stream_features.formats.numbers import ABSENT
from stream_features.formats.protocols import SYN


def _flags(candidates: Candidates, field: str) -> np.ndarray:
    is_byte = re.compile(r"[0-9a-f]{1,2}").fullmatch
    return candidates.cells.words(field, lambda flags: int(flags, 16) if is_byte(flags) else ABSENT)


def _suricata(candidates: Candidates) -> None:
    kinds = candidates.cells.words("event", lambda kind: ("flow", "netflow", kind).index(kind))
    candidates.skip(kinds == 1, "netflow_event")
    candidates.skip(kinds == 2, "not_a_flow")
    candidates.tcp_flags = _flags(candidates, "hex_flags")
    candidates.reply_flags = _flags(candidates, "hex_reply_flags")
    candidates.joined_midway((candidates.tcp_flags >= 0) & (candidates.tcp_flags & SYN == 0))


def _suricata_netflow(candidates: Candidates) -> None:
    candidates.skip(candidates.cells.words("event", lambda kind: kind != "netflow"), "not_a_flow")
    candidates.tcp_flags = _flags(candidates, "hex_flags")


_EVE = dict(
    host="src_ip",
    peer="dest_ip",
    proto="proto",
    port="dest_port",
    src_port="src_port",
    flow_id="flow_id",
    community_id="community_id",
    application="app_proto",
    sensor="firewall_name|host",
    event="event_type",
)
_NAMES = names_format(
    "suricata",
    ("event",),
    **{field: keys for field, keys in _EVE.items() if field != "application"},
    start="timestamp",
    query="dns.rrname",
    queries="dns.queries",
    qtype="dns.rrtype",
    part="dns.type",
    rcode="dns.rcode",
    answers="dns.answers|dns.grouped|dns.rdata",
    ttls="dns.ttl",
    server_name="tls.sni|quic.sni",
    http_host="http.hostname",
    method="http.http_method",
    uri="http.url",
    assigned="dhcp.assigned_ip",
    mac="dhcp.client_mac",
    host_name="dhcp.hostname",
    lease_time="dhcp.lease_time",
    dhcp_type="dhcp.dhcp_type",
)
SURICATA = Format(
    "suricata",
    _EVE
    | dict(
        start="flow.start",
        end="flow.end",
        bytes_sent="flow.bytes_toserver",
        bytes_received="flow.bytes_toclient",
        packets_sent="flow.pkts_toserver",
        packets_received="flow.pkts_toclient",
        hex_flags="tcp.tcp_flags_ts|tcp.tcp_flags",
        host_mac="ether.src_macs",
        hex_reply_flags="tcp.tcp_flags_tc",
    ),
    marks=("event_type", "event.event_type"),
    wrappers=("event",),
    rules=_suricata,
    naming=_NAMES,
)
SURICATA_NETFLOW = Format(
    "suricata-netflow",
    _EVE
    | dict(
        start="netflow.start",
        end="netflow.end",
        bytes_sent="netflow.bytes",
        packets_sent="netflow.pkts",
        icmp_type="icmp_type",
        hex_flags="tcp.tcp_flags",
    ),
    marks=("event.netflow",),  # AWS Network Firewall, which writes no flow events
    wrappers=("event",),
    rules=_suricata_netflow,
    naming=_NAMES,
    one_way=True,
)
