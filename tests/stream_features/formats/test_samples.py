"""Other people's files. What they hold was read off the files, or is worked out here with `csv`."""

import csv
import gzip
import json
import re
from collections import Counter
from datetime import UTC, datetime
from decimal import Decimal

import polars as pl
import pytest

from stream_features.errors import UserError
from tests.support.needs import sample
from tests.support.reading import joined, read_paths, utc

ZEEK_FTP = 5, 0, "2012-02-21 16:52:55.736107", "141.142.220.235", "199.233.217.249", 56666, 216, 562
ZEEK_DNS = 2, 0, "2020-06-05 14:39:59.305988", "192.168.4.76", "192.168.4.1", 53, 118, 197
SURICATA_REPLY = 1, 0, "2023-05-30 23:50:20.83534", "198.235.24.144", "10.0.0.144", 22, None, 165
NFDUMP_DNS = "192.0.2.10", "198.51.100.53", 53, 68
# flows, other records, and the first flow's start, host, peer, port, bytes sent and bytes received
SAMPLES = {
    "argus/ra.csv": (157, 17, "2024-01-09 17:09:04.266106", "192.168.1.108", "192.168.1.254", 445,
        17116707426, 7074783761),
    "aws-vpc/custom-tcp-flags.log": (3, 5, "2019-08-26 19:47:55", "52.213.180.42", "10.0.0.62", 5001,
        568, 376),
    "aws-vpc/custom-v5.log": (1, 1, "2021-03-26 03:28:12", "10.0.0.71", "52.95.128.179", 80, 471, 15044),
    "aws-vpc/default-v2.log": (4, 3, "2014-12-14 04:06:50", "172.31.16.139", "172.31.16.21", 22, 4249, None),
    "aws-vpc/structured.ndjson": (2, 0, "2022-08-31 12:58:55", "5.6.7.8", "1.2.3.4", 53205, 2610, None),
    "cicflowmeter/sample.csv": (1, 0, "2017-07-05 19:46:12", "192.168.10.14", "40.83.143.209", 443,
        22125, 5528),
    "ecs-flow/filebeat-netflow.ndjson": (1, 0, "2018-01-29 02:56:51.94", "10.108.219.53", "10.111.112.204",
        2598, 200, None),
    "ecs-flow/packetbeat.ndjson": (1, 0, "2023-10-16 22:39:45.677", "::1", "::1", 8000, 88, 64),
    "goflow2-v1/readme.ndjson": (1, 0, "2021-05-24 01:33:20", "10.0.0.1", "192.168.1.1", 443, None, 7000),
    "goflow2-v2/elastic-sflow.ndjson": (9, 3, "2024-07-31 00:00:59.314899", "216.160.83.57", "216.160.83.58",
        443, 70000, None),
    "goflow2-v2/readme.ndjson": (1, 0, "2023-04-15 18:28:15.157626", "fd01::2", "fd01::1", 443, None, 150000),
    "nfdump/v1.6.json": (1, 0, "2021-03-22 19:19:45.148", "192.168.1.170", "192.168.3.161", 9200, 204, 0),
    "nfdump/v1.7.1-bidirectional.csv": (6, 4, "2023-11-14 22:15:10", *NFDUMP_DNS, 128),
    "nfdump/v1.7.1.csv": (8, 11, "2023-11-14 22:15:10", *NFDUMP_DNS, 128),
    "nfdump/v1.7.1.json": (8, 8, "2023-11-14 22:15:10.012", *NFDUMP_DNS, 128),
    "nfdump/v1.7.5-fixture.csv": (1, 1, "2023-11-14 23:14:50", "192.0.2.10", "198.51.100.20", 80, 693, 0),
    "pmacct-json/purge-stamps.ndjson": (2, 0, "2022-04-16 13:30:00", "188.39.246.174", "88.99.84.253", None,
        11882, None),
    "pmacct-json/timestamps-epoch.ndjson": (12, 0, "2023-02-28 09:46:01", "10.231.65.56", "10.192.12.213",
        17000, 220, 0),
    "suricata-eve/flow.ndjson": (2, 0, "2024-01-09 15:07:44.721525", "10.0.4.4", "1.2.3.4", 443, 1842, 11086),
    "suricata-eve/aws-network-firewall.ndjson": SURICATA_REPLY,
    "suricata-eve/netflow.ndjson": SURICATA_REPLY,
    "zeek-json/corelight.ndjson": (1, 0, "2018-11-28 04:50:38.83488", "fc00::165", "fc00::1", 53, 103, 103),
    "zeek-json/filebeat-connection.ndjson": (4, 1, "2019-01-11 06:33:35.857497", "192.168.86.167",
        "192.168.86.1", 53, 103, 206),
    "zeek-json/kafka-tagged.constructed.ndjson": ZEEK_DNS,
    "zeek-json/zeek-docs.ndjson": ZEEK_DNS,
    "zeek-json/zeek-docs-ospf.ndjson": (1, 0, "2004-10-21 12:20:14.420459", "192.168.170.2", "224.0.0.6",
        None, 768, 0),
    "zeek-tsv/conn.log": ZEEK_FTP,
    "zeek-tsv/conn-tsv.log": ZEEK_FTP,
    "zeek-tsv/conncomma.log": ZEEK_FTP,
    "zeek-tsv/conntimelast.log": ZEEK_FTP,
}  # fmt: skip
LACKING = {
    "formats/argus/ra.csv": "no year",
    "formats/aws-vpc/custom-nat-no-time.log": "start time",
    "formats/pmacct-json/mix-v4-v6.ndjson": "no start time",
    "formats/pmacct-json/sampled-v6.ndjson": "no start time",
    "data/unsw-nb15-table.csv.gz": "source address",
}


@pytest.mark.parametrize("name", SAMPLES)
def test_no_sample_is_misread(name):
    flows, others, start, *first = SAMPLES[name]
    decoded = joined(read_paths(sample(f"formats/{name}"), year=2024))
    assert (decoded.flows.height, sum(decoded.skipped.values()) + decoded.rejected.height) == (flows, others)
    found = decoded.flows["start", "host", "peer", "port", "bytes_sent", "bytes_received"].row(0)
    assert found == (utc(start), *first)


@pytest.mark.parametrize("name", LACKING)
def test_a_sample_without_flows_says_what_it_lacks(name):
    with pytest.raises(UserError, match=LACKING[name]):
        read_paths(sample(name))


def text_of(name):
    return gzip.decompress(sample(f"data/{name}").read_bytes()).decode()


def either_way(start, *ends):
    """A flow as its start and its two (address, port, bytes sent), whichever is the host."""
    return start, frozenset(ends)


def read_either_way(decoded):
    columns = decoded.flows["start", "host", "src_port", "bytes_sent", "peer", "port", "bytes_received"]
    return [either_way(row[0], row[1:4], row[4:]) for row in columns.iter_rows()]


def microseconds(time):
    return round(time.replace(tzinfo=UTC).timestamp() * 10**6)


@pytest.mark.parametrize(
    ("name", "attacks"),
    [
        ("iot23-34-1.conn.log.gz", {"DDoS": 14394, "C&C": 6706, "PartOfAHorizontalPortScan": 122}),
        ("iot23-8-1.csv.gz", {"C&C": 8222}),
        ("stratosphere-002-scan.conn.json.gz", {}),
        ("stratosphere-008.conn.log.gz", {"External-Attack-to-Device": 4201}),
        ("stratosphere-010.conn.log.gz", {"External-Attack-to-Device": 3373}),
    ],
)
def test_no_flow_of_a_zeek_capture_is_misread(name, attacks):
    lines = text_of(name).replace("#fields\t", "").splitlines()
    if "json" in name:
        rows = [json.loads(line, parse_float=Decimal) for line in lines]
    else:
        header, *cells = (re.split(r"[\t|]", line) for line in lines if not line.startswith("#"))
        rows = [dict(zip(header, row, strict=True)) for row in cells]
    errors = [row for row in rows if row["proto"] == "icmp" and int(row["id.orig_p"]) in (3, 5, 11)]
    attacks = Counter(attacks) - Counter(row.get("detailedlabel") for row in errors)
    expected = [
        (
            round(Decimal(row["ts"]) * 10**6),
            row["id.orig_h"],
            row["id.resp_h"],
            None if row["proto"] == "icmp" else int(row["id.resp_p"]),
            int(row["orig_ip_bytes"]),
            int(row["resp_ip_bytes"]),
        )
        for row in rows
        if row not in errors
    ]
    flows = read_paths(sample(f"data/{name}")).flows
    found = flows["start", "host", "peer", "port", "bytes_sent", "bytes_received"].rows()
    # A session that Zeek joined midway may have been turned round.
    turned = [(row, flow) for row, flow in zip(expected, found, strict=True) if row != flow]
    assert all((a[0], a[2], a[1], a[5], a[4]) == (*b[:3], *b[4:]) and b[3] < a[3] for a, b in turned)
    assert len(turned) <= sum(row["conn_state"] == "OTH" for row in rows)
    assert Counter(flows["label"].drop_nulls()) == attacks


def test_all_of_ctu13_is_accounted_for():
    expected = []
    for row in csv.DictReader(text_of("ctu13-scenario6.binetflow.gz").splitlines()):
        if row["Proto"] not in ("arp", "ipx/spx"):
            has_ports = row["Proto"] in ("tcp", "udp", "rtp", "rtcp", "udt")
            ports = [int(row[key]) if has_ports and row[key] else None for key in ("Sport", "Dport")]
            sent, total = int(row["SrcBytes"]), int(row["TotBytes"])
            start = microseconds(datetime.fromisoformat(row["StartTime"].replace("/", "-")))
            expected.append(
                either_way(start, (row["SrcAddr"], ports[0], sent), (row["DstAddr"], ports[1], total - sent))
            )
    decoded = read_paths(sample("data/ctu13-scenario6.binetflow.gz"))
    assert decoded.flows.height + decoded.skipped["not_ip"] == 558_919 and decoded.rejected.is_empty()
    assert read_either_way(decoded) == expected
    assert decoded.flows.drop_nulls("label")["label"].value_counts().rows() == [("botnet", 4630)]


def test_no_flow_of_a_cicflowmeter_capture_is_misread():
    name, expected = "dapt2020-monday.cicflowmeter.csv.gz", []
    for row in csv.DictReader(text_of(name).splitlines()):
        if row["Src IP"] != "8.6.0.1":
            ends = [
                (
                    row[f"{end} IP"],
                    int(row[f"{end} Port"]) if row["Protocol"] != "0" else None,
                    float(row[f"Total Length of {way} Packet"]),
                )
                for end, way in (("Src", "Fwd"), ("Dst", "Bwd"))
            ]
            expected.append(
                either_way(microseconds(datetime.strptime(row["Timestamp"], "%d/%m/%Y %I:%M:%S %p")), *ends)
            )
    assert read_either_way(read_paths(sample(f"data/{name}"))) == expected


@pytest.mark.long
def test_darpa_is_read_through_a_mapping():
    path = sample("data/darpa1998.csv.gz")
    decoded = read_paths(path, columns={"host": 1, "peer": 2, "start": 3, "label": 4})
    expected = pl.read_csv(
        path, has_header=False, new_columns=["host", "peer", "start", "label"], null_values="-"
    )
    expected = expected.with_columns(
        pl.col("host", "peer").str.replace_all(r"\b0+(\d)", "$1"),
        pl.col("start").str.to_datetime("%m/%d/%Y-%H:%M", time_unit="us", strict=False).dt.epoch("us"),
    ).drop_nulls("start")
    assert decoded.flows.select(expected.columns).equals(expected)
    assert decoded.rejected["detail"].str.contains("07/32/1998").to_list() == [True] * 10
