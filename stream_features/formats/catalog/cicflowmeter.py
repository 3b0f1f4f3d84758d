"""CICFlowMeter's CSV, under its old and new column names."""

from stream_features.formats.candidates import FIRST_SEEN, Candidates
from stream_features.formats.declaration import Format
from stream_features.formats.numbers import ABSENT
from stream_features.formats.protocols import TCP
from stream_features.networks import IPV4_MAPPED


def _cicflowmeter(candidates: Candidates) -> None:
    # It reads the first bytes of an ARP packet as these addresses, and calls all but TCP and UDP 0.
    arp = (candidates.host[:, 1] == IPV4_MAPPED | 0x08060001) & (
        candidates.peer[:, 1] == IPV4_MAPPED | 0x08000604
    )
    candidates.skip(arp & (candidates.proto == 0), "not_ip")
    for column in (candidates.port, candidates.src_port, candidates.proto):
        column[candidates.proto == 0] = ABSENT
    candidates.direction[(candidates.proto == TCP) & (candidates.cells.numbers("syn_count") == 0)] = (
        FIRST_SEEN
    )
    candidates.payload_sent = candidates.bytes_sent.copy()
    candidates.payload_received = candidates.bytes_received.copy()


CICFLOWMETER = Format(
    "cicflowmeter",
    dict(
        start="Timestamp",
        duration="Flow Duration",
        host="Src IP|Source IP",
        peer="Dst IP|Destination IP",
        proto="Protocol",
        port="Dst Port|Destination Port",
        src_port="Src Port|Source Port",
        bytes_sent="Total Length of Fwd Packet|Total Length of Fwd Packets|TotLen Fwd Pkts",
        bytes_received="Total Length of Bwd Packet|Total Length of Bwd Packets|TotLen Bwd Pkts",
        packets_sent="Total Fwd Packet|Total Fwd Packets|Tot Fwd Pkts",
        packets_received="Total Bwd packets|Total Backward Packets|Tot Bwd Pkts",
        label="Label|Activity",
        syn_count="SYN Flag Count|SYN Flag Cnt",
    ),
    marks=("Flow Duration",),
    signs=("Flow Duration",),
    rules=_cicflowmeter,
    duration_unit="us",
    date_order="dmy",
)
