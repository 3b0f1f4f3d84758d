"""The table that `packet_meter` makes of a packet capture."""

from stream_features.formats.candidates import Candidates
from stream_features.formats.declaration import Format
from stream_features.formats.protocols import SYN

_FIELDS = "duration host peer proto src_port port bytes_sent bytes_received packets_sent packets_received"


def _pcap(candidates: Candidates) -> None:
    candidates.reply_flags = candidates.cells.numbers("reply_flags")
    candidates.joined_midway(candidates.tcp_flags & SYN == 0)


PCAP = Format(
    "pcap",
    {field: field for field in _FIELDS.split()}
    | dict(start="ts", tcp_flags="flags_sent", reply_flags="flags_received"),
    signs=("flags_received",),
    rules=_pcap,
    spreadsheet_days=False,
)
