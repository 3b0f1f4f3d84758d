"""Files, folders, pipes and frames."""

import bz2
import gzip
import json
import lzma
import os
import threading
from datetime import UTC, datetime, timedelta

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from stream_features.errors import UserError
from stream_features.flows import INTERIM
from stream_features.formats import NoFlows, ReadOptions, find_inputs, read_flows, streams
from stream_features.formats.limits import MAX_MESSAGE_BYTES
from tests.stream_features.formats.invariants import FLOWS
from tests.support.reading import joined, read_paths, read_text, read_whole, utc
from tests.support.sensors import SENSORS, zeek_json, zeek_tsv

HEADER = "ts,host,peer,proto,port,src_port,bytes_sent,duration,site"
ROWS = [
    "2024-03-01 10:00:01,10.0.0.1,10.0.0.2,tcp,443,53000,1234567,0.5,Zürich",
    "2024-03-14 14:30:02,10.0.0.3,2001:db8::1,udp,53,50001,1000,1234.25,Zürich",
]
CLEAN = "\n".join([HEADER, *ROWS, ""])
MEANT = [
    (utc("2024-03-01 10:00:01"), "10.0.0.1", "10.0.0.2", 6, 443, 53000, 1234567, 500_000, "Zürich"),
    (utc("2024-03-14 14:30:02"), "10.0.0.3", "2001:db8::1", 17, 53, 50001, 1000, 1_234_250_000, "Zürich"),
]
DNS_LOG = b"#path\tdns\n#fields\tts\tid.orig_h\tid.resp_h\tquery\n1773500000.0\t10.0.0.1\t10.0.0.2\ta\n"
TRACEROUTE_LOG = (
    b"#separator \\x09\n#path\ttraceroute\n#fields\tts\tsrc\tdst\n1773500000.0\t10.0.0.1\t10.0.0.2\n"
)


def meaning(decoded):
    assert decoded.rejected.is_empty()
    return decoded.flows.select("start", *HEADER.split(",")[1:]).rows()


def swapped(text, *pairs):
    for old, new in zip(pairs[::2], pairs[1::2], strict=True):
        assert old in text
        text = text.replace(old, new)
    return text


def many(count, hours=0):
    flows = pl.concat([FLOWS.head(1)] * count, rechunk=True)
    return flows.with_columns(pl.col("start") + hours * 3600 * 10**6 + pl.int_range(count) * 10**6)


SAVED_AGAIN = {
    "windows": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "unicode text": CLEAN.replace(",", "\t").encode("utf-16"),
    "no last newline": CLEAN.strip(),
    "title and blanks": f"Flows, in March\n,,,\n\n{HEADER}\n\n{ROWS[0]}\n,,,,,,,,\n  \n{ROWS[1]}\n\n",
    "sep line": "sep=;\n" + CLEAN.replace(",", ";"),
    "quoted": "".join('"' + line.replace(",", '","') + '"\n' for line in CLEAN.splitlines()),
    "spaced": CLEAN.replace(",", " , "),
    "case": swapped(CLEAN, HEADER, HEADER.upper().replace("_", " "), "tcp", "TCP", "db8", "DB8"),
    "index and empty columns": "".join(f"{n or ''},{line},,\n" for n, line in enumerate(CLEAN.splitlines())),
    "header twice": f"{HEADER}\n{ROWS[0]}\n{HEADER}\n{ROWS[1]}\n",
    "german": swapped(
        CLEAN, ",", ";", "0.5", "0,5", "1234.25", "1.234,25", "1234567", "1.234.567", ";1000", ";1.000",
        "53000", "53.000", "2024-03-01", "01.03.2024", "2024-03-14", "14.03.2024",
    ),
    "american": swapped(
        CLEAN, "1234567", '"1,234,567"', "1234.25", '"1,234.25"', "2024-03-01 10:00:01", "3/1/24 10:00:01 AM",
        "2024-03-14 14:30:02", "3/14/24 2:30:02 PM",
    ),
    "only counts grouped": swapped(CLEAN, ",", ";", "53000", "53.000", "50001", "50.001"),
    "serial days": swapped(
        CLEAN, "2024-03-01 10:00:01", "45352.4166782407", "2024-03-14 14:30:02", "45365.6041898148"
    ),
    "floats": swapped(CLEAN, "443", "443.0", "1234567", "1.234567E+06"),
    "gzip": gzip.compress(CLEAN[:90].encode()) + gzip.compress(CLEAN[90:].encode()),
    "bzip2": bz2.compress(CLEAN.encode()),
    "xz": lzma.compress(CLEAN.encode()),
    "zstd": pa.compress(CLEAN.encode(), "zstd", asbytes=True),
}  # fmt: skip


@pytest.mark.parametrize("way", SAVED_AGAIN)
def test_a_table_saved_again_means_the_same(tmp_path, way):
    assert meaning(read_text(tmp_path, SAVED_AGAIN[way])) == MEANT


@pytest.mark.parametrize(
    "dress",
    [
        lambda records: "\ufeff" + "\r\n\r\n".join(map(json.dumps, records)),
        json.dumps,
        lambda records: json.dumps(records, indent=4),
        lambda records: "".join(json.dumps(record, indent=2) + "\n" for record in records),
        lambda records: "".join(json.dumps(record | {"score": float("nan")}) for record in records),
    ],
)
def test_json_saved_again_means_the_same(tmp_path, dress):
    records = [dict(zip(HEADER.split(","), row.split(","), strict=True)) for row in ROWS]
    assert meaning(read_text(tmp_path, dress(records))) == MEANT


@pytest.mark.parametrize(
    ("text", "columns"),
    [
        ("When;From;To\n1700000000;10.0.0.1;10.0.0.2\n", {"start": "when", "host": "From", "peer": "To"}),
        ("010.000.000.001,10.0.0.2,1700000000,x\n", {"start": 3, "host": 1, "peer": 2}),
        ("Flows of one day\na,b,c\n10.0.0.1,10.0.0.2,1700000000\n", {"start": 3, "host": 1, "peer": 2}),
        ("1700000000   10.0.0.1  10.0.0.2\n", {"start": 1, "host": 2, "peer": 3}),
        (
            '{"t":1700000000,"c":{"ip":"10.0.0.1"},"s":{"ip":"10.0.0.2"}}',
            {"start": "t", "host": "c.ip", "peer": "s.ip"},
        ),
        ("End Time,Duration,Source IP,Destination IP\n1700000060,60,10.0.0.1,10.0.0.2\n", {}),
    ],
)
def test_a_mapped_table_needs_no_header_ports_or_bytes(tmp_path, text, columns):
    decoded = read_text(tmp_path, text, columns=columns)
    assert decoded.flows["start", "host", "peer", "port"].rows() == [
        (17 * 10**14, "10.0.0.1", "10.0.0.2", None)
    ]
    assert decoded.rejected.is_empty()


def test_a_header_can_be_supplied(tmp_path):
    header = ["start", "pkt-srcaddr", "dstaddr", "srcport", "dstport"]
    decoded = read_text(
        tmp_path,
        "1700000000 10.0.0.1 10.0.0.2 50000 80\n1700000000 10.0.0.2 10.0.0.1 80 50000\n",
        header=header,
    )
    assert joined(decoded).flows["host", "port"].rows() == [("10.0.0.1", 80)]


def test_a_mistyped_column_is_not_passed_in_silence(tmp_path):
    with pytest.raises(NoFlows, match=r"input\.columns names 'prot'"):
        read_text(tmp_path, CLEAN, columns={"port": "prot"})
    assert (
        "'sensor', which no record has"
        in read_text(tmp_path, zeek_json(FLOWS), columns={"site": "sensor"}).notes[0]
    )


def dated(*dates):
    return "ts,host,peer\n" + "".join(f"{date} 10:00,10.0.0.1,10.0.0.2\n" for date in dates)


def test_an_ambiguous_date_fails_the_run(tmp_path):
    with pytest.raises(UserError, match=r"'01/02/2024 10:00'.*input\.date_order"):
        read_text(tmp_path, dated("01/01/2024", "01/02/2024"))
    assert read_text(tmp_path, dated("01/02/2024"), date_order="mdy").flows["start"][0] == utc(
        "2024-01-02 10:00"
    )


def test_a_late_or_neighbouring_date_settles_the_order(tmp_path):
    flows = read_text(tmp_path, dated(*["01/02/2024"] * 9000, "13/02/2024"), "a.csv").flows
    assert flows.height == 9001 and flows["start"][0] == utc("2024-02-01 10:00")
    (tmp_path / "b.csv").write_text(dated("12/01/2024"))
    assert read_paths(tmp_path).flows["start"][0] == utc("2024-01-12 10:00")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (HEADER.encode(), "has no records"),
        (b"Dear reader\n", "no column known to be the start time"),
        (b"srcaddr dstaddr action\n10.0.0.1 10.0.0.2 ACCEPT\n", "start time.*taken for aws-vpc"),
        (b'{"ip_src": "10.0.0.1", "ip_dst": "10.0.0.2"}', r"no start time \(pmacct: timestamp_start"),
        (b'{"level": "info"}', "not in a known format"),
        (DNS_LOG, r"records that give names \(1\) need the flows"),
        (b"\xd4\xc3\xb2\xa1" + bytes(40), "packet capture"),
        (bytes(100), "binary"),
        (b"\x1f\x8b garbage", "damaged"),
        (b"PAR1 garbage", "Parquet"),
    ],
)
def test_a_run_that_reads_nothing_names_the_cause(tmp_path, content, cause):
    with pytest.raises(NoFlows, match=cause):
        read_text(tmp_path, content)


def test_a_missing_file_fails_before_any_is_read(tmp_path):
    with pytest.raises(UserError, match="no such file"):
        find_inputs([tmp_path, tmp_path / "gone"], ReadOptions())


@pytest.mark.parametrize("sensor", ["zeek-tsv", "zeek-json", "nfdump-json", "argus"])
@pytest.mark.parametrize("packed", [False, True])
def test_a_file_cut_short_gives_its_good_flows_and_says_so(tmp_path, sensor, packed):
    text = SENSORS[sensor].write(many(400))
    whole = read_text(tmp_path, text).flows
    content = gzip.compress(text) if packed else text
    decoded = read_text(
        tmp_path, content[: len(content) // 2 if packed else text.index(b"10.0.0.2", len(text) // 2) + 6]
    )
    assert 100 < decoded.flows.height < whole.height and decoded.flows.equals(
        whole.head(decoded.flows.height)
    )
    assert any("cut short" in note for note in decoded.notes)


@pytest.mark.parametrize("sensor", ["zeek-tsv", "zeek-json", "argus"])
def test_no_bad_line_costs_or_shifts_another(tmp_path, sensor):
    lines = SENSORS[sensor].write(many(20)).splitlines()
    whole = read_text(tmp_path, b"\n".join(lines)).flows
    bad = [
        lines[-2][:40],
        b'"' + lines[-2][:40],
        b"\xff\0",
        b"{" * 99,
        lines[-2][:9] + b"x" * 3 * MAX_MESSAGE_BYTES,
        b"#N/A",
    ]
    lines[8:14] = bad
    decoded = read_text(tmp_path, b"\n".join(lines))
    assert decoded.rejected["index"].to_list() == list(range(9, 15))
    assert decoded.flows.equals(whole.filter(~pl.col("id").is_in(decoded.rejected["id"].to_list())))


@pytest.mark.parametrize("sensor", ["zeek-tsv", "ecs", "nfdump-json", "nfdump-csv"])
@pytest.mark.parametrize(("size", "encoding"), [(97, "utf-8"), (1201, "utf-8"), (1201, "utf-16")])
def test_where_blocks_are_cut_changes_nothing(tmp_path, monkeypatch, sensor, size, encoding):
    text = SENSORS[sensor].write(many(30)).decode().encode(encoding)
    whole = read_text(tmp_path, text)
    monkeypatch.setattr(streams, "HEAD_BYTES", 900 if encoding == "utf-8" else 1800)
    monkeypatch.setattr(streams, "BLOCK_BYTES", size)
    cut = read_text(tmp_path, text)
    assert cut.flows.equals(whole.flows) and (cut.skipped, cut.bytes_read) == (whole.skipped, len(text))


@pytest.mark.parametrize("write", [zeek_tsv, zeek_json])
def test_a_zeek_folder_is_read_as_it_lies(tmp_path, write):
    logs, spool = tmp_path / "logs", tmp_path / "spool"
    files = {
        logs / "9-march" / "conn.23.log.gz": gzip.compress(write(many(3, hours=0))),
        logs / "10-march" / "conn.9.log.gz": gzip.compress(write(many(3, hours=1))),
        logs / "10-march" / "conn.10.log.gz": gzip.compress(write(many(3, hours=2))),
        spool / "conn.log": write(many(3, hours=3)),
        spool / "dns.log": DNS_LOG,
        spool / "traceroute.log": TRACEROUTE_LOG,
        spool / "notice.log": b'{"ts":1773500000.0,"src":"10.0.0.1","dst":"10.0.0.2","note":"Scan"}\n',
        spool / "stats.log": b'{"ts":1773500000.0,"peer":"zeek","mem":100}\n',
        spool / "stderr.log": b"listening on eth0 since the start\n",
        spool / "stdout.log": b"",
    }
    for path, content in files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    (logs / "current").symlink_to(spool)
    (spool / "loop").symlink_to(logs)
    decoded = read_paths(logs, spool / "conn.log")
    flows = decoded.flows.filter(decoded.flows["about"].is_null())
    assert flows.height == decoded.flows.height - 1 == 12
    assert flows["start"].is_sorted() and decoded.rejected.is_empty()
    assert decoded.bytes_read == sum(map(len, files.values()))
    assert len(decoded.notes) == 1 and "hold no flows: 5" in decoded.notes[0]


def test_joined_zeek_logs_each_keep_their_own_columns(tmp_path):
    turned = (
        b"#path\tconn\n#fields\tid.resp_h\tid.orig_h\tts\tconn_state\n10.0.0.8\t10.0.0.9\t1773500009\tS0\n"
    )
    long = zeek_tsv(FLOWS).replace(b"#path\tconn", b"#path\tconn_long")
    decoded = read_text(tmp_path, long + DNS_LOG + zeek_tsv(FLOWS) + TRACEROUTE_LOG + turned)
    assert decoded.flows["host"].to_list() == [*FLOWS["host"], "10.0.0.1", *FLOWS["host"], "10.0.0.9"]
    assert decoded.flows["extent"].to_list() == [INTERIM] * 2 + [None] * 4
    assert decoded.flows["peer_name"].drop_nulls().to_list() == ["a"] and decoded.skipped == {"not_a_flow": 1}


def test_ids_are_stable_and_differ_between_files_of_one_name(tmp_path):
    for folder, flows in (("a", many(2)), ("b", many(2, hours=1)), ("c", many(2, hours=1))):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "conn.log").write_bytes(zeek_tsv(flows))
    ids = read_paths(tmp_path).flows["id"].to_list()
    assert len(set(ids)) == 6 and ids[0].startswith("conn.log@") and ids[0].endswith(":7")
    assert read_paths(tmp_path / "b").flows["id"].to_list() == ids[2::2]
    assert read_paths((tmp_path / "a").rename(tmp_path / "moved")).flows["id"].to_list() == ids[:2]


def test_a_pipes_flows_do_not_wait_for_its_end(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    seen, in_time = threading.Event(), []

    def send():
        with open(tmp_path / "pipe", "wb", buffering=0) as pipe:
            pipe.write(CLEAN.encode())
            in_time.append(seen.wait(120))

    sender = threading.Thread(target=send)
    sender.start()
    for decoded in read_flows(find_inputs([tmp_path / "pipe"], ReadOptions()), ReadOptions()):
        assert meaning(decoded) == MEANT
        seen.set()
    sender.join()
    assert in_time == [True]


def test_a_flow_batch_comes_back_as_it_was():
    decoded = read_whole(FLOWS, first_row=5)
    assert decoded.flows.drop("id", "outcome").equals(FLOWS.drop("id", "outcome")) and decoded.flows[
        "id"
    ].to_list() == ["5", "6"]


def test_a_pandas_frames_types_are_not_misread():
    start = datetime(2024, 3, 1, 10, tzinfo=UTC)
    frame = pd.DataFrame(
        {
            "ts": pd.to_datetime([start] * 4).tz_convert("Asia/Tokyo"),
            "id.orig_h": pd.Categorical(["10.0.0.1", "10.0.0.1", None, "#\n"]),
            "id.resp_h": "10.0.0.2",
            "id.resp_p": [443, "-", 80, 80],
            "orig_bytes": [1.0, float("nan"), 3.0, 4.0],
            "duration": timedelta(milliseconds=1500),
            "conn_state": "SF",
            "note": "a\tb\nc",
        }
    ).set_index("ts")
    decoded = read_whole(frame)
    assert decoded.flows["start", "port", "bytes_sent", "duration"].rows() == [
        (utc("2024-03-01 10:00"), 443, 1, 1_500_000),
        (utc("2024-03-01 10:00"), None, None, 1_500_000),
    ]
    assert decoded.rejected["index", "reason"].rows() == [(2, "missing_field"), (3, "bad_address")]


def test_nested_parquet_and_times_without_a_zone_are_not_misread(tmp_path):
    row = {
        "source": {"ip": "10.0.0.1"},
        "destination": {"ip": "::2"},
        "event": {"start": datetime(2024, 3, 1, 10)},
    }
    pl.DataFrame([row | {"tags": ["a"]}]).write_parquet(tmp_path / "flows")
    flows = read_paths(tmp_path / "flows", timezone="Europe/Prague").flows
    assert flows["start", "peer"].rows() == [(utc("2024-03-01 09:00"), "::2")] and flows["id"][0].endswith(
        ":1"
    )


def test_a_frame_without_addresses_is_refused():
    with pytest.raises(UserError, match="the frame has no column known to be the source address"):
        read_whole(pl.DataFrame({"ts": [1700000000], "size": [1]}))
