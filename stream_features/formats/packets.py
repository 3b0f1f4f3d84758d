"""A packet capture as a table of flows. NFStream forks and pins itself to cores, so it runs apart."""

import io
import os
import signal
import struct
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path
from typing import IO, Any

from stream_features.flows import SECOND
from stream_features.formats.limits import LATEST, most_unpacked
from stream_features.formats.spool import temporary_space
from stream_features.formats.streams import DAMAGE, Stream, Unreadable, too_large, unpacked

_METER = Path(__file__).with_name("packet_meter.py")


def first_packet_time(head: bytes) -> int:
    if not find_spec("nfstream"):
        raise Unreadable("is a packet capture, which needs `pip install 'rhowatch[pcap]'`")
    import dpkt

    try:
        return min(int(next(iter(dpkt.pcap.UniversalReader(io.BytesIO(head))))[0] * SECOND), LATEST)
    except (StopIteration, ValueError, struct.error, dpkt.Error):
        return 0  # what is wrong with it is told when it is read


@contextmanager
def flow_table(stream: Stream, file: IO[bytes]) -> Iterator[IO[bytes]]:
    """`file` may be compressed. What goes wrong part of the way is the stream's fault."""
    if not file.seekable():
        raise Unreadable("is a packet capture, which is read only from a file")
    size, _ = file.seek(0, os.SEEK_END), file.seek(0)
    content = unpacked(file)
    with ExitStack() as stack:
        with temporary_space():
            errors, capture = (stack.enter_context(tempfile.TemporaryFile()) for _ in range(2))
        if content is file and hasattr(file, "name"):
            capture = file
        else:
            _unpack(stream, content, capture, most_unpacked(size))
        meter = subprocess.Popen(
            [sys.executable, "-P", _METER, f"/dev/fd/{capture.fileno()}"],
            stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=errors,
            pass_fds=[capture.fileno()], start_new_session=True,
        )  # fmt: skip
        with meter:
            assert meter.stdout
            try:
                yield meter.stdout
                meter.wait()
            finally:
                if meter.returncode != 0:
                    with suppress(ProcessLookupError):
                        os.killpg(meter.pid, signal.SIGKILL)
        if meter.returncode:
            errors.seek(0)
            lines = errors.read().decode(errors="replace").splitlines() or ["NFStream was stopped"]
            stream.fault = stream.fault or f"is a packet capture that cannot be read to its end ({lines[-1]})"


def _unpack(stream: Stream, content: Any, target: IO[bytes], limit: int) -> None:
    try:
        while piece := content.read1(1 << 20):
            if target.tell() > limit:
                raise too_large(limit)
            with temporary_space():
                target.write(piece)
                target.flush()
    except DAMAGE as error:
        stream.fault = f"is damaged or cut short ({error})"
