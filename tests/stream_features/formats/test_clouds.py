"""The flow logs of clouds, and Splunk's exports. The records follow their makers' layouts."""

import gzip
import json

import pytest

from stream_features.flows import LAST_PART, PART, UNANSWERED
from stream_features.formats import streams
from tests.support.reading import decode, joined, read_text, utc

START = utc("2026-03-02 09:15:00")
ENDS = "start", "host", "src_port", "peer", "port", "proto"
WEB = START, "10.0.4.7", 50111, "203.0.113.9", 443, 6
TUPLE = "10.0.4.7,203.0.113.9,50111,443"
ROW = "2 123456789012 eni-0a1b 10.0.4.7 203.0.113.9 50111 443 6 20 1842 1772442900 1772442900 ACCEPT OK"


def security_group(*tuples):
    flows = [{"rule": "UserRule_allow", "flows": [{"mac": "000D3AF87856", "flowTuples": list(tuples)}]}]
    record = {"time": "2026-03-02T09:16:00.1Z", "category": "NetworkSecurityGroupFlowEvent"}
    return {"records": [record | {"properties": {"Version": 2, "flows": flows}}]}


def virtual_network(*tuples):
    flows = [{"aclID": "0000", "flowGroups": [{"rule": "Internet", "flowTuples": list(tuples)}]}]
    return {
        "records": [{"time": "2026-03-02T09:16:00.1Z", "flowLogVersion": 4, "flowRecords": {"flows": flows}}]
    }


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize(
    "document",
    [
        security_group(
            *(f"1772442900,{TUPLE},T,O,{each}" for each in ("A,B,,,,", "A,E,2,90,3,800", "D,B,,,,"))
        ),
        virtual_network(
            *(
                f"1772442900000,{TUPLE},6,O,{each}"
                for each in ("B,NX,0,0,0,0", "E,X,2,90,3,800", "D,NX,0,0,0,0")
            )
        ),
    ],
)
def test_azures_tuples_are_parts_of_two_way_flows(tmp_path, document, indent):
    text = json.dumps(document, indent=indent)
    for decoded in (read_text(tmp_path, text), decode(text)):
        flows = decoded.flows
        assert flows[*ENDS].rows() == [WEB] * 3 and flows["extent"].to_list() == [PART, LAST_PART, None]
        assert flows["bytes_sent", "bytes_received"].row(1) == (90, 800) and flows["outcome"][2] == UNANSWERED
        assert flows["id"].n_unique() == 3 and decoded.rejected.is_empty() and not decoded.notes


def test_an_hour_of_azure_on_one_line_is_read_in_blocks(tmp_path, monkeypatch):
    monkeypatch.setattr(streams, "BLOCK_BYTES", 300_001)
    text = json.dumps(security_group(*(f"{1772442900 + n},{TUPLE},U,I,A" for n in range(30_000))))
    decoded = read_text(tmp_path, text)
    assert decoded.index.tolist() == list(range(1, 30_001)) and set(decoded.flows["proto"]) == {17}
    cut = read_text(tmp_path, text[:-20])
    assert cut.flows.height == 29_999 and "cut short" in cut.notes[0]


def subscription(*rows, kind="DATA_MESSAGE"):
    events = [{"id": "3" * 56, "timestamp": 1772442900000, "message": row} for row in rows]
    return json.dumps(
        {"messageType": kind, "logGroup": "vpc", "logStream": "eni-0a1b-all", "logEvents": events}
    )


CONTROL = subscription(
    "CWL CONTROL MESSAGE: Checking health of destination Firehose.", kind="CONTROL_MESSAGE"
)
DELIVERED = {
    "by subscription": gzip.compress(CONTROL.encode()) + gzip.compress(subscription(ROW).encode()) * 2,
    "by Firehose": f'{{"message":"{ROW}"}}\n{{"message":"{ROW}\\n"}}\n',
    "by the command line": json.dumps({"events": [{"message": ROW, "ingestionTime": 1}] * 2}, indent=4),
    "by an export to S3": f"2026-03-02T09:15:00.000Z {ROW}\n" * 2,
}


@pytest.mark.parametrize("way", DELIVERED)
def test_vpc_rows_mean_the_same_however_they_are_delivered(tmp_path, way):
    decoded = read_text(tmp_path, DELIVERED[way])
    assert decoded.flows.drop("id").equals(read_text(tmp_path, f"{ROW}\n{ROW}\n").flows.drop("id"))
    assert decoded.rejected.is_empty() and not decoded.notes


def test_every_message_from_cloudwatch_is_accounted_for():
    ecs = {"message": ROW, "source": {"ip": "::1"}, "destination": {"ip": "::2"}, "@timestamp": 1772442900}
    decoded = decode(subscription(ROW, ROW), CONTROL, {"message": ROW}, ecs, subscription(ROW)[:-9])
    assert decoded.flows["id"].to_list() == ["m0", "m0#2", "m2", "m3"] and decoded.flows["host"][3] == "::1"
    assert decoded.skipped == {"not_a_flow": 1} and decoded.rejected["id"].to_list() == ["m4"]


def test_custom_rows_from_cloudwatch_take_the_given_header(tmp_path):
    text = subscription("1772442900 10.0.4.7 203.0.113.9 50111 443 6")
    header = ["start", "pkt-srcaddr", "dstaddr", "srcport", "dstport", "protocol"]
    assert read_text(tmp_path, text, header=header).flows[*ENDS].rows() == [WEB]


def test_gcps_flows_are_one_way_and_its_firewall_logs_are_none():
    connection = dict(zip(("src_ip", "src_port", "dest_ip", "dest_port", "protocol"), WEB[1:], strict=True))
    times = {"start_time": "2026-03-02T09:15:00.000000123Z", "end_time": "2026-03-02T09:15:04Z"}
    flow = {"connection": connection, "bytes_sent": "1842", "packets_sent": "20", "reporter": "SRC"} | times
    decoded = decode(
        {"jsonPayload": flow}, {"jsonPayload": {"connection": connection, "disposition": "DENIED"}}
    )
    assert decoded.flows[*ENDS, "payload_sent", "one_way"].rows() == [(*WEB, 1842, True)]
    assert decoded.skipped == {"not_a_flow": 1}


def gcp(way, reporter, size):
    ends = ("src_ip", "src_port", "dest_ip", "dest_port")
    connection = dict(zip(ends[way:] + ends[:way], WEB[1:5], strict=True), protocol=6)
    times = {"start_time": START + size, "end_time": START + 10**6}
    return {"jsonPayload": {"connection": connection, "reporter": reporter, "bytes_sent": size} | times}


def test_a_gcp_flow_that_both_ends_report_counts_once():
    decoded = decode(gcp(0, "SRC", 90), gcp(2, "DEST", 800), gcp(0, "DEST", 91), gcp(2, "SRC", 801))
    assert joined(decoded).flows["host", "bytes_sent", "bytes_received"].rows() == [("10.0.4.7", 90, 800)]


SPLUNK = dict(
    _time="2026-03-02T10:15:00.000+0100", host="192.0.2.1", src="10.0.4.7", src_port=50111,
    dest="203.0.113.9", dest_port=443, protocol="ip", transport="tcp",
    bytes=53842, bytes_in=52000, bytes_out=1842,
)  # fmt: skip
MODELLED = {key if key in ("_time", "host") else f"All_Traffic.{key}": value for key, value in SPLUNK.items()}


@pytest.mark.parametrize("row", [SPLUNK, MODELLED])
def test_splunks_names_need_no_mapping(tmp_path, row):
    table = ",".join(row) + "\n" + ",".join(map(str, row.values()))
    for text in (table, json.dumps({"preview": False, "result": row})):
        flows = read_text(tmp_path, text).flows
        assert flows["sensor"].to_list() == ["192.0.2.1"]
        assert flows[*ENDS, "bytes_sent", "bytes_received"].rows() == [(*WEB, 1842, 52000)]


def test_splunks_host_never_stands_in_for_a_missing_source(tmp_path):
    text = "_time,host,src,dest\n1772442900,192.0.2.1,10.0.4.7,::1\n1772442900,192.0.2.1,,::1\n"
    assert read_text(tmp_path, text).rejected["reason"].to_list() == ["missing_field"]
