"""goflow2's protobuf and packet captures."""

import gzip
import struct
from ipaddress import ip_address

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stream_features.flows import ANSWERED, REFUSED, UNANSWERED
from stream_features.formats import NoFlows, packets
from tests.stream_features.formats import test_producers as producers
from tests.stream_features.formats.test_archives import zipped
from tests.support.reading import decode, read_paths, read_text

capture = producers.capture
START = 1_772_442_900


def varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def protobuf(fields, delimited=True):
    parts = (
        varint(number << 3 | 2) + varint(len(value)) + value
        if isinstance(value, bytes)
        else varint(number << 3) + varint(value)
        for number, value in fields.items()
    )
    message = b"".join(parts)
    return varint(len(message)) * delimited + message


@settings(max_examples=40)
@given(
    st.ip_addresses(), st.integers(0, 65535), st.integers(0, 10**15), st.binary(max_size=200), st.booleans()
)
def test_protobuf_means_what_json_does(address, port, size, unknown, delimited):
    fields = {
        1: 4,
        6: address.packed,
        7: bytes([10, 0, 0, 1]),
        9: size,
        11: bytes(15) + b"\1",
        20: 17,
        21: port,
    }
    v2 = fields | {38: 2, 103: unknown, 110: (START + 9) * 10**9, 111: START * 10**9, 2000: 2**64 - 1}
    v1 = fields | {2: START + 9, 38: START - 1, 63: START * 1000}
    record = dict(
        type="IPFIX", src_addr=str(address), dst_addr="10.0.0.1", bytes=size, packets=0,
        sampler_address="::1", proto=17, src_port=port, dst_port=0, time_received_ns=(START + 9) * 10**9,
        time_flow_start_ns=START * 10**9,
    )  # fmt: skip
    decoded = decode(protobuf(v2, delimited), protobuf(v1, delimited))
    assert decoded.flows.drop("id").equals(decode(record, record).flows.drop("id"))


def test_a_length_that_looks_like_json_and_a_message_cut_anywhere_are_not_misread():
    fields = {1: 4, 6: ip_address("10.0.0.2").packed, 7: ip_address("10.0.0.1").packed, 111: START * 10**9}
    message = protobuf(fields | {103: bytes(ord("{") - len(protobuf(fields, False)) - 3)})
    decoded = decode(message, *(message[:cut] for cut in range(len(message))))
    assert message[:1] == b"{" and decoded.flows["id"].to_list() == ["m0"]
    assert decoded.rejected.height == len(message)


def test_the_real_goflow2s_protobuf_means_what_its_json_does(capture, tmp_path):
    printed = {}
    for style, parted in (("json", b"\n"), ("bin", b"<>\n")):
        port, output = producers.free_port(), tmp_path / style
        listen = f"netflow://127.0.0.1:{port}?workers=1"
        command = [producers.program("goflow2"), "-listen", listen, "-addr", "", "-format", style]
        with producers.running(
            [*command, "-transport.file", output, "-transport.file.sep", parted], tmp_path
        ):
            producers.export(capture[0], port, "10")
            count = producers.records_in("10")
            producers.wait_for(lambda: output.read_bytes().count(parted) == count)  # noqa: B023
        printed[style] = decode(*output.read_bytes().split(parted)[:-1]).flows.drop("arrived")
    assert printed["bin"].height >= len(capture[1]) and printed["bin"].equals(printed["json"])


def as_pcapng(pcap):
    def block(kind, body):
        body += bytes(-len(body) % 4)
        return struct.pack("<II", kind, len(body) + 12) + body + struct.pack("<I", len(body) + 12)

    blocks = [
        block(0x0A0D0D0A, struct.pack("<IHHq", 0x1A2B3C4D, 1, 0, -1)),
        block(1, struct.pack("<HHI", 1, 0, 0)),
    ]
    at = 24
    while at < len(pcap):
        second, microsecond, size, _ = struct.unpack_from("<4I", pcap, at)
        time = divmod(second * 10**6 + microsecond, 2**32)
        blocks.append(block(6, struct.pack("<5I", 0, *time, size, size) + pcap[at + 16 : at + 16 + size]))
        at += 16 + size
    return b"".join(blocks)


def test_a_packet_capture_gives_its_flows_and_their_outcomes(capture):
    pcap, flows = capture
    error = bytes(12) + b"\x08\0" + producers.packet("192.0.2.1", "10.0.0.10", producers.ICMP, 0, 0, 11, 28)
    pcap.write_bytes(pcap.read_bytes() + struct.pack("<4I", flows[-1][0], 0, len(error), len(error)) + error)
    decoded = read_paths(pcap)
    found = decoded.flows.with_columns(decoded.flows["start"] // 10**6)
    assert found["start", "host", "peer", "proto", "src_port", "port", "bytes_sent"].rows() == flows
    assert found["outcome"].to_list()[19:24] == [ANSWERED, REFUSED, REFUSED, REFUSED, UNANSWERED]
    assert not decoded.notes


def test_a_packed_capture_that_is_cut_short_gives_its_flows_and_says_so(capture, tmp_path):
    pcap, flows = capture
    decoded = read_text(tmp_path, zipped({"a.pcapng.gz": gzip.compress(as_pcapng(pcap.read_bytes())[:-50])}))
    assert decoded.flows.height == len(flows) and "cut short" in decoded.notes[0]


def test_a_capture_without_the_extra_names_it(capture, monkeypatch):
    monkeypatch.setattr(packets, "find_spec", lambda _: None)
    with pytest.raises(NoFlows, match=r"rhowatch\[pcap\]"):
        read_paths(capture[0])
