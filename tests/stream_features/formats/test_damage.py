"""The formats that are taken apart before they are scanned, with bytes changed at random."""

import json

from hypothesis import given, settings
from hypothesis import strategies as st

from tests.stream_features.formats import test_archives as archives
from tests.stream_features.formats import test_clouds as clouds
from tests.stream_features.formats import test_firewalls as firewalls
from tests.stream_features.formats.invariants import OPTIONS, check_file, check_messages
from tests.stream_features.formats.test_binary import START, protobuf

LINES = (
    firewalls.teardown(),
    firewalls.asa(302020, "Built inbound ICMP connection for faddr ::1/9 gaddr ::2/0 laddr ::2/0 type 8"),
    firewalls.palo_alto(),
    firewalls.fortigate(),
    "<14>Mar  2 09:16:30 fw1 app: " + firewalls.RECORD,
    firewalls.nfdump_event("5", 10),
    clouds.subscription(clouds.ROW, clouds.ROW),
    json.dumps(clouds.security_group(f"{START},{clouds.TUPLE},T,O,A,E,2,90,3,800")),
)
SEEDS = [
    *(line.encode() for line in (*LINES, "\n".join(LINES[:5]))),
    protobuf({1: 4, 6: bytes(16), 7: bytes(4), 9: 100, 111: START * 10**9}),
    archives.zipped({"a": LINES[0]}),
    archives.PACKERS["tar.gz"]({"a": LINES[0].encode()}),
]
PIECES = st.binary(max_size=2) | st.sampled_from([b"\n", b'"', b"9" * 20, b"\t", b",", b" ", b"\x08", b"\r"])


@settings(max_examples=100)
@given(
    st.sampled_from(SEEDS),
    st.lists(st.tuples(st.floats(0, 1), st.sampled_from([0, 1, 3, 999]), PIECES), max_size=3),
    st.integers(0, len(OPTIONS) - 1),
)
def test_damage_neither_crashes_nor_depends_on_its_neighbours(tmp_path_factory, data, changes, choice):
    for share, removed, piece in changes:
        at = int(share * len(data))
        data = data[:at] + piece + data[at + removed :]
    check_messages(data, choice)
    check_file(data, choice, tmp_path_factory.getbasetemp())
