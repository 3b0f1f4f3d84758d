"""The flow logs of Azure and Google Cloud."""

import numpy as np

from stream_features.flows import LAST_PART, PART, UNANSWERED, WHOLE
from stream_features.formats.candidates import Candidates
from stream_features.formats.declaration import Format
from stream_features.formats.protocols import TCP, UDP

_EXTENTS = {"b": PART, "c": PART, "e": LAST_PART}  # begins, continues, ends


def _azure(candidates: Candidates) -> None:
    """A security group's tuple has a decision and a state. A virtual network's has one letter for both."""
    cells = candidates.cells
    lettered = cells.words("proto", lambda proto: {"t": TCP, "u": UDP}.get(proto, 0))
    candidates.proto = np.where(lettered, lettered, candidates.proto)
    extents = [
        cells.words(field, lambda letter: _EXTENTS.get(letter, WHOLE)) for field in ("decision", "state")
    ]
    denied = cells.words("decision", lambda letter: letter == "d")
    candidates.extent = np.where(denied, WHOLE, np.maximum(*extents))
    candidates.outcome[denied] = UNANSWERED


_TUPLE = "time,source,destination,source port,destination port,protocol,direction,decision"
AZURE_TUPLES = (_TUPLE, _TUPLE + ",state,packets out,bytes out,packets back,bytes back")
AZURE = Format(
    "azure",
    dict(
        start="time",
        host="source",
        peer="destination",
        proto="protocol",
        port="destination port",
        src_port="source port",
        bytes_sent="bytes out",
        bytes_received="bytes back",
        packets_sent="packets out",
        packets_received="packets back",
        vantage="direction",
        decision="decision",
        state="state",
    ),
    signs=("bytes back",),
    rules=_azure,
)


def _gcp(candidates: Candidates) -> None:
    cells = candidates.cells
    # The logs of firewall rules and of NAT name a connection in the same way.
    candidates.skip(~cells.has("start") & ~cells.has("vantage"), "not_a_flow")
    # Both ends may report both directions, so the vantage is the address of the end that reported.
    by_source = cells.words("vantage", lambda reporter: reporter.startswith("src"))
    host, peer, vantage = (cells.spans[cells.slots[field]] for field in ("host", "peer", "vantage"))
    vantage[:] = np.where(by_source, host, peer) * cells.has("vantage")
    candidates.payload_sent = candidates.bytes_sent.copy()


GCP = Format(
    "gcp",
    {
        field: f"jsonPayload.{key}"
        for field, key in dict(
            start="start_time",
            end="end_time",
            host="connection.src_ip",
            peer="connection.dest_ip",
            proto="connection.protocol",
            port="connection.dest_port",
            src_port="connection.src_port",
            bytes_sent="bytes_sent",
            packets_sent="packets_sent",
            vantage="reporter",
        ).items()
    },
    marks=("jsonPayload.connection",),
    rules=_gcp,
    one_way=True,
    unordered=True,
)
