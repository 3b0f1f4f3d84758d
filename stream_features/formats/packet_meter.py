"""A program that prints the flows of a packet capture as CSV."""

import os
import signal
import struct
import sys
from typing import Any

COLUMNS = (
    "ts,duration,host,peer,proto,src_port,port,bytes_sent,bytes_received,packets_sent,packets_received,"
    "flags_sent,flags_received"
)
_IP_BYTES = 1  # NFStream's name for counting from the IP header on, as Zeek and NetFlow do
_NEVER = 10**8  # seconds: a flow is not cut into parts
# An error is about another flow, and NFStream does not tell the types of ICMP apart.
_NO_ICMP_ERRORS = (
    "not (icmp and (icmp[0] >= 3 and icmp[0] <= 5 or icmp[0] = 11 or icmp[0] = 12))"
    " and not (icmp6 and ip6[40] < 128)"
)
_FLAGS = ("fin", "syn", "rst", "psh", "ack")


def main(path: str) -> None:
    from nfstream import NFStreamer

    # One meter, so that flows always come in the same order.
    flows = NFStreamer(
        path, n_meters=1, n_dissections=0, statistical_analysis=True, accounting_mode=_IP_BYTES,
        active_timeout=_NEVER, bpf_filter=_NO_ICMP_ERRORS,
    )  # fmt: skip
    signal.signal(signal.SIGCHLD, _end_if_the_meter_died)
    print(COLUMNS)
    for flow in flows:
        print(
            flow.bidirectional_first_seen_ms / 1000, flow.bidirectional_duration_ms / 1000,
            flow.src_ip, flow.dst_ip, flow.protocol, flow.src_port, flow.dst_port,
            flow.src2dst_bytes, flow.dst2src_bytes, flow.src2dst_packets, flow.dst2src_packets,
            _flags(flow, "src2dst"), _flags(flow, "dst2src"), sep=",",
        )  # fmt: skip
    if not _is_whole(path):
        sys.exit("it is cut short or damaged")


def _flags(flow: Any, direction: str) -> int:
    return sum(1 << bit for bit, name in enumerate(_FLAGS) if getattr(flow, f"{direction}_{name}_packets"))


def _end_if_the_meter_died(*_: Any) -> None:
    """NFStream would wait for it for ever."""
    ended = os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    if ended and ended.si_status and ended.si_status != signal.SIGTERM:
        sys.exit("NFStream's meter died")


def _is_whole(path: str) -> bool:
    """Whether the packets' lengths add up to the file's. NFStream passes over faults in silence."""
    with open(path, "rb") as file:
        head, size = file.read(12), os.fstat(file.fileno()).st_size
        if head.startswith(b"\n\r\r\n"):  # pcapng, whose blocks count their own headers
            at, uncounted, length = 0, 0, struct.Struct("<4xI" if head[8] == 0x4D else ">4xI")
        else:
            at, uncounted, length = 24, 16, struct.Struct(">8xI" if head[0] == 0xA1 else "<8xI")
        while at + length.size <= size:
            file.seek(at)
            at += uncounted + length.unpack(file.read(length.size))[0] or size
    return at == size


if __name__ == "__main__":
    main(sys.argv[1])
