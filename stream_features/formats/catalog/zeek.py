"""Zeek's connection logs."""

import numpy as np

from stream_features.flows import ANSWERED, INTERIM, REFUSED, UNANSWERED, UNKNOWN
from stream_features.formats.candidates import Candidates
from stream_features.formats.declaration import Format
from stream_features.formats.name_records import names_format
from stream_features.formats.numbers import ABSENT
from stream_features.formats.protocols import ICMP, ICMPV6
from stream_features.formats.scan_json import ANY_KEY

_OUTCOMES = {"s0": UNANSWERED, "rej": REFUSED} | dict.fromkeys(
    ("sf", "s1", "s2", "s3", "rsto", "rstr"), ANSWERED
)
_MIDWAY = -1
RUNNING_TOTALS = ("conn_long", "open_conn")


def _zeek(candidates: Candidates) -> None:
    cells = candidates.cells
    if "log" in cells:
        candidates.extent[cells.words("log", lambda log: log in RUNNING_TOTALS)] = INTERIM
    states = cells.words("state", lambda state: _MIDWAY if state == "oth" else _OUTCOMES.get(state, UNKNOWN))
    candidates.outcome = np.maximum(states, UNKNOWN)
    candidates.joined_midway(states == _MIDWAY)
    # The payload counts come from sequence numbers, and one stray packet makes them gigabytes.
    missed = np.maximum(cells.numbers("missed"), 0)
    for payload, size in (
        (candidates.payload_sent, candidates.bytes_sent),
        (candidates.payload_received, candidates.bytes_received),
    ):
        payload[(payload > size + missed) & (size >= 0)] = ABSENT
        np.copyto(size, payload, where=size < 0)
    if candidates.proto.min() <= ICMP:  # Zeek has one name for both kinds
        ipv6 = (candidates.host[:, 0] != 0) | (candidates.host[:, 1] >> 32 != 0xFFFF)
        candidates.proto[(candidates.proto == ICMP) & ipv6] = ICMPV6
        candidates.icmp_type = candidates.src_port.copy()
        candidates.skip_icmp_errors()


_ZEEK_COLUMNS = (
    "ts uid id.orig_h id.orig_p id.resp_h id.resp_p proto service duration orig_bytes resp_bytes conn_state "
    "local_orig local_resp missed_bytes history orig_pkts orig_ip_bytes resp_pkts resp_ip_bytes "
    "tunnel_parents"
).replace(" ", "\t")
_CONNECTION = dict(
    start="ts",
    host="id.orig_h|id_orig_h",
    peer="id.resp_h|id_resp_h",
    proto="ip_proto|proto",
    port="id.resp_p|id_resp_p",
    src_port="id.orig_p|id_orig_p",
    sensor="_system_name",
    uid="uid",
)
_NAMES = names_format(
    "zeek",
    (ANY_KEY,),
    **_CONNECTION,
    query="query",
    qtype="qtype_name",
    rcode="rcode_name|rcode",
    answers="answers",
    ttls="TTLs",
    server_name="server_name",
    handshake="established",
    http_host="host",
    method="method",
    uri="uri",
    assigned="assigned_addr|assigned_ip",
    mac="mac",
    host_name="host_name|client_fqdn",
    lease_time="lease_time",
    dhcp_type="msg_types",
)
_MARKS = ("id.orig_h", "id_orig_h", "msg_types", "assigned_addr")
ZEEK = Format(
    "zeek",
    _CONNECTION
    | dict(
        duration="duration",
        bytes_sent="orig_ip_bytes",
        bytes_received="resp_ip_bytes",
        payload_sent="orig_bytes",
        payload_received="resp_bytes",
        packets_sent="orig_pkts",
        packets_received="resp_pkts",
        missed="missed_bytes",
        application="service",
        host_is_home="local_orig",
        peer_is_home="local_resp",
        community_id="community_id",
        label="label",
        label_detail="detailed-label|detailedlabel",
        host_mac="orig_l2_addr",
        state="conn_state",
        log="_path",
    ),
    # The key "dns" is one that ECS has, so it is not just any.
    marks=("_path", *_MARKS, *(f"{log}.{mark}" for log in (ANY_KEY, "dns") for mark in _MARKS)),
    wrappers=(ANY_KEY,),
    bare_rows=(_ZEEK_COLUMNS, _ZEEK_COLUMNS + "\tip_proto", _ZEEK_COLUMNS.replace("local_resp\t", "")),
    rules=_zeek,
    naming=_NAMES,
    # dns.log, http.log and others have a connection's addresses too, but other fields and no state.
    flow_fields=("state", "bytes_sent", "payload_sent"),
    spreadsheet_days=False,
)
