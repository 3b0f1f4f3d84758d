import json

import jsonschema
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from detector.config import load_settings
from stream_features.flows import ANSWERED, INTERIM, LAST_PART, PART, REFUSED, UNANSWERED
from stream_features.formats import RECORD_SCHEMA, MessageDecoder, flow_batch, write_records
from stream_features.formats.limits import EARLIEST, LATEST, MAX_MESSAGE_BYTES, MAX_RECORD_BYTES
from tests.stream_features.formats.invariants import FLOWS, OPTIONS, check_file, check_messages, seeds
from tests.support.reading import decode
from tests.support.sensors import SENSORS

GOOD = {"ts": 1_700_000_000, "host": "10.0.0.1", "peer": "10.0.0.2", "proto": "tcp", "port": 443}
BAD = [
    (None, "empty"),
    (b"", "empty"),
    (b" \n", "empty"),
    (b"null", "malformed"),
    (b"[]", "malformed"),
    (bytes(range(256)), "malformed"),
    (json.dumps(GOOD)[:-1], "malformed"),
    (json.dumps(GOOD)[:30], "malformed"),
    ('{"a":' * 5000, "too_deep"),
    (json.dumps(GOOD)[:-1] + ',"a":' + "[" * 40 + "]" * 40 + "}", "too_deep"),
    ("[" * 5000 + json.dumps(GOOD) + "]" * 5000, "malformed"),
    (GOOD | {"pad": "x" * MAX_RECORD_BYTES}, "too_large"),
    (b"x" * (MAX_MESSAGE_BYTES + 1), "too_large"),
    ("{}" * 20_000, "malformed"),
    ("a\n" * 20_000, "malformed"),
    (GOOD | {"uid": "x" * 300}, "too_large"),
    ({"hello": "world"}, "unknown_format"),
    (GOOD | {"host": None}, "missing_field"),
    (GOOD | {"ts": None}, "missing_field"),
    (GOOD | {"host": "10.0.0.256"}, "bad_address"),
    (GOOD | {"peer": {"ip": "10.0.0.2"}}, "bad_address"),
    (GOOD | {"ts": float("nan")}, "bad_time"),
    (GOOD | {"ts": -5}, "bad_time"),
    (GOOD | {"ts": "01/02/2024 10:00"}, "ambiguous_time"),
    (GOOD | {"ts": 0}, "time_out_of_range"),
    (GOOD | {"ts": "1969-12-31T23:59:55Z"}, "time_out_of_range"),
    (GOOD | {"ts": "2099-01-01T00:00:00Z"}, "time_out_of_range"),
    (GOOD | {"ts": 4_070_908_800}, "time_out_of_range"),
    (GOOD | {"bytes_sent": float("nan")}, "bad_number"),
    (GOOD | {"bytes_sent": -1}, "bad_number"),
    (GOOD | {"bytes_sent": 2**63}, "bad_number"),
    (GOOD | {"bytes_received": 1e300}, "bad_number"),
    (GOOD | {"duration": float("inf")}, "bad_number"),
    (GOOD | {"duration": -1.5}, "bad_number"),
    (GOOD | {"port": 65536}, "bad_number"),
    (GOOD | {"port": True}, "bad_number"),
    (GOOD | {"proto": 256}, "bad_number"),
]


def test_no_bad_message_costs_or_shifts_another():
    messages = [each for port, (bad, _) in enumerate(BAD) for each in (GOOD | {"port": port}, bad)]
    decoded = decode(*messages)
    assert decoded.flows.select("id", "port").rows() == [(f"m{2 * port}", port) for port in range(len(BAD))]
    assert decoded.rejected.select("id", "index", "reason").rows() == [
        (f"m{2 * number + 1}", 2 * number + 1, reason) for number, (_, reason) in enumerate(BAD)
    ]


def test_no_messages_are_no_error():
    assert decode().flows.is_empty()


def test_formats_mixed_in_one_batch_keep_their_order():
    lines = [
        line
        for name in (
            "zeek-kafka",
            "aws-vpc",
            "suricata",
            "argus",
            "ecs",
            "rhowatch",
            "zeek-tsv",
            "goflow2-v1",
        )
        for line in SENSORS[name].write(FLOWS.head(1)).splitlines()
        if b"10.0.0.1" in line
    ]
    decoded = decode(*lines)
    asked = decoded.flows.filter(host="10.0.0.1")
    assert asked.select("port", "bytes_sent").rows() == [(443, 1200)] * 8
    assert decoded.index.tolist() == sorted(decoded.index) and decoded.flows.height == 10


@pytest.mark.parametrize("pack", ["\n".join, lambda records: f"\ufeff [{','.join(records)}]"])
def test_records_that_share_a_message_are_not_lost(pack):
    records = [json.dumps(GOOD | {"port": port}) for port in (1, -2, 3, -4)]
    decoded = decode(GOOD, pack(records), GOOD)
    assert decoded.flows.select("id", "port").rows() == [("m0", 443), ("m1", 1), ("m1#3", 3), ("m2", 443)]
    assert decoded.index.tolist() == [0, 1, 1, 2]
    assert decoded.rejected.select("id", "detail").rows() == [("m1", "port is '-2'")]


def test_a_batch_too_large_for_one_buffer_keeps_its_places():
    decoded = decode(*[GOOD | {"pad": "x" * 200_000}] * 199, b"")
    assert decoded.index.tolist() == list(range(199)) and decoded.rejected["id"].to_list() == ["m199"]


def test_each_topic_has_its_own_format(tmp_path):
    (tmp_path / "settings.toml").write_text(
        '[input]\nsite = "prague"\n[input.topics.firewall]\ncolumns = { start = 1, host = 2, peer = 3 }\n'
    )
    settings, ids = load_settings(tmp_path / "settings.toml").input, pl.Series(["a"])
    row = [b"1700000000;10.0.0.1;10.0.0.2;allow"]
    flows = MessageDecoder(settings.options("firewall")).decode(row, ids).flows
    assert flows.select("host", "site").rows() == [("10.0.0.1", "prague")]
    assert MessageDecoder(settings.options("flows")).decode(row, ids).flows.is_empty()


def optional(values):
    return st.none() | values


TEXTS = optional(st.text(max_size=12).map("x{}".format))
ANY_FLOW = st.fixed_dictionaries(
    dict(
        start=st.integers(EARLIEST, LATEST),
        host=st.ip_addresses().map(str),
        peer=st.ip_addresses().map(str),
        proto=optional(st.sampled_from([6, 17, 132])),
        duration=optional(st.integers(0, 10**13)),
        outcome=st.sampled_from([ANSWERED, REFUSED, UNANSWERED]),
        arrived=optional(st.integers(EARLIEST, LATEST)),
        sampling=optional(st.integers(2, 10**6)),
        vantage=optional(st.integers(0, 2**32 - 1)),
        file_code=optional(st.integers(0, 2**32 - 1)),
        extent=optional(st.sampled_from([INTERIM, PART, LAST_PART])),
    )
    | dict.fromkeys(["port", "src_port"], optional(st.integers(0, 65535)))
    | dict.fromkeys(["bytes_sent", "bytes_received"], optional(st.integers(0, 10**15)))
    | dict.fromkeys(
        ["packets_sent", "packets_received", "payload_sent", "payload_received"],
        optional(st.integers(0, 10**15)),
    )
    | dict.fromkeys(["application", "sensor"], optional(st.text("az.-1", max_size=9).map("x{}".format)))
    | dict.fromkeys(["host_is_home", "peer_is_home"], optional(st.booleans()))
    | dict.fromkeys(["site", "uid", "flow_id", "community_id", "label"], TEXTS)
)


@given(st.lists(ANY_FLOW, min_size=1, max_size=4))
def test_our_own_record_loses_nothing(rows):
    flows = flow_batch(pl.DataFrame(rows))
    records = write_records(flows)
    assert decode(*records).flows.drop("id").equals(flows.drop("id"))
    jsonschema.Draft202012Validator(RECORD_SCHEMA).validate(json.loads(records[0]))


def test_no_protocol_changes_on_its_way_through_our_record():
    flows = flow_batch(
        pl.DataFrame({"proto": range(256)}).join(FLOWS["start", "host", "peer"][0], how="cross")
    )
    assert decode(*write_records(flows)).flows["proto"].to_list() == list(range(256))


@st.composite
def damaged(draw):
    data = bytearray(draw(st.sampled_from(seeds()))[1])
    for _ in range(draw(st.integers(1, 4))):
        at = draw(st.integers(0, len(data)))
        scrap = st.binary(max_size=3) | st.sampled_from(
            [b"\n", b'"', b"{", b"}", b",", b"\\", b"-", b"9" * 30]
        )
        data[at : at + draw(st.integers(0, 9))] = draw(scrap)
    return bytes(data)


@given(damaged(), st.integers(0, len(OPTIONS) - 1))
def test_damaged_input_neither_crashes_nor_depends_on_its_neighbours(tmp_path, data, choice):
    check_messages(data, choice)
    check_file(data, choice, tmp_path)
