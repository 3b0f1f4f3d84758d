"""Packets that we make, through real exporters and collectors, with the commands that the docs give."""

import os
import re
import shlex
import signal
import socket
import struct
import subprocess
import time
from contextlib import contextmanager
from ipaddress import ip_address
from itertools import product
from pathlib import Path

import pytest

from tests.support.needs import program
from tests.support.reading import joined, read_paths

START = 1_767_261_600  # 2026-01-01 10:00 UTC
STEP = 3
TCP, UDP, ICMP = 6, 17, 1
MANUAL = Path(__file__).parents[3] / "docs"
DOCS = (MANUAL / "formats.md").read_text()
SESSION = [
    (0, 0x02, 0),
    (1, 0x12, 0),
    (0, 0x10, 0),
    (0, 0x18, 500),
    (1, 0x18, 1200),
    (0, 0x11, 0),
    (1, 0x11, 0),
]
REFUSED = [(0, 0x02, 0), (1, 0x14, 0)]
# client, server, protocol, their ports, and each packet as (from the server?, flags or type, payload)
CONVERSATIONS = [
    *((f"10.0.0.{n}", "10.0.1.1", TCP, 40000 + n, 443, SESSION) for n in range(10, 30)),
    *(("10.0.0.66", "10.0.1.2", TCP, 53, port, REFUSED) for port in (22, 8080, 61000)),
    ("10.0.0.66", "10.0.1.3", TCP, 40000, 50000, REFUSED[:1]),
    ("10.0.0.200", "10.0.1.53", UDP, 53001, 53, [(0, 0, 40), (1, 0, 200)]),
    ("10.0.0.10", "192.0.2.1", ICMP, None, None, [(0, 8, 56), (1, 0, 56)]),
    ("2001:db8::10", "2001:db8:1::80", TCP, 51000, 80, SESSION),
]


def packet(source, destination, proto, source_port, port, flags, size):
    if proto == TCP:
        body = struct.pack("!HHIIBBHHH", source_port, port, 1, 1, 0x50, flags, 8192, 0, 0)
    else:
        body = struct.pack(
            "!4H", *((source_port, port, 8 + size, 0) if proto == UDP else (flags << 8, 0, 1, 1))
        )
    body += bytes(size)
    addresses = ip_address(source).packed + ip_address(destination).packed
    if ":" in source:
        return struct.pack("!IHBB", 6 << 28, len(body), proto, 64) + addresses + body
    return struct.pack("!BBHHHBBH", 0x45, 0, 20 + len(body), 1, 0, 64, proto, 0) + addresses + body


@pytest.fixture
def capture(tmp_path):
    return captured(tmp_path, CONVERSATIONS)


def captured(folder, conversations):
    """The capture's path, and its flows as (start, host, peer, proto, src_port, port, bytes_sent)."""
    frames, flows = [struct.pack("<IHHiIII", 0xA1B2C3D4, 2, 4, 0, 0, 65535, 1)], []
    for place, (client, server, proto, source_port, port, packets) in enumerate(conversations):
        second, sent = START + STEP * place, 0
        for number, (answer, flags, size) in enumerate(packets):
            ends = (
                (server, client, proto, port, source_port)
                if answer
                else (client, server, proto, source_port, port)
            )
            ip = packet(*ends, flags, size)
            frame = (
                bytes([2, 0, 0, 0, 0, 1, 2, 0, 0, 0, 0, 2])
                + (b"\x86\xdd" if ":" in client else b"\x08\0")
                + ip
            )
            frames.append(
                struct.pack("<4I", second, 250_000 + 10_000 * number, len(frame), len(frame)) + frame
            )
            sent += 0 if answer else len(ip)
        flows.append((second, client, server, proto, source_port, port, sent))
    (folder / "made.pcap").write_bytes(b"".join(frames))
    return folder / "made.pcap", flows


def understood(path, **options):
    decoded = joined(read_paths(path, **options))
    assert decoded.rejected.is_empty()
    # NetFlow 9 and pmacct drop fractions of a second, so flows are made a few seconds apart.
    flows = decoded.flows.with_columns((decoded.flows["start"] / (STEP * 1e6)).round().cast(int) * STEP).sort(
        "start"
    )
    return flows.select("start", "host", "peer", "proto", "src_port", "port", "bytes_sent").rows()


def recipe(first_word, **replacements):
    """The docs' command that starts with a word."""
    line = re.search(rf"^(?:TZ=UTC )?({first_word} [^|\n]*)", DOCS, re.MULTILINE)[1]
    words = shlex.split(line)
    for old, new in replacements.items():
        words = [word.replace(old, str(new)) for word in words]
    return [program(words[0]), *words[1:]]


def free_port():
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def backlog(port):
    """The bytes that wait at a UDP port of this machine, or None if nothing listens."""
    rows = [line.split() for line in Path("/proc/net/udp").read_text().splitlines()]
    return next((int(row[4].split(":")[1], 16) for row in rows if row[1].endswith(f":{port:04X}")), None)


@contextmanager
def running(command, folder, zone="UTC"):
    process = subprocess.Popen(command, cwd=folder, env=os.environ | {"TZ": zone}, start_new_session=True)
    try:
        yield
        process.send_signal(signal.SIGINT)
        process.wait(60)
    finally:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)


def export(pcap, port, version):
    wait_for(lambda: backlog(port) is not None)
    absolute_times = ["-A", "milli"] if version == "10" else []
    command = [program("softflowd"), "-d", "-a", "-r", pcap.name, "-n", f"127.0.0.1:{port}", "-v", version]
    subprocess.run(
        [*command, "-p", "pid", "-c", "none", *absolute_times], cwd=pcap.parent, check=True, timeout=60
    )
    wait_for(lambda: backlog(port) == 0)


def carried_by(version, flows):
    return [flow for flow in flows if version != "5" or ":" not in flow[1]]


def line_count(path):
    return path.read_bytes().count(b"\n") if path.exists() else 0


def records_in(version):
    return sum(
        len({answer for answer, *_ in each[5]}) for each in CONVERSATIONS if version != "5" or "." in each[0]
    )


@pytest.mark.parametrize("version", ["5", "9", "10"])
def test_nfdump_output_is_not_misread(capture, tmp_path, version):
    pcap, flows = capture
    port, store = free_port(), tmp_path / "store"
    store.mkdir()
    with running([program("nfcapd"), "-b", "127.0.0.1", "-p", str(port), "-w", store], tmp_path):
        export(pcap, port, version)
        # A signal makes it drop the packet that it has just read, so the last one that it reads is a blank.
        with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as sender:
            sender.sendto(bytes(4), ("127.0.0.1", port))
        wait_for(lambda: backlog(port) == 0)
    command = recipe("nfdump", **{"/var/cache/nfdump": store})
    for zone, style in (
        ("UTC", []),
        ("UTC", ["-o", "csv"]),
        ("Asia/Tokyo", []),
        ("UTC", ["-b", "-o", "csv"]),
    ):
        printed = subprocess.check_output([*command, *style], env=os.environ | {"TZ": zone})
        (tmp_path / "printed").write_bytes(printed)
        found, expected = understood(tmp_path / "printed", timezone=zone), carried_by(version, flows)
        if "-b" in style:  # which merges the flags of a scan with those of its answers
            found, expected = (
                [flow for flow in each if "10.0.0.66" not in flow] for each in (found, expected)
            )
        assert found == expected, style


@pytest.mark.parametrize("version", ["5", "9", "10"])
def test_goflow2_output_is_not_misread(capture, tmp_path, version):
    pcap, flows = capture
    port, output = free_port(), tmp_path / "flows.json"
    command = recipe("goflow2", **{"://:2055": f"://127.0.0.1:{port}", ",sflow://:6343": ""})
    with running([*command, "-addr", ""], tmp_path):
        export(pcap, port, version)
        wait_for(lambda: line_count(output) == records_in(version))
    assert understood(output) == carried_by(version, flows)


def test_a_softflowd_for_each_direction_tells_who_spoke_first(tmp_path):
    pairs = ("10.0.0.7", "198.51.100.9"), ("2001:db8::7", "2001:db8:1::9")
    ends = [ends for pair in pairs for ends in (pair, pair[::-1])]
    calls = product(ends, [(40000, 50000), (50000, 40000)])
    conversations = [
        (*hosts, UDP, *(port + n for port in ports), [(0, 0, 40), (1, 0, 200)])
        for n, (hosts, ports) in enumerate(calls)
    ]
    pcap, flows = captured(tmp_path, conversations)
    port, output = free_port(), tmp_path / "flows.json"
    script = re.search(r"```sh\n(upward=.*?)```", (MANUAL / "sensors.md").read_text(), re.DOTALL)[1]
    script = script.replace("softflowd -i eth0", f"{program('softflowd')} -d -a -r {pcap.name}")
    script = script.replace(":2055", f":{port}").replace("/run/", "")
    command = recipe("goflow2", **{"://:2055": f"://127.0.0.1:{port}", ",sflow://:6343": ""})
    with running([*command, "-addr", ""], tmp_path):
        wait_for(lambda: backlog(port) is not None)
        subprocess.run(["sh", "-ec", script], cwd=tmp_path, check=True, timeout=60)
        wait_for(lambda: line_count(output) == 2 * len(flows))
    assert understood(output) == flows


def pmacct_configuration(folder, extra):
    text = re.search(r"```ini\n(plugins: print.*?)```", DOCS, re.DOTALL)[1]
    text = re.sub(r"print_output_file: .*", f"print_output_file: {folder}/flows.json", text)
    (folder / "pmacct.conf").write_text(f"{text}print_refresh_time: 1\n{extra}")
    return ["-f", folder / "pmacct.conf"]


@pytest.mark.parametrize("version", ["9", "10"])
def test_pmacct_collector_output_is_not_misread(capture, tmp_path, version):
    pcap, flows = capture
    port, output = free_port(), tmp_path / "flows.json"
    (log := tmp_path / "log").touch()
    settings = pmacct_configuration(
        tmp_path, f"nfacctd_ip: 127.0.0.1\nnfacctd_port: {port}\nlogfile: {log}\n"
    )
    with running([program("nfacctd"), *settings], tmp_path, zone="Asia/Tokyo"):
        # Its port is open before its plugin takes records.
        wait_for(lambda: "Purging cache" in log.read_text())
        export(pcap, port, version)
        wait_for(lambda: line_count(output) == records_in(version))
    assert understood(output) == flows


def test_argus_output_is_not_misread(capture, tmp_path):
    pcap, flows = capture
    subprocess.run(
        [program("argus"), "-X", "-r", pcap, "-w", "argus.out"], cwd=tmp_path, check=True, timeout=60
    )
    (tmp_path / "printed").write_bytes(subprocess.check_output(recipe("ra"), cwd=tmp_path))
    sent_packets = [sum(not answer for answer, *_ in each[5]) for each in CONVERSATIONS]
    with_ethernet = [
        (*flow[:6], flow[6] + 14 * count) for flow, count in zip(flows, sent_packets, strict=True)
    ]
    assert understood(tmp_path / "printed") == with_ethernet


def test_sflow_samples_are_credited_to_the_client(capture, tmp_path):
    pcap, flows = capture
    port, output = free_port(), tmp_path / "flows.json"
    command = recipe("goflow2", **{"netflow://:2055?workers=1,": "", "://:6343": f"://127.0.0.1:{port}"})
    settings = f"plugins: sfprobe\nsfprobe_receiver: 127.0.0.1:{port}\npcap_savefile_wait: true\n"
    (tmp_path / "probe.conf").write_text(f"{settings}pcap_savefile: {pcap}\npcap_savefile_delay: 1\n")
    with running([*command, "-addr", ""], tmp_path):
        wait_for(lambda: backlog(port) is not None)
        with running([program("pmacctd"), "-f", "probe.conf"], tmp_path):
            wait_for(lambda: line_count(output) and b'"10.0.0.66"' in output.read_bytes())
    samples = [flow for flow in understood(output) if flow[2] == "10.0.1.1" or flow[1] == "10.0.1.1"]
    assert sorted(flow[1:6] for flow in samples) == [flow[1:6] for flow in flows[:20]]
