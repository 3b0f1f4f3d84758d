import pytest

from stream_features.flows import ANSWERED, REFUSED, UNANSWERED
from tests.support.reading import decode, read_text

ENDS = {"ts": 1_700_000_000, "id.orig_h": "10.0.0.1", "id.orig_p": 50000, "id.resp_h": "10.0.0.2"}
ZEEK = ENDS | {"id.resp_p": 22, "proto": "tcp", "orig_pkts": 2, "orig_ip_bytes": 120}


def eve(ours, theirs, received, source_port=50000, port=22):
    counts = dict(bytes_toserver=60, bytes_toclient=received, pkts_toclient=received // 54)
    return dict(
        event_type="flow", src_ip="10.0.0.1", src_port=source_port, dest_ip="10.0.0.2", dest_port=port,
        proto="TCP", flow=dict(start="2024-01-01T00:00:00Z", **counts),
        tcp=dict(tcp_flags_ts=ours, tcp_flags_tc=theirs),
    )  # fmt: skip


@pytest.mark.parametrize(
    ("record", "outcome"),
    [
        (ZEEK | dict(conn_state="S0", resp_pkts=0, resp_ip_bytes=0), UNANSWERED),
        (ZEEK | dict(conn_state="REJ", resp_pkts=1, resp_ip_bytes=40), REFUSED),
        (ZEEK | dict(conn_state="RSTO", resp_pkts=1, resp_ip_bytes=44), ANSWERED),
        (ZEEK | dict(conn_state="OTH", resp_pkts=0, resp_ip_bytes=0), UNANSWERED),
        (ZEEK | dict(conn_state="OTH", resp_pkts=1, resp_ip_bytes=40), None),
        (eve("02", "00", 0), UNANSWERED),
        (eve("02", "14", 54), REFUSED),
        (eve("06", "12", 58), ANSWERED),
        (eve("1b", "00", 0), None),  # the answers took another way
    ],
)
def test_the_outcome_is_read(record, outcome):
    assert decode(record).flows["outcome"].item() == outcome


def test_arguss_state_gives_the_outcome(tmp_path):
    rows = [("tcp", "S_", 60), ("tcp", "S_RA", 120), ("tcp", "FSPA_FSPA", 900), ("udp", "CON", 200)]
    text = "StartTime,Proto,SrcAddr,Sport,Dir,DstAddr,Dport,State,TotPkts,TotBytes,SrcBytes\n" + "".join(
        f"2011/08/16 10:00:00,{proto},10.0.0.1,5000,->,10.0.0.2,80,{state},2,{total},60\n"
        for proto, state, total in rows
    )
    assert read_text(tmp_path, text).flows["outcome", "packets_sent"].rows() == [
        (UNANSWERED, 2),
        (REFUSED, None),
        (ANSWERED, None),
        (ANSWERED, None),
    ]


def test_a_payload_that_the_packets_cannot_have_held_is_unknown():
    records = [ZEEK | dict(orig_bytes=size, conn_state="SF") for size in (16, 3_000_000_000)]
    assert decode(*records).flows["bytes_sent", "payload_sent"].rows() == [(120, 16), (120, None)]


def test_a_session_that_suricata_joined_midway_is_turned_round():
    flows = decode(eve("18", "18", 540, 1433, 50000), eve("1b", "1b", 540, 1433, 50000)).flows
    assert flows["host", "port", "bytes_sent", "packets_sent"].rows() == [
        ("10.0.0.2", 1433, 540, 10),
        ("10.0.0.1", 50000, 60, None),
    ]


def test_zeeks_icmp_errors_are_no_flows():
    decoded = decode(*(ZEEK | {"proto": "icmp", "id.orig_p": kind, "id.resp_p": 0} for kind in (3, 8, 11)))
    assert (decoded.flows["id"].to_list(), decoded.skipped) == (["m1"], {"icmp_error": 2})


def test_packetbeats_queries_are_no_flows():
    query = {"@timestamp": "2024-01-01T00:00:00Z", "source.ip": "10.0.0.1", "destination.ip": "10.0.0.2"}
    assert decode(*(query | {"type": kind} for kind in ("mysql", "pgsql"))).skipped == {"not_a_flow": 2}


def test_filebeats_ipfix_start_is_not_the_time_of_export():
    times = dict(
        flow_start_milliseconds="2024-01-01T00:00:01.5Z", flow_end_milliseconds="2024-01-01T00:00:03Z"
    )
    record = {"@timestamp": "2024-01-01T00:05:00Z", "source.ip": "10.0.0.1", "destination.ip": "10.0.0.2"}
    flows = decode(record | {"netflow": times}).flows
    assert flows["start", "duration"].rows() == [(1_704_067_201_500_000, 1_500_000)]
