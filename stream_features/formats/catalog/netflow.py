"""NetFlow, IPFIX and sFlow, as the collectors goflow2, pmacct and nfdump print them."""

import numpy as np

from stream_features.flows import PART
from stream_features.formats.candidates import EITHER_END, SENDER, Candidates
from stream_features.formats.catalog.firewalls import firewall_events
from stream_features.formats.cells import Cells
from stream_features.formats.declaration import Format
from stream_features.formats.numbers import ABSENT
from stream_features.formats.spans import PADDING

# goflow2's times, best first: the field, the keys, and the digits that those have below a second.
_TIMES = (
    ("start", "time_flow_start_ns", 9),
    ("start", "TimeFlowStartMs", 3),
    ("start", "TimeFlowStart|time_flow_start", 0),
    ("end", "time_flow_end_ns", 9),
    ("end", "TimeFlowEndMs", 3),
    ("end", "TimeFlowEnd|time_flow_end", 0),
    ("arrived", "time_received_ns", 9),
    ("arrived", "TimeReceived|time_received", 0),
)
_EARLY_DIGITS = 8  # of the seconds up to March 1973


def icmp_type_in_port(candidates: Candidates) -> np.ndarray:
    """NetFlow puts type * 256 + code in the destination port; nfdump may print it as type.code."""
    return np.where(candidates.port > 255, candidates.port >> 8, candidates.port)


def _state_units(cells: Cells) -> None:
    """A time's unit is told by its length, which fails for a clock that starts in 1970. The keys say it."""
    for field, key, places in _TIMES:
        if key not in cells or field not in cells.slots:
            continue
        cells.copy(key, field, ~cells.has(field))  # a JSON key fills only the last field that names it
        given, width = cells[field], _EARLY_DIGITS + places
        lengths = given.ends - given.begins
        is_keys = lengths == cells[key].ends - cells[key].begins
        rows = np.flatnonzero(is_keys & (lengths > 1) & (lengths <= width))
        if not places or not len(rows):
            continue
        back = np.arange(-width, 0)
        letters = given.text.take(given.ends[rows, None] + back, mode="clip")
        plain = ((letters - ord("0") <= 9) | (back < -lengths[rows, None])).all(axis=1)
        exponent = np.frombuffer(b"e-%d" % places, np.uint8)
        rows, spelled = rows[plain], np.hstack([letters, np.tile(exponent, (len(letters), 1))])[plain]
        ends = len(cells.data) + spelled.shape[1] * np.arange(1, len(rows) + 1)
        cells.data = b"".join([cells.data, spelled.tobytes(), PADDING])
        cells.put(field, rows, np.array([ends - lengths[rows] - len(exponent), ends]))


def _goflow2(candidates: Candidates) -> None:
    sampled_packet = candidates.cells.words("kind", lambda kind: kind in ("sflow_5", "1"))
    candidates.direction[sampled_packet & (candidates.direction == SENDER)] = EITHER_END
    candidates.extent[sampled_packet] = PART
    in_port = np.where(sampled_packet, ABSENT, icmp_type_in_port(candidates))
    candidates.icmp_type = np.maximum(candidates.icmp_type, in_port)
    not_ip = candidates.cells.words("ether_type", lambda kind: kind in ("arp", "2054"))
    candidates.skip(not_ip, "not_ip")


GOFLOW2 = Format(
    "goflow2",
    dict(
        start="time_flow_start_ns|TimeFlowStartMs|TimeFlowStart|time_flow_start",
        arrived="time_received_ns|TimeReceived|time_received",
        end="time_flow_end_ns|TimeFlowEndMs|TimeFlowEnd|time_flow_end",
        host="src_addr|SrcAddr",
        peer="dst_addr|DstAddr",
        proto="proto|Proto",
        port="dst_port|DstPort",
        src_port="src_port|SrcPort",
        bytes_sent="bytes|Bytes",
        packets_sent="packets|Packets",
        sensor="sampler_address|SamplerAddress",
        sampling_rate="sampling_rate|SamplingRate",
        tcp_flags="tcp_flags|TCPFlags|TcpFlags",
        icmp_type="icmp_type|IcmpType",
        kind="type|Type",
        ether_type="etype|Etype",
        **{key: key for _, key, _ in _TIMES},  # again, for `_state_units` to know which a record has
    ),
    marks=("time_flow_start_ns", "time_received_ns", "sampler_address", "TimeFlowStart", "TimeReceived"),
    signs=("time_flow_start_ns", "time_received_ns", "TimeFlowStart", "TimeReceived"),
    prepare=_state_units,
    rules=_goflow2,
    one_way=True,
)


def _pmacct(candidates: Candidates) -> None:
    candidates.skip(
        candidates.cells.words("event", lambda kind: kind in ("purge_init", "purge_close")), "not_a_flow"
    )
    # pmacct writes 0 as the port of any ICMP that it captures itself.
    candidates.icmp_type = np.where(candidates.port > 0, icmp_type_in_port(candidates), ABSENT)


PMACCT = Format(
    "pmacct",
    dict(
        start="timestamp_start|timestamp_min",
        arrived="timestamp_arrival",
        logged="stamp_inserted|timestamp_export",
        end="timestamp_end|timestamp_max",
        host="ip_src",
        peer="ip_dst",
        proto="ip_proto",
        port="port_dst",
        src_port="port_src",
        bytes_sent="bytes",
        packets_sent="packets",
        sensor="peer_ip_src",
        sampling_rate="sampling_rate",  # 1 once pmacct has renormalised the counts
        tcp_flags="tcp_flags",
        event="event_type",
    ),
    marks=("ip_src", "ip_dst", "writer_id"),
    rules=_pmacct,
    one_way=True,
)


def _nfdump(candidates: Candidates) -> None:
    firewall_events(candidates)
    candidates.icmp_type = np.where(
        candidates.icmp_type < 0, icmp_type_in_port(candidates), candidates.icmp_type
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
        packets_sent="in_packets",
        packets_received="out_packets",
        sensor="ip4_router|ip6_router",
        arrived="received|t_received",
        tcp_flags="tcp_flags",
        icmp_type="icmp_type",
        event="event_id",
        kind="type",
        event_time="t_event",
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
        packets_sent="ipkt|packets|inPackets",
        packets_received="opkt|outPackets",
        sensor="ra|routerIP",
        arrived="tr|received",
        tcp_flags="flg|flags",
    ),
    bare_rows=(
        "ts,te,td,sa,da,sp,dp,pr,flg,fwd,stos,ipkt,ibyt,opkt,obyt" + ",_" * 29 + ",ra,_,_,tr",
        "firstSeen,duration,proto,srcAddr,srcPort,dstAddr,dstPort,packets,bytes,flows",
    ),
    signs=("ibyt", "sa", "firstSeen"),
    footer=r"summary|flows\W+bytes|\d+(\W+\d+){5}\W*$|time window|total (flows|records)|sys:|no match",
    rules=_nfdump,
    one_way=True,
)
