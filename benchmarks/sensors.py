"""CTU-13 with attacks spliced in, as other sensors would log it: `python -m benchmarks.sensors [PART...]`."""

import os
import socket
import struct
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import closing
from heapq import merge
from itertools import chain, product
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.quality import CAMPUS
from detector.cli.process import keep_freed_memory
from detector.engine import Engine, waiting
from detector.study.evaluation.splice import Splicer
from detector.study.simulator import LOUD_KINDS, in_end_order, overlay
from stream_features.flows import SECOND
from stream_features.formats import ReadOptions, find_inputs, flow_batch, read_flows
from stream_features.formats.protocols import ACK, FIN, PSH, RST, SYN, TCP, UDP
from stream_features.pairing import Pairing
from stream_features.sensors import Sensors
from tests.stream_features.formats.test_producers import backlog, free_port, running, wait_for
from tests.support.needs import program, sample
from tests.support.records import ORIGIN, c, in_intervals, one_way, seen_twice, share_found

_EACH_DIRECTION = ("ip[12:4] < ip[16:4]", "not ip[12:4] < ip[16:4]")
_HEADERS = 40
_IPV4_TEMPLATE = 1024
_PACKET = np.dtype(
    [
        *((name, "<u4") for name in ("second", "microsecond", "kept", "length")),
        *(("macs", "V12"), ("ether_type", ">u2"), ("version", ">u2"), ("ip_length", ">u2"), ("id", "V5")),
        *(("proto", "u1"), ("sum", "V2"), ("source", ">u4"), ("target", ">u4"), ("src_port", ">u2")),
        *(("port", ">u2"), ("numbers", "V8"), ("offset", "u1"), ("flags", "u1"), ("rest", "V6")),
    ]
)


def read(path: Path) -> Iterator[pl.DataFrame]:
    return (batch.flows for batch in read_flows(find_inputs([path], ReadOptions()), ReadOptions()))


def spliced() -> tuple[pl.DataFrame, set[str]]:
    """The capture with two of each loud attack, and their hosts."""
    batches = list(read(sample("data/ctu13-scenario6.binetflow.gz")))
    planner = Splicer(batches, CAMPUS).planner
    hostile = [planner.flows(attack, 1) for attack in next(planner.runs(1, LOUD_KINDS, 2))]
    return pl.concat(overlay(batches, hostile)), {flows["host"][0] for flows in hostile}


def detect(name: str, batches: Iterable[pl.DataFrame], flows: pl.DataFrame, victims: set[str]) -> None:
    """Prints how many of the flows the engine gives back, and the home hosts that it raises."""
    engine = Engine(CAMPUS)
    events, raised, records = [], set(), 0
    for batch in chain(batches, [None]):
        result = engine.flush() if batch is None else engine.process(batch)
        records += result.events.height + sum(result.skipped.values()) + result.rejected.height
        events.append(result.events)
        raised |= {change.incident.host for change in result.changes if change.incident.home}
    found = pl.concat(events)
    same = share_found(flows.with_columns(proto=0), found.with_columns(proto=0))  # events name protocols
    either = share_found(_unturned(flows), _unturned(found))
    print(
        f"{name}: {records:,} records, {found.height:,} flows,"
        f" {same:.2%} the same, {either:.2%} either way round;"
        f" {len(raised & victims)} of {len(victims)} attacks, and {sorted(raised - victims)}",
        flush=True,
    )


def _unturned(flows: pl.DataFrame) -> pl.DataFrame:
    """With the lesser address as the host."""
    pairs = ("host", "peer"), ("src_port", "port"), ("bytes_sent", "bytes_received")
    ends = (ends for pair in pairs for ends in (pair, pair[::-1]))
    ordered = (pl.when(c("host") <= c("peer")).then(own).otherwise(other).alias(own) for own, other in ends)
    return flows.select(*ordered, proto=0)


def in_batches(flows: pl.DataFrame) -> Iterator[pl.DataFrame]:
    return flows.iter_slices(1 << 16)


def pairing(flows: pl.DataFrame, victims: set[str]) -> None:
    detect("two-way", in_batches(flows), flows, victims)
    detect("two-way, as they end", in_end_order([flows]), flows, victims)
    detect("one-way, in parts, twice", in_batches(seen_twice(one_way(flows, 300))), flows, victims)


def intervals(flows: pl.DataFrame, victims: set[str]) -> None:
    """As VPC logs without TCP flags. Without counts of packets, the stamps are taken at their word."""
    for seconds, packets in ((60, True), (600, True), (600, False)):
        records = in_intervals(flows, seconds, packets)
        detect(f"intervals of {seconds} s, spread: {packets}", in_batches(records), flows, victims)


def exporters(flows: pl.DataFrame, victims: set[str]) -> None:
    """TCP and UDP over IPv4, without the flows whose ports come again, which an exporter takes for one."""
    ends = [pl.format("{}:{}", *pair) for pair in (("host", "src_port"), ("peer", "port"))]
    once = pl.format(
        "{} {} {}", "proto", pl.min_horizontal(ends), pl.max_horizontal(ends)
    ).is_first_distinct()
    usable = c("proto").is_in([TCP, UDP]) & ~c("host").str.contains(":") & (c("bytes_sent") > 0)
    flows = flows.filter(usable & once & (c("port") > 0) & (c("src_port") > 0)).with_columns(
        c("bytes_sent").clip(2 * _HEADERS, 2**31),
        bytes_received=c("bytes_received").clip(2 * _HEADERS, 2**31) * (c("bytes_received") > 0),
    )
    detect("two-way, as they end", in_end_order([flows]), flows, victims)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        _write_packets(flows, folder / "made.pcap")
        halves = [_export(folder, half) for half in _EACH_DIRECTION]
        exports = {"a softflowd each way": list(merge(*halves, key=_first_end)), "softflowd": _export(folder)}
        for (exporter, datagrams), collector in product(exports.items(), (nfdump, goflow2)):
            with tempfile.TemporaryDirectory() as name:
                collector(datagrams, printed := Path(name) / "printed.json")
                detect(f"{exporter} and {collector.__name__}", read(printed), flows, victims)


def nfdump(datagrams: list[bytes], printed: Path) -> None:
    port, folder = free_port(), printed.parent
    with running([program("nfcapd"), "-b", "127.0.0.1", "-p", str(port), "-w", folder], folder):
        _deliver(datagrams, port)
    with printed.open("wb") as file:
        for part in sorted(folder.glob("nfcapd.2*")):
            command = [program("nfdump"), "-r", part, "-o", "json"]
            subprocess.run(command, stdout=file, env=os.environ | {"TZ": "UTC"}, check=True)


def goflow2(datagrams: list[bytes], printed: Path) -> None:
    port = free_port()
    listen = f"netflow://127.0.0.1:{port}?workers=1&blocking=true"
    command = [program("goflow2"), "-listen", listen, "-addr", "", "-transport.file", printed]
    with running(command, printed.parent):
        _deliver(datagrams, port)


def _write_packets(flows: pl.DataFrame, path: Path) -> None:
    """A first and a last packet each way. Only headers are kept, so the last can stand for all the bytes."""
    refused = c("bytes_received").is_between(1, 2 * _HEADERS) & (c("bytes_sent") <= 180)
    talks, lasted = (c("bytes_received") > 0) & ~refused, c("duration").fill_null(0)
    asks = dict(source="host_lo", target="peer_lo", src_port="src_port", port="port", proto="proto")
    answers = asks | dict(source="peer_lo", target="host_lo", src_port="port", port="src_port")
    answered, end = flows.filter(c("bytes_received") > 0), c("start") + lasted
    opening = pl.when(talks).then(ACK + SYN).otherwise(ACK + RST)
    last = pl.when(talks).then(ACK + PSH + FIN)
    sent, received = c("bytes_sent") - _HEADERS, c("bytes_received") - _HEADERS
    kinds = [
        flows.select(**asks, time="start", size=_HEADERS, flags=SYN),
        answered.select(**answers, time=c("start") + 2000, size=_HEADERS, flags=opening),
        flows.select(**asks, time=end + 3000, size=sent, flags=last.otherwise(SYN)),
        answered.select(**answers, time=end + 4000, size=received, flags=last.otherwise(ACK + RST)),
    ]
    packets = pl.concat(kinds, how="vertical_relaxed").sort("time")
    frames = np.zeros(packets.height, _PACKET)
    for name in (*asks, "flags"):
        frames[name] = packets[name].to_numpy()
    frames["second"], frames["microsecond"] = np.divmod(packets["time"].to_numpy(), SECOND)
    frames["kept"], frames["length"] = 14 + _HEADERS, 14 + packets["size"].to_numpy()
    frames["ip_length"] = packets["size"].clip(upper_bound=65535).to_numpy()
    frames["ether_type"], frames["version"], frames["offset"] = 0x0800, 0x4500, 0x50
    path.write_bytes(np.array([0xA1B2C3D4, 0x40002, 0, 0, 65535, 1], "<u4").tobytes() + frames.tobytes())


def _export(folder: Path, *only: str) -> list[bytes]:
    """By TCP, which loses nothing. From a file softflowd expires flows only at the end, as they time out."""
    timeouts = [word for kind in ("tcp", "tcp.rst", "tcp.fin", "udp") for word in ("-t", f"{kind}=15")]
    with socket.create_server(("127.0.0.1", 0)) as server:
        target = f"127.0.0.1:{server.getsockname()[1]}"
        command = [program("softflowd"), "-d", "-a", "-r", "made.pcap", "-n", target, "-P", "tcp", "-v", "10"]
        command += ["-A", "milli", "-m", "1000000", "-p", "pid", "-c", "none", *timeouts, *only]
        server.settimeout(60)
        with (
            subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL),
            server.accept()[0] as connection,
        ):
            stream = connection.makefile("rb")
            return [
                head + stream.read(int.from_bytes(head[2:]) - 4) for head in iter(lambda: stream.read(4), b"")
            ]


def _first_end(datagram: bytes) -> int:
    """When the first flow in softflowd's IPFIX message ended, or 0 if it holds none."""
    at = 16
    while at < len(datagram):
        template, size = struct.unpack_from(">HH", datagram, at)
        if template == _IPV4_TEMPLATE:
            return int.from_bytes(datagram[at + 20 : at + 28])  # after two addresses and the start
        at += size
    return 0


def _deliver(datagrams: list[bytes], port: int) -> None:
    wait_for(lambda: backlog(port) is not None)
    with closing(socket.socket(socket.AF_INET, socket.SOCK_DGRAM)) as sender:
        for first in range(0, len(datagrams), 60):
            for datagram in datagrams[first : first + 60]:
                sender.sendto(datagram, ("127.0.0.1", port))
            wait_for(lambda: backlog(port) == 0)


def flood(count: int = 5_000_000) -> None:
    """The memory that pairing takes for SYNs from forged addresses, 50,000 a second."""

    def pair(pairing: Pairing, count: int) -> None:
        sensors, number = Sensors(), c("number")
        for first in range(0, count, 1 << 14):
            records = pl.select(number=pl.int_range(first, first + (1 << 14))).select(
                id=pl.format("flows.json@0123abcd:{}", number),
                start=ORIGIN + 20 * number,
                host=pl.format("11.{}.{}.{}", number // 65536 % 256, number // 256 % 256, number % 256),
                peer=pl.lit("10.0.0.1"),
                src_port=1024 + number % 60_000,
                **dict(proto=TCP, port=80, bytes_sent=_HEADERS, tcp_flags=SYN, one_way=True),
            )
            batch = flow_batch(records)
            pairing.pair(batch, sensors.stamp(batch))

    keep_freed_memory()
    pair(small := Pairing(1 << 20), 1 << 17)  # loads the kernels and libraries
    waiting.snapshot(small)
    Path("/proc/self/clear_refs").write_text("5")  # starts the peak anew
    before, pairing = _peak(), Pairing(waiting.budget(CAMPUS))
    pair(pairing, count)
    running_peak = _peak() - before
    waiting.snapshot(pairing)
    print(
        f"{count:,} unpaired records: {running_peak} MiB at the peak, {_peak() - before} with a snapshot,"
        f" of {pairing.budget >> 20}; {pairing.waiting:,} flows wait"
    )


def _peak() -> int:
    """In MiB."""
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) >> 10


def main() -> None:
    parts = {part.__name__: part for part in (pairing, intervals, exporters)}
    chosen = sys.argv[1:] or ["flood", *parts]
    if "flood" in chosen:  # first, while there is no freed memory for it to use
        flood()
    if others := [parts[name] for name in chosen if name != "flood"]:
        flows, victims = spliced()
        for part in others:
            part(flows, victims)


if __name__ == "__main__":
    main()
