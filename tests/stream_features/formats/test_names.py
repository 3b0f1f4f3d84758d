"""Records that give names, in each maker's spelling. The layouts are those of the makers' documentation."""

import json
import re
from ipaddress import ip_address

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stream_features.flows import (
    A_LEASE,
    A_LOOKUP,
    A_NAME,
    A_QUESTION,
    ANSWERED,
    REFUSED,
    RELAYED,
    SECOND,
    UNANSWERED,
)
from stream_features.formats import ReadOptions, find_inputs, read_flows, write_records
from stream_features.formats.decoded import Decoded, join
from stream_features.formats.name_order import LEAD, among_flows
from stream_features.formats.scan_names import read_answers, read_macs, read_names, read_ttls
from stream_features.formats.spans import PADDING, Spans
from tests.support.names import batch, flow, lookup
from tests.support.reading import decode, read_paths, read_text, read_whole

TS, WHEN = 1_700_000_000, "2023-11-14T22:13:20.000000+0000"
HOST, PEER, MAC = "10.0.0.1", "10.0.0.53", "00:0c:29:03:df:ad"
ADDRESSES = ["192.0.2.1", "2001:db8::1"]
PACKED = ip_address("::ffff:192.0.2.1").packed + ip_address("2001:db8::1").packed
SHOWN = ("about", "host", "peer", "peer_name", "outcome", "answers", "duration", "mac")
quick = settings(max_examples=60, derandomize=True, deadline=None)


def zeek(port, **fields):
    return {"ts": TS, "id.orig_h": HOST, "id.orig_p": 4000, "id.resp_h": PEER, "id.resp_p": port} | fields


def eve(kind, port, **fields):
    ends = {"src_ip": HOST, "src_port": 4000, "dest_ip": PEER, "dest_port": port}
    return {"timestamp": WHEN, "event_type": kind, **ends, kind: fields}


def ecs(dataset, port, **fields):
    ends = {"source": {"ip": HOST, "port": 4000}, "destination": {"ip": PEER, "port": port}}
    return {"@timestamp": WHEN, "event": {"dataset": dataset}} | ends | fields


def as_tsv(*records):
    def cell(value):
        return ",".join(map(str, value)) if isinstance(value, list) else "-" if value is None else str(value)

    rows = (["#fields", *records[0]], *(map(cell, record.values()) for record in records))
    return "".join("\t".join(row) + "\n" for row in rows)


ZEEK_DNS = zeek(
    53, query="WWW.Example.org", qtype_name="A", rcode_name="NOERROR",
    answers=["cdn.example.net", *ADDRESSES], TTLs=[3600.0, 60.0, 60.0],
)  # fmt: skip
RECORDS = [
    {"rrname": "www.example.org", "rrtype": "CNAME", "ttl": 3600, "rdata": "cdn7.example.net"},
    *({"rrname": "cdn7.example.net", "rrtype": "A", "ttl": 60, "rdata": each} for each in ADDRESSES),
]
QUESTION = {"rrname": "www.example.org", "rrtype": "A"}
ECS_DNS = {"question": {"name": "www.example.org."}, "response_code": "NOERROR", "resolved_ip": ADDRESSES}
ECS_DNS["answers"] = [{"data": each["rdata"], "ttl": each["ttl"]} for each in RECORDS]
FROM_RESOLVER = {"src_ip": PEER, "src_port": 53, "dest_ip": HOST, "dest_port": 4000}
ZEEK_LEASE = {"ts": TS, "mac": MAC, "host_name": "WS-1", "assigned_addr": HOST, "lease_time": 3600.0}
ZEEK_LEASE["msg_types"] = ["REQUEST", "ACK"]
ECS_LEASE = {"assigned_ip": HOST, "client_mac": "00-0C-29-03-DF-AD"}
ECS_LEASE["option"] = {"hostname": "WS-1", "message_type": "ack", "ip_address_lease_time_sec": 3600}

SPELLINGS = {
    (A_LOOKUP, HOST, PEER, "www.example.org", ANSWERED, PACKED, 60 * SECOND, None): [
        ZEEK_DNS,
        eve("dns", 53, type="answer", rcode="NOERROR", answers=RECORDS, **QUESTION),
        eve("dns", 53, type="response", rcode="NOERROR", answers=RECORDS, queries=[QUESTION]) | FROM_RESOLVER,
        ecs("zeek.dns", 53, dns=ECS_DNS),
        ecs(None, 53, dns=ECS_DNS),
    ],
    (A_LOOKUP, HOST, PEER, "www.example.org", ANSWERED, PACKED, None, None): [
        eve("dns", 53, type="answer", grouped={"A": ADDRESSES[:1], "AAAA": ADDRESSES[1:]}, **QUESTION),
    ],
    (A_LOOKUP, HOST, PEER, "a.example", REFUSED, None, None, None): [
        zeek(53, query="a.example", rcode=3),
        eve("dns", 53, type="answer", rrname="a.example", rcode="NXDOMAIN"),
    ],
    (A_LOOKUP, HOST, PEER, "a.example", UNANSWERED, None, None, None): [
        zeek(53, query="a.example"),
        ecs("network_traffic.dns", 53, dns={"type": "query", "question": {"name": "a.example"}}),
    ],
    (A_LOOKUP, HOST, PEER, "a.example", ANSWERED, None, None, None): [
        zeek(53, query="a.example", qtype_name="TXT", answers=["TXT 11 a,192.0.2.1"], TTLs=[5]),
    ],
    (A_QUESTION, HOST, PEER, "www.example.org", None, None, None, None): [
        eve("dns", 53, type="query", **QUESTION),
        eve("dns", 53, type="request", queries=[QUESTION]),
    ],
    (A_NAME, HOST, PEER, "a.example", None, None, None, None): [
        zeek(443, server_name="a.example"),
        zeek(80, method="GET", host="A.example:8080", uri="/http://b.example"),
        eve("tls", 443, sni="a.example"),
        eve("quic", 443, sni="a.example"),
        eve("http", 80, hostname="a.example", url="/"),
        ecs("zeek.ssl", 443, tls={"client": {"server_name": "a.example"}}),
        ecs("zeek.http", 80, url={"domain": "a.example", "original": "/"}),
    ],
    (A_NAME, HOST, PEER, "a.example", RELAYED, None, None, None): [
        zeek(3128, method="CONNECT", host="forged.example", uri="a.example:443"),
        zeek(3128, method="GET", host="a.example", uri="http://a.example/"),
        eve("http", 3128, hostname="a.example", http_method="CONNECT", url="a.example:443"),
        ecs("http", 3128, url={"domain": "a.example"}, http={"request": {"method": "connect"}}),
    ],
    (A_LEASE, HOST, HOST, "WS-1", None, None, 3600 * SECOND, 0x000C2903DFAD): [
        ZEEK_LEASE,
        eve("dhcp", 68, assigned_ip=HOST, client_mac=MAC, hostname="WS-1", dhcp_type="ack", lease_time=3600),
        ecs("dhcpv4", 68, dhcpv4=ECS_LEASE),
    ],
}


def test_every_spelling_gives_the_same_row_and_survives_our_own_record(tmp_path):
    for row, records in SPELLINGS.items():
        zeeks = [record for record in records if "ts" in record]
        tagged = [{log: record} for record in zeeks for log in ("dns", "ssl")]
        tables = [read_text(tmp_path, as_tsv(record) + "#close\n" + CONN).flows.head(1) for record in zeeks]
        rows = pl.concat([decode(*records, *tagged).flows, *tables])
        assert rows[SHOWN].rows() == [row] * (len(records) + 3 * len(zeeks))
        assert rows["start"].to_list() == [TS * SECOND] * rows.height
        assert decode(*write_records(rows)).flows.drop("id").equals(rows.drop("id"))


CONN = as_tsv(zeek(443, conn_state="SF"))


def test_a_frame_of_lookups_is_read():
    rows = read_whole(pl.DataFrame([ZEEK_DNS])).flows
    assert rows["peer_name", "answers"].rows() == [("www.example.org", PACKED)]


@pytest.mark.parametrize(
    ("record", "fate"),
    [
        (zeek(137, query="WORKGROUP"), "no_name"),
        (zeek(5353, query="printer.local"), "no_name"),
        (zeek(443, established=True), "no_name"),
        (zeek(443, server_name="192.0.2.1"), "no_name"),
        (zeek(80, host="[2001:db8::1]:80", uri="/"), "no_name"),
        (zeek(22, auth_success=True, host="shipper"), "not_a_flow"),
        (zeek(443, established=True, host="shipper"), "no_name"),
        (zeek(80, uri="/", host={"name": "shipper"}), "not_a_flow"),
        (ZEEK_LEASE | {"msg_types": ["DISCOVER", "OFFER"]}, "no_name"),
        ({"ts": TS, "mac": MAC, "msg_types": ["DISCOVER"], "host_name": "WS-1"}, "no_name"),
        (eve("dhcp", 67, client_mac=MAC, dhcp_type="request", hostname="WS-1"), "no_name"),
        (eve("dhcp", 68, assigned_ip="0.0.0.0", client_mac=MAC, dhcp_type="ack"), "no_name"),
        (eve("tls", 443, sni="a.example") | {"event_type": "alert"}, "not_a_flow"),
        (zeek(53, query="a" * 254), "too_large"),
        (zeek(53, query="a.example", ts="soon"), "bad_time"),
        (zeek(53, query="a.example") | {"id.orig_h": "desk"}, "bad_address"),
        (ZEEK_LEASE | {"assigned_addr": "desk"}, "bad_address"),
    ],
)
def test_a_record_that_gives_no_name_is_accounted_for_and_costs_no_other(record, fate):
    decoded = decode(ZEEK_DNS, record, zeek(443, conn_state="SF"))
    assert decoded.flows["id"].to_list() == ["m0", "m2"]
    assert [*decoded.skipped, *decoded.rejected["reason"]] == [fate]


def test_hostile_text_is_left_with_nothing_to_act_on():
    names = ["<b>$(x)`'\";\n\x1b[0m.example", "=1+1.example", "a\\xff\\x00b.example", "é\u202e.example"]
    rows = decode(*(zeek(53, query=name) for name in names)).flows
    assert rows["peer_name"].to_list() == [
        "?b???x????????0m.example", "?1?1.example", "a??b.example", "??.example",
    ]  # fmt: skip


def spans(cells):
    ends = np.cumsum([len(cell) + 1 for cell in cells], dtype=np.int32) - 1
    return Spans(b"\t".join(cells) + PADDING, ends - np.int32([len(cell) for cell in cells]), ends)


@quick
@given(st.lists(st.text("aZ09.:-_ <é\U0001f600", max_size=12), min_size=1))
def test_names_are_spelled_as_by_patterns(names):
    def twin(name):
        name = re.sub(r"(?<=.):\d*$", "", name).removesuffix(".")
        return re.sub("[^a-z0-9._-]", "?", name.lower()) or None

    found = read_names(spans([name.encode() for name in names]), np.zeros(len(names), np.bool_))[0]
    assert found.to_pylist() == list(map(twin, names))


@quick
@given(
    st.lists(
        st.lists(st.tuples(st.ip_addresses() | st.text("ab.:1", max_size=5), st.integers(0, 10**7))),
        min_size=1,
    ),
    st.sampled_from(["words", "strings", "objects"]),
)
def test_answers_and_ttls_are_those_of_a_parser(lists, dress):
    def packed(word):
        try:
            address = ip_address(word)
        except ValueError:
            return b""
        return address.packed if address.version == 6 else ip_address(f"::ffff:{address}").packed

    def written(pairs, part):
        if dress == "objects":
            return json.dumps([{"n": 1, "rdata": str(word), "ttl": ttl} for word, ttl in pairs]).encode()
        values = [pair[1] + 0.5 if part else str(pair[0]) for pair in pairs]
        return (json.dumps(values) if dress == "strings" else ",".join(map(str, values))).encode()

    answers, ttls = (spans([written(pairs, part) for pairs in lists]) for part in (0, 1))
    assert read_answers(answers).to_pylist() == [
        b"".join(packed(w) for w, _ in pairs) or None for pairs in lists
    ]
    assert read_ttls(ttls).tolist() == [
        min((min(t, 7 * 86400) for _, t in pairs), default=-1) for pairs in lists
    ]


def test_a_flow_has_no_answers_whatever_shares_its_batch():
    stray = {"ts": TS, "host": HOST, "peer": PEER, "answers": ADDRESSES}
    asked = stray | {"about": "lookup", "peer_name": "example.com"}
    flows = decode(stray, asked).flows
    assert flows["answers"].to_list() == [None, PACKED]


def test_mac_addresses_in_any_grouping():
    cells = [
        b"00:0c:29:03:df:ad",
        b"000C.2903.DFAD",
        b'["00-0c-29-03-df-ad"]',
        b"00:0c",
        f"{MAC},{MAC}".encode(),
    ]
    assert read_macs(spans(cells)).tolist() == [0x000C2903DFAD] * 3 + [0, 0]


def test_names_come_before_their_flows_and_move_none_wherever_batches_are_cut():
    rng = np.random.default_rng(1)
    minutes = np.sort(rng.integers(0, 6000, 3000)) / 10
    logged = np.argsort(minutes + rng.exponential(1, len(minutes)))
    flows = batch(*(flow(minutes[n], src_port=n) for n in logged))
    names = batch(*(lookup(minute + 0.1, "a.example") | {"src_port": n} for n, minute in enumerate(minutes)))

    def woven(size):
        *logs, own = (
            (Decoded(part, np.zeros(part.height, np.int64)) for part in rows.iter_slices(size))
            for rows in (names[::2], names[1::2], flows)
        )
        return join(list(among_flows(logs, own))).flows

    rows = woven(3000)
    assert rows.equals(woven(50)) and rows.filter(pl.col("about").is_null()).equals(flows)
    assert rows.unique("src_port", keep="first")["about"].count() == 3000
    reach = pl.when(pl.col("about").is_null()).then("start").cum_max().backward_fill()
    assert rows.select((pl.col("start") - reach).max()).item() <= LEAD


def test_a_log_that_gives_no_name_need_not_be_read_again(tmp_path):
    (tmp_path / "conn.log").write_text(CONN)
    (tmp_path / "ssl.log").write_text(as_tsv(zeek(443, server_name=None, established="T")))
    inputs = find_inputs([tmp_path], ReadOptions())
    assert join(list(read_flows(inputs, ReadOptions()))).skipped == {"no_name": 1}
    assert [each.finished for each in inputs] == [True, True]


def test_a_folder_of_logs_is_one_stream_in_which_every_record_counts(tmp_path):
    (tmp_path / "conn.log").write_text(CONN)
    (tmp_path / "ssl.log").write_text(as_tsv(zeek(443, ts=TS + 2, server_name="a.example")))
    (tmp_path / "dns.log").write_text(as_tsv(ZEEK_DNS, ZEEK_DNS | {"ts": "?"}, ZEEK_DNS | {"ts": TS + 900}))
    (tmp_path / "dhcp.log").write_text(
        as_tsv(ZEEK_LEASE | {"ts": TS - 9}, ZEEK_LEASE | {"assigned_addr": None})
    )
    decoded = read_paths(tmp_path)
    assert decoded.flows["about"].to_list() == [A_LEASE, A_LOOKUP, A_NAME, None, A_LOOKUP]
    assert (decoded.skipped, decoded.rejected.height, decoded.notes) == ({"no_name": 1}, 1, [])
    assert decoded.bytes_read == sum(path.stat().st_size for path in tmp_path.iterdir())
