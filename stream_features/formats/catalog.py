"""The formats, one declaration each. docs/formats.md says what users need of them."""

import re
from dataclasses import replace
from zoneinfo import ZoneInfo

import numpy as np

from stream_features.errors import UserError
from stream_features.formats.candidates import Candidates
from stream_features.formats.cells import OTHER
from stream_features.formats.declaration import FIELDS, Format
from stream_features.formats.numbers import ABSENT
from stream_features.formats.options import ReadOptions
from stream_features.formats.orient import ACK, CLIENT, EITHER_END, FIRST_SEEN, SENDER, SYN
from stream_features.formats.protocols import ICMP, ICMPV6, TCP
from stream_features.formats.record import RECORD_SCHEMA
from stream_features.formats.scan_json import ANY_KEY
from stream_features.networks import IPV4_MAPPED


def _icmp_type_in_port(candidates: Candidates) -> np.ndarray:
    """NetFlow puts type * 256 + code in the destination port; nfdump may print it as type.code."""
    return np.where(candidates.port > 255, candidates.port >> 8, candidates.port)


def _zeek(candidates: Candidates) -> None:
    cells = candidates.cells
    # dns.log, http.log and others have a connection's addresses too, but other fields and no state.
    candidates.skip(cells.has(OTHER) & ~cells.has("state") & ~cells.has("bytes_sent"), "not_a_flow")
    if "log" in cells:
        candidates.skip(cells.words("log", lambda log: log == "conn_long"), "interim_report")
    if candidates.proto.min() <= ICMP:  # Zeek has one name for both kinds
        ipv6 = (candidates.host[:, 0] != 0) | (candidates.host[:, 1] >> 32 != 0xFFFF)
        candidates.proto[(candidates.proto == ICMP) & ipv6] = ICMPV6


_ZEEK_COLUMNS = (
    "ts uid id.orig_h id.orig_p id.resp_h id.resp_p proto service duration orig_bytes resp_bytes conn_state "
    "local_orig local_resp missed_bytes history orig_pkts orig_ip_bytes resp_pkts resp_ip_bytes "
    "tunnel_parents"
).replace(" ", "\t")
ZEEK = Format(
    "zeek",
    dict(
        start="ts",
        duration="duration",
        host="id.orig_h|id_orig_h",
        peer="id.resp_h|id_resp_h",
        proto="ip_proto|proto",
        port="id.resp_p|id_resp_p",
        src_port="id.orig_p|id_orig_p",
        # The payload counts come from sequence numbers, and one stray packet makes them gigabytes.
        bytes_sent="orig_ip_bytes|orig_bytes",
        bytes_received="resp_ip_bytes|resp_bytes",
        host_is_home="local_orig",
        peer_is_home="local_resp",
        uid="uid",
        community_id="community_id",
        label="label",
        label_detail="detailed-label|detailedlabel",
        state="conn_state",
        log="_path",
    ),
    marks=("id.orig_h", "id_orig_h", "_path", f"{ANY_KEY}.id.orig_h", f"{ANY_KEY}.id_orig_h"),
    wrappers=(ANY_KEY,),
    bare_rows=(_ZEEK_COLUMNS, _ZEEK_COLUMNS + "\tip_proto", _ZEEK_COLUMNS.replace("local_resp\t", "")),
    rules=_zeek,
    spreadsheet_days=False,
)


def _suricata(candidates: Candidates) -> None:
    kinds = candidates.cells.words("event", lambda kind: ("flow", "netflow", kind).index(kind))
    candidates.skip(kinds == 1, "netflow_event")
    candidates.skip(kinds == 2, "not_a_flow")


def _suricata_netflow(candidates: Candidates) -> None:
    candidates.skip(candidates.cells.words("event", lambda kind: kind != "netflow"), "not_a_flow")
    is_byte = re.compile("[0-9a-f]{1,2}").fullmatch
    candidates.tcp_flags = candidates.cells.words(
        "hex_flags", lambda flags: int(flags, 16) if is_byte(flags) else ABSENT
    )


_EVE = dict(
    host="src_ip",
    peer="dest_ip",
    proto="proto",
    port="dest_port",
    src_port="src_port",
    flow_id="flow_id",
    community_id="community_id",
    event="event_type",
)
SURICATA = Format(
    "suricata",
    _EVE
    | dict(
        start="flow.start",
        end="flow.end",
        bytes_sent="flow.bytes_toserver",
        bytes_received="flow.bytes_toclient",
    ),
    marks=("event_type", "event.event_type"),
    wrappers=("event",),
    rules=_suricata,
)
SURICATA_NETFLOW = Format(
    "suricata-netflow",
    _EVE
    | dict(
        start="netflow.start",
        end="netflow.end",
        bytes_sent="netflow.bytes",
        icmp_type="icmp_type",
        hex_flags="tcp.tcp_flags",
    ),
    marks=("event.netflow",),  # AWS Network Firewall, which writes no flow events
    wrappers=("event",),
    rules=_suricata_netflow,
    one_way=True,
)


def _goflow2(candidates: Candidates) -> None:
    sampled_packet = candidates.cells.words("kind", lambda kind: kind in ("sflow_5", "1"))
    candidates.direction[sampled_packet & (candidates.direction == SENDER)] = EITHER_END
    in_port = np.where(sampled_packet, ABSENT, _icmp_type_in_port(candidates))
    candidates.icmp_type = np.maximum(candidates.icmp_type, in_port)
    not_ip = candidates.cells.words("ether_type", lambda kind: kind in ("arp", "2054"))
    candidates.skip(not_ip, "not_ip")


GOFLOW2 = Format(
    "goflow2",
    dict(
        start="time_flow_start_ns|TimeFlowStartMs|TimeFlowStart|time_flow_start",
        logged="time_received_ns|TimeReceived|time_received",
        end="time_flow_end_ns|TimeFlowEndMs|TimeFlowEnd|time_flow_end",
        host="src_addr|SrcAddr",
        peer="dst_addr|DstAddr",
        proto="proto|Proto",
        port="dst_port|DstPort",
        src_port="src_port|SrcPort",
        bytes_sent="bytes|Bytes",
        sampling_rate="sampling_rate|SamplingRate",
        tcp_flags="tcp_flags|TCPFlags|TcpFlags",
        icmp_type="icmp_type|IcmpType",
        kind="type|Type",
        ether_type="etype|Etype",
    ),
    marks=("time_flow_start_ns", "time_received_ns", "sampler_address", "TimeFlowStart", "TimeReceived"),
    signs=("time_flow_start_ns", "time_received_ns", "TimeFlowStart", "TimeReceived"),
    rules=_goflow2,
    one_way=True,
)


def _pmacct(candidates: Candidates) -> None:
    candidates.skip(
        candidates.cells.words("event", lambda kind: kind in ("purge_init", "purge_close")), "not_a_flow"
    )
    # pmacct writes 0 as the port of any ICMP that it captures itself.
    candidates.icmp_type = np.where(candidates.port > 0, _icmp_type_in_port(candidates), ABSENT)


PMACCT = Format(
    "pmacct",
    dict(
        start="timestamp_start|timestamp_min",
        logged="timestamp_arrival|stamp_inserted|timestamp_export",
        end="timestamp_end|timestamp_max",
        host="ip_src",
        peer="ip_dst",
        proto="ip_proto",
        port="port_dst",
        src_port="port_src",
        bytes_sent="bytes",
        sampling_rate="sampling_rate",  # 1 once pmacct has renormalised the counts
        tcp_flags="tcp_flags",
        event="event_type",
    ),
    marks=("ip_src", "ip_dst", "writer_id"),
    rules=_pmacct,
    one_way=True,
)


def _nfdump(candidates: Candidates) -> None:
    if "kind" in candidates.cells:
        candidates.skip(candidates.cells.words("kind", lambda kind: kind == "event"), "not_a_flow")
    candidates.icmp_type = np.where(
        candidates.icmp_type < 0, _icmp_type_in_port(candidates), candidates.icmp_type
    )


NFDUMP_JSON = Format(
    "nfdump",
    dict(
        start="first|t_first",
        end="last|t_last",
        host="src4_addr|src6_addr",
        peer="dst4_addr|dst6_addr",
        proto="proto",
        port="dst_port",
        src_port="src_port",
        bytes_sent="in_bytes",
        bytes_received="out_bytes",
        tcp_flags="tcp_flags",
        icmp_type="icmp_type",
        kind="type",
    ),
    marks=("src4_addr", "src6_addr", "export_sysid"),
    rules=_nfdump,
    one_way=True,
    whole_milliseconds=True,
)
NFDUMP_CSV = Format(
    "nfdump",
    dict(
        start="ts|firstSeen",
        end="te|lastSeen",
        duration="td|duration",
        host="sa|srcAddr",
        peer="da|dstAddr",
        proto="pr|proto",
        port="dp|dstPort",
        src_port="sp|srcPort",
        bytes_sent="ibyt|bytes|inBytes",
        bytes_received="obyt|outBytes",
        tcp_flags="flg|flags",
    ),
    bare_rows=(
        "ts,te,td,sa,da,sp,dp,pr,flg,fwd,stos,ipkt,ibyt,opkt,obyt" + ",_" * 33,
        "firstSeen,duration,proto,srcAddr,srcPort,dstAddr,dstPort,packets,bytes,flows",
    ),
    signs=("ibyt", "sa", "firstSeen"),
    footer=r"summary|flows\W+bytes|\d+(\W+\d+){5}\W*$|time window|total (flows|records)|sys:|no match",
    rules=_nfdump,
    one_way=True,
)


def _aws_vpc(candidates: Candidates) -> None:
    if "status" in candidates.cells:
        candidates.skip(
            candidates.cells.words("status", lambda status: status in ("nodata", "skipdata")), "no_data"
        )
    # AWS reports ACK only as part of a SYN-ACK, which only a server sends.
    flags = candidates.tcp_flags
    candidates.direction[(flags > 0) & (flags & (SYN | ACK) == SYN)] = CLIENT
    answers = (flags > 0) & (flags & (SYN | ACK) == SYN | ACK) & (candidates.direction == SENDER)
    candidates.skip(answers & (candidates.fates == 0), "reply")
    flags[flags > 0] |= ACK


AWS_VPC = Format(
    "aws-vpc",
    dict(
        start="start",
        end="end",
        # Behind NAT or in a pod, the packet's addresses are the true ones.
        host="pkt-srcaddr|pkt_srcaddr|srcaddr",
        peer="pkt-dstaddr|pkt_dstaddr|dstaddr",
        proto="protocol",
        port="dstport",
        src_port="srcport",
        bytes_sent="bytes",
        tcp_flags="tcp-flags|tcp_flags",
        status="log-status|log_status",
    ),
    marks=("srcaddr", "pkt_srcaddr", "pkt-srcaddr", "log_status", "log-status"),
    bare_rows=(
        "version account-id interface-id srcaddr dstaddr srcport dstport protocol packets bytes start end "
        "action log-status",
    ),
    signs=("version", "account-id", "interface-id", "log-status", "action", "pkt-srcaddr"),
    rules=_aws_vpc,
    one_way=True,
)

_ECS_NOT_FLOWS = re.compile(
    r"(zeek|corelight|network_traffic)\.(?!flow$|conn$|connection$)"
    r"|(.*\.)?(alert|anomaly|dhcp.*|dns|fileinfo|http|icmp|metric|signal|smb|ssh|stats|threat|tls)$"
)


def _ecs(candidates: Candidates) -> None:
    cells = candidates.cells
    for field in ("dataset", "kind"):
        candidates.skip(cells.words(field, lambda kind: bool(_ECS_NOT_FLOWS.match(kind))), "not_a_flow")
    if "final" in cells and not candidates.options.delta_reports:
        candidates.skip(cells.words("final", lambda final: final == "false"), "interim_report")
    if candidates.options.one_way is None:
        one_way = cells.has("netflow") | cells.words("dataset", lambda name: name.endswith("vpcflow"))
        candidates.direction[:] = np.where(one_way, SENDER, np.where(cells.has("final"), FIRST_SEEN, CLIENT))
    candidates.icmp_type = np.where(candidates.port > 0, _icmp_type_in_port(candidates), ABSENT)
    if "type_and_code" in cells:
        candidates.icmp_type = np.maximum(candidates.icmp_type, cells.numbers("type_and_code") >> 8)


ECS = Format(
    "ecs",
    dict(
        start="event.start",
        logged="@timestamp",
        end="event.end",
        duration="event.duration",
        host="source.ip",
        peer="destination.ip",
        proto="network.iana_number|network.transport",
        port="destination.port",
        src_port="source.port",
        bytes_sent="source.bytes",
        bytes_received="destination.bytes",
        bytes_total="network.bytes",
        sampling_rate="netflow.sampling_interval",
        tcp_flags="netflow.tcp_control_bits",
        type_and_code="netflow.icmp_type_code_ipv4|netflow.icmp_type_code_ipv6",
        flow_id="flow.id",
        community_id="network.community_id",
        dataset="suricata.eve.event_type|event.dataset|data_stream.dataset|type",
        kind="event.kind",
        final="flow.final",
        netflow="netflow.type|netflow.exporter.version",
    ),
    marks=("source.ip", "destination.ip", "network.transport", "_source.source.ip"),
    wrappers=("_source",),
    signs=("event.start", "event.dataset", "event.duration", "network.transport", "source.bytes"),
    rules=_ecs,
    duration_unit="ns",
)


def _argus(candidates: Candidates) -> None:
    candidates.direction[candidates.cells.words("arrow", lambda arrow: "?" in arrow)] = FIRST_SEEN


ARGUS = Format(
    "argus",
    dict(
        start="StartTime|stime",
        end="LastTime|ltime",
        duration="Dur",
        host="SrcAddr|saddr",
        peer="DstAddr|daddr",
        proto="Proto",
        port="Dport",
        src_port="Sport",
        bytes_sent="SrcBytes|sbytes",
        bytes_received="DstBytes|dbytes",
        bytes_total="TotBytes",
        label="Label",
        arrow="Dir",
    ),
    marks=("saddr", "Sport", "StartTime"),
    bare_rows=(
        "StartTime,Dur,Proto,SrcAddr,Sport,Dir,DstAddr,Dport,State,sTos,dTos,TotPkts,TotBytes,SrcBytes,Label",
    ),
    signs=("Dir", "Dur", "Flgs", "TotBytes", "stime"),
    rules=_argus,
    date_order="mdy",
)


def _cicflowmeter(candidates: Candidates) -> None:
    # It reads the first bytes of an ARP packet as these addresses, and calls all but TCP and UDP 0.
    arp = (candidates.host[:, 1] == IPV4_MAPPED | 0x08060001) & (
        candidates.peer[:, 1] == IPV4_MAPPED | 0x08000604
    )
    candidates.skip(arp & (candidates.proto == 0), "not_ip")
    for column in (candidates.port, candidates.src_port, candidates.proto):
        column[candidates.proto == 0] = ABSENT
    candidates.direction[(candidates.proto == TCP) & (candidates.cells.numbers("syn_count") == 0)] = (
        FIRST_SEEN
    )


CICFLOWMETER = Format(
    "cicflowmeter",
    dict(
        start="Timestamp",
        duration="Flow Duration",
        host="Src IP|Source IP",
        peer="Dst IP|Destination IP",
        proto="Protocol",
        port="Dst Port|Destination Port",
        src_port="Src Port|Source Port",
        bytes_sent="Total Length of Fwd Packet|Total Length of Fwd Packets|TotLen Fwd Pkts",
        bytes_received="Total Length of Bwd Packet|Total Length of Bwd Packets|TotLen Bwd Pkts",
        label="Label|Activity",
        syn_count="SYN Flag Count|SYN Flag Cnt",
    ),
    marks=("Flow Duration",),
    signs=("Flow Duration",),
    rules=_cicflowmeter,
    duration_unit="us",
    date_order="dmy",
)

RHOWATCH = Format(
    "rhowatch",
    {"start": "ts|start"} | {key: key for key in RECORD_SCHEMA["properties"] if key != "ts"},
    marks=("peer",),
)

# Any other table: the names that need no mapping.
TABLE = Format(
    "table",
    dict(
        start="start|start_time|first_seen|ts|timestamp|@timestamp|datetime|time",
        end="end|end_time|last_seen",
        duration="duration",
        host="src_ip|source_ip|src_addr|source_address|src|source|client_ip|host",
        peer="dst_ip|dest_ip|destination_ip|dst_addr|destination_address|dst|dest|destination|server_ip|peer",
        proto="proto|protocol",
        port="dst_port|dest_port|destination_port|dport|port",
        src_port="src_port|source_port|sport",
        bytes_sent="bytes_sent|bytes_out|src_bytes|bytes",
        bytes_received="bytes_received|bytes_in|dst_bytes",
        site="site",
        label="label",
    ),
    marks=("src_ip", "source_ip", "src_addr", "source_address", "client_ip"),
    spreadsheet_days=False,
)

# A JSON record that has the marks of several formats is of the first.
FORMATS = (
    ECS, ZEEK, RHOWATCH, GOFLOW2, PMACCT, NFDUMP_JSON, NFDUMP_CSV, AWS_VPC, SURICATA_NETFLOW, SURICATA, ARGUS,
    CICFLOWMETER, TABLE,
)  # fmt: skip
NAMES = tuple(sorted({format.name for format in FORMATS}))


def candidates(options: ReadOptions) -> list[Format]:
    """The formats that input may have under these options, with the user's columns in place."""
    _check(options)
    mapped = {field: str(name) for field, name in options.columns.items()}
    name = options.format or (TABLE.name if {"host", "peer"} <= mapped.keys() else None)
    return [_with_columns(format, mapped) for format in FORMATS if name in (None, format.name)]


def _with_columns(format: Format, mapped: dict[str, str]) -> Format:
    if not mapped:
        return format
    # A column has one meaning, and the user's comes first.
    taken = {name.lower() for name in mapped.values()}
    kept = {
        field: [name for name in names if name.lower() not in taken] for field, names in format.names.items()
    }
    fields = {field: "|".join(names) for field, names in kept.items() if names}
    return replace(format, fields=fields | mapped, mapped=tuple(mapped))


def _check(options: ReadOptions) -> None:
    if options.format not in (None, *NAMES):
        raise UserError(f"unknown format {options.format!r}; the formats are {', '.join(NAMES)}")
    for field, column in options.columns.items():
        if field not in FIELDS:
            raise UserError(f"input.columns: {field!r} is no field; the fields are {', '.join(FIELDS)}")
        if (
            column == ""
            or str(column).count(".") > 8
            or (isinstance(column, int) and not 1 <= column <= 10_000)
        ):
            raise UserError(f"input.columns: {field} needs a column's name, or its number counted from 1")
    if len(set(options.columns.values())) < len(options.columns):
        raise UserError("input.columns: two fields name the same column")
    if options.timezone is not None:
        try:
            ZoneInfo(options.timezone)
        except (KeyError, ValueError, OSError):
            raise UserError(
                f"unknown time zone {options.timezone!r}; name one such as Europe/Prague"
            ) from None
