"""Each format's traps."""

import json
import time

import pytest

from stream_features.errors import UserError
from stream_features.flows import INTERIM
from tests.support.reading import decode, joined, read_text, utc

ZEEK = {
    "ts": 1700000000.25,
    "id.orig_h": "10.0.0.1",
    "id.resp_h": "10.0.0.2",
    "id.resp_p": 53,
    "proto": "udp",
}
CONN = ZEEK | {"conn_state": "SF", "orig_bytes": 4_000_000_000, "orig_ip_bytes": 80}
START, LATER = "2023-11-14T22:13:20.250000+0000", "2023-11-14T22:18:00.000000+0000"
EVE = {"timestamp": LATER, "src_ip": "10.0.0.1", "src_port": 50000, "dest_ip": "10.0.0.2", "dest_port": 53}
EVE_FLOW = EVE | {"event_type": "flow", "flow": {"start": START, "bytes_toserver": 80}}
EVE_NETFLOW = EVE | {"event_type": "netflow", "netflow": {"start": START, "bytes": 80}}
ECS = {
    "@timestamp": LATER,
    "source": {"ip": "10.0.0.1", "port": 50000, "bytes": 80},
    "destination": {"ip": "10.0.0.2", "port": 53},
    "event": {"start": START, "dataset": "flow"},
    "host": {"ip": ["10.9.9.9"]},
}
GOFLOW = {"src_addr": "10.0.0.1", "dst_addr": "10.0.0.2", "src_port": 50000, "dst_port": 53, "bytes": 8}
PMACCT = {"ip_src": "10.0.0.1", "ip_dst": "10.0.0.2", "port_src": 50000, "port_dst": 53, "bytes": 80}
NFDUMP = {"src4_addr": "10.0.0.1", "dst4_addr": "10.0.0.2", "src_port": 50000, "dst_port": 53, "in_bytes": 80}
VPC = {"srcaddr": "10.9.9.9", "pkt_srcaddr": "10.0.0.1", "dstaddr": "10.0.0.2", "pkt_dstaddr": "-"}


@pytest.mark.parametrize(
    "record",
    [
        CONN,
        CONN | {"ts": 1700000000250},
        CONN | {"ts": "2023-11-14T23:13:20.25+01:00", "_path": "conn", "_write_ts": LATER},
        CONN | {"host": {"name": "added by a shipper"}, "ecs": {"version": "8.0.0"}, "peer": "zeek"},
        dict(ts=START, host="10.0.0.1", peer="10.0.0.2", port=53, bytes_sent=80, event_type="mine"),
        {"conn-2": CONN, "sensor": "a"},
        {key.replace(".", "_"): value for key, value in CONN.items()},
        {"id": {key[3:]: CONN[key] for key in CONN if "." in key}}
        | {key: CONN[key] for key in CONN if "." not in key},
        EVE_FLOW | {"tunnel": {"src_ip": "10.9.9.9"}},
        {"firewall_name": "a", "event": EVE_NETFLOW},
        ECS,
        {"_source": ECS},
        ECS | {"source": {"ip": "10.0.0.1"}, "network": {"bytes": 80}},
        {
            "source.ip": "10.0.0.1",
            "destination.ip": "10.0.0.2",
            "destination.port": "53",
            "source.bytes": 80,
            "event.start": START,
        },
        GOFLOW | {"time_flow_start_ns": 1700000000250000000, "time_received_ns": LATER, "sampling_rate": 10},
        GOFLOW | {"time_flow_start_ns": 0, "time_received_ns": START, "sampling_rate": 10},
        PMACCT
        | {"timestamp_start": "1700000000.250000", "timestamp_end": "0.000000", "stamp_inserted": LATER},
        NFDUMP | {"first": "2023-11-14T22:13:20.250", "label": "<none>"},
        VPC | {"srcport": 50000.0, "dstport": 53.0, "bytes": 80.0, "start": 1700000000.25},
    ],
)
def test_every_dress_of_a_flow_is_that_flow(record):
    flows = decode(record).flows["start", "host", "peer", "port", "bytes_sent", "label"]
    assert flows.rows() == [(1_700_000_000_250_000, "10.0.0.1", "10.0.0.2", 53, 80, None)]


@pytest.mark.parametrize(
    ("record", "reason"),
    [
        (ZEEK | {"auth_success": True}, "not_a_flow"),
        ({"ssh": ZEEK | {"auth_success": True}}, "not_a_flow"),
        ({"_path": "files", "ts": START, "fuid": "F1"}, "not_a_flow"),
        (EVE_FLOW | {"event_type": "alert"}, "not_a_flow"),
        ({"timestamp": LATER, "event_type": "stats", "stats": {"uptime": 8}}, "not_a_flow"),
        (EVE_NETFLOW, "netflow_event"),
        (ECS | {"event": {"dataset": "network_traffic.dns"}}, "not_a_flow"),
        ({"event_type": "purge_init", "writer_id": "default_kafka/1"}, "not_a_flow"),
        (NFDUMP | {"type": "EVENT", "first": "1970-01-01T00:00:00.000"}, "not_a_flow"),
        ("2 123456789010 eni-1 - - - - - - - 1700000000 1700000060 - NODATA", "no_data"),
        ("2011/08/16 10:00:00.0,1,llc,02:00:00:00:00:01,0,->,02:00:00:00:00:02,0,INT,,,1,60,60,", "not_ip"),
    ],
)
def test_what_is_no_flow_is_skipped_and_counted(record, reason):
    decoded = decode(record)
    assert (decoded.flows.height, decoded.rejected.height, decoded.skipped) == (0, 0, {reason: 1})


def test_a_bare_zeek_record_is_not_taken_for_another_log():
    assert decode(ZEEK).flows.height == 1


def test_zeeks_icmp_has_no_ports_and_knows_its_version():
    ping = CONN | {"proto": "icmp", "id.orig_p": 8}
    flows = decode(
        ping, ping | {"id.orig_h": "::1"}, ping | {"proto": "unknown_transport", "ip_proto": 89}
    ).flows
    assert flows["proto", "port", "src_port"].rows() == [(1, None, None), (58, None, None), (89, None, None)]


def test_suricatas_netflow_events_count_only_in_a_file_without_flow_events(tmp_path):
    both = read_text(tmp_path, f"{json.dumps(EVE_NETFLOW)}\n{json.dumps(EVE_FLOW)}\n")
    assert (both.flows.height, both.skipped) == (1, {"netflow_event": 1})
    assert read_text(tmp_path, json.dumps(EVE_NETFLOW)).flows.height == 1
    assert decode(EVE_NETFLOW, format="suricata-netflow").flows.height == 1


def test_an_escaped_slash_does_not_change_a_community_id():
    text = json.dumps(EVE_FLOW | {"community_id": "1:a/b="}).replace("/", "\\/")
    assert decode(text).flows["community_id"].item() == "1:a/b="


def test_delta_reports_are_all_read():
    assert decode(ECS | {"flow": {"final": False}}, delta_reports=True).flows.height == 1


def test_a_records_own_sampling_rate_outranks_the_setting():
    records = [GOFLOW | {"time_flow_start_ns": 17 * 10**17, "sampling_rate": rate} for rate in (0, 10, 2**32)]
    decoded = decode(*records[:2], records[2] | {"bytes": 10**14}, sampling_rate=100)
    assert decoded.flows["bytes_sent"].to_list() == [800, 80]
    assert decoded.rejected["reason"].to_list() == ["bad_number"]


@pytest.mark.parametrize("seconds", [5, 3600, 40 * 86400, 99_999_999, 1_700_000_000])
@pytest.mark.parametrize(
    ("start", "end", "unit"),
    [("time_flow_start_ns", "time_flow_end_ns", 10**9), ("TimeFlowStartMs", "TimeFlowEndMs", 1000)],
)
def test_goflow2s_times_keep_their_unit_on_a_clock_that_starts_in_1970(start, end, unit, seconds):
    times = {start: seconds * unit + unit // 4, end: (seconds + 2) * unit}
    flows = decode(GOFLOW | times | {"time_received_ns": (seconds + 3) * 10**9}).flows
    expected = seconds * 10**6 + 250_000, 1_750_000, (seconds + 3) * 10**6
    assert flows["start", "duration", "arrived"].rows() == [expected]


def test_goflow2s_finest_time_counts_unless_another_is_named():
    record = GOFLOW | {"TimeFlowStart": 3600, "TimeFlowStartMs": 3_600_250, "seen": 1_700_000_000}
    assert decode(record).flows["start"].item() == 3_600_250_000
    assert decode(record, columns={"start": "seen"}).flows["start"].item() == 1_700_000_000_000_000


def test_nfdumps_unpadded_milliseconds_are_not_hundredths():
    flows = decode(NFDUMP | {"t_first": "2021-03-22T19:19:45.12"}).flows
    assert flows["start"].item() == utc("2021-03-22 19:19:45.012")


@pytest.mark.parametrize("record", [CONN | {"_path": "conn_long"}, ECS | {"flow": {"final": False}}])
def test_running_totals_are_known(record):
    assert decode(record).flows["extent"].item() == INTERIM


def test_zeeks_running_totals_are_known_by_their_files_name(tmp_path):
    assert (
        read_text(tmp_path, json.dumps(CONN | {"uid": "C1"}), "open_conn.log").flows["extent"].item()
        == INTERIM
    )


def test_a_clock_that_was_never_set_is_read():
    assert decode(CONN | {"ts": 16.5}).flows["start"].item() == 16_500_000


def test_nfdumps_type_and_code_are_no_port():
    rows = [
        f"2023-11-14 23:14:50.000,0.000,1,10.0.0.{source},0,10.0.0.{3 - source},{kind},1,84,1"
        for source, kind in ((1, "8.0"), (2, "0.0"), (2, "3.13"))
    ]
    decoded = joined(decode(*rows))
    assert (decoded.flows["id", "port"].rows(), decoded.skipped) == (
        [("m0", None)],
        {"joined": 1, "icmp_error": 1},
    )


def test_nfdumps_fast_csv_counts_milliseconds(tmp_path):
    header = "cnt,af,firstSeen,lastSeen,proto,srcAddr,srcPort,dstAddr,dstPort,flags,packets,bytes\n"
    row = "1,2,1700000000250,1700000001000,6,10.0.0.1,80,10.0.0.2,50000,......S.,1,44\n"
    flows = read_text(tmp_path, header + row).flows
    assert flows["start", "duration", "port"].rows() == [(1_700_000_000_250_000, 750_000, 50000)]


def test_awss_flags_tell_the_client_whatever_the_ports():
    record = VPC | {"start": 1700000000, "protocol": 6}
    decoded = decode(
        record | {"srcport": 80, "dstport": 50000, "tcp_flags": 3},
        record
        | {
            "srcport": 50000,
            "dstport": 80,
            "tcp_flags": 19,
            "pkt_srcaddr": VPC["dstaddr"],
            "dstaddr": VPC["pkt_srcaddr"],
        },
    )
    assert joined(decoded).flows["id", "port"].rows() == [("m0", 50000)]


def test_the_machines_zone_is_never_used(monkeypatch):
    record = NFDUMP | {"first": "2023-07-01T12:00:00.000"}
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "Asia/Tokyo")
        time.tzset()
        plain, in_prague = decode(record), decode(record, EVE_FLOW, timezone="Europe/Prague")
    time.tzset()
    assert plain.flows["start"].item() == utc("2023-07-01 12:00:00") and "taken as UTC" in plain.notes[0]
    assert (
        in_prague.flows["start"].to_list() == [utc("2023-07-01 10:00:00"), utc(START)] and not in_prague.notes
    )


def test_the_hours_that_clocks_skip_and_repeat_are_not_passed_in_silence():
    times = ("2023-03-26T02:30:00.000", "2023-10-29T02:30:00.000")
    decoded = decode(*(NFDUMP | {"first": first} for first in times), timezone="Europe/Prague")
    assert "skipped" in decoded.rejected["detail"].item() and "went back" in decoded.notes[0]
    assert decoded.flows["start"].item() == utc("2023-10-29 00:30:00")


def test_arguss_yearless_times_need_a_year(tmp_path):
    text = "StartTime,Dur,Proto,SrcAddr,DstAddr,Dport\n01/09.17:09:04.5,1,tcp,10.0.0.1,10.0.0.2,https\n"
    with pytest.raises(UserError, match=r"no year: set input\.year"):
        read_text(tmp_path, text)
    assert read_text(tmp_path, text, year=2024).flows["start", "port"].rows() == [
        (utc("2024-01-09 17:09:04.5"), 443)
    ]


def cic(*times):
    header = " Source IP, Destination IP, Destination Port, Protocol, Timestamp, Flow Duration, Label\n"
    return header + "".join(f"10.0.0.1,10.0.0.2,80,6,{time},1.68E+07,BENIGN\n" for time in times)


def test_cicflowmeter_puts_the_day_first_and_counts_microseconds(tmp_path):
    flows = read_text(tmp_path, cic("05/07/2017 12:46:12 AM", "05/07/2017 07:46:12 PM")).flows
    assert flows["start"].to_list() == [utc("2017-07-05 00:46:12"), utc("2017-07-05 19:46:12")]
    assert flows["duration", "label"].row(0) == (16_800_000, None)


def test_cicflowmeters_afternoon_is_not_taken_for_the_morning(tmp_path):
    with pytest.raises(UserError, match="no AM or PM"):
        read_text(tmp_path, cic("3/7/2017 11:55", "3/7/2017 1:05"))
    assert read_text(tmp_path, cic("3/7/2017 11:55"), time_format="%d/%m/%Y %H:%M").flows.height == 1
    assert read_text(tmp_path, cic("3/7/2017 11:55", "3/7/2017 13:05")).flows.height == 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"format": "zeke"}, "unknown format 'zeke'; the formats are argus"),
        ({"timezone": "Prague"}, "unknown time zone"),
        ({"timezone": "../etc"}, "unknown time zone"),
        ({"columns": {"source": "a"}}, "'source' is no field"),
        ({"columns": {"host": 0}}, "counted from 1"),
        ({"columns": {"host": "a", "peer": "a"}}, "same column"),
        ({"time_format": "%Q"}, "time_format"),
    ],
)
def test_a_wrong_setting_is_named(tmp_path, options, message):
    with pytest.raises(UserError, match=message):
        read_text(tmp_path, json.dumps(CONN), **options)
