"""A flow batch as fixed-size records, for kernels."""

import math
from collections import namedtuple
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import polars as pl

from stream_features.domains import name_facts
from stream_features.flows import A_FLOW, SECOND, UNANSWERED, UNKNOWN, filled
from stream_features.formats.outcome import outcome_of
from stream_features.formats.protocols import TCP, UDP
from stream_features.kernels import brief_kernel, inline, kernel, mix, plain, record
from stream_features.networks import PRIVATE, network_bits
from stream_features.services import INSIDE, service_code
from stream_features.sites import site_code, site_codes

# How a flow, or an A_NAME row, has its name.
RESOLVED = 1  # DNS answered the host with this peer for it
CLAIMED = 2  # only TLS or HTTP says so, which can be forged
PROXIED = 3  # the host asked the peer, a web proxy, for it

# A flow's part in what many sources do to one target. It is then no evidence against its own host.
IN_WAVE, IN_ATTACK = 1, 2

BLUR = 10  # seconds

FLOW = record(
    start="i8",
    clock="i8",
    now="i8",
    host="u8",  # a hash of the site and the address, or of the machine's first: see `naming.machines`
    peer="u8",  # a hash of the address
    host_hi="u8",
    host_lo="u8",
    peer_hi="u8",
    peer_lo="u8",
    # The FACTS of its name, or zeros. A flow gets them in its shard: see `detector.signals.naming`.
    name="u8",
    domain="u8",
    duration="i8",  # so far; -1 where the sensor does not say, as for the next two
    # Bytes that no earlier row of the flow has counted. The lesser direction is without its headers, as
    # they are mostly acknowledgements of the other.
    sent="i8",
    received="i8",
    sent_headers="i4",  # what those two leave out of the bytes that were logged
    received_headers="i4",
    packets="i4",  # sent so far; -1 where the sensor does not say
    log_bytes="f4",  # log(1 + bytes sent); negative where the sensor does not say
    log_carried="f4",  # likewise, less the acknowledgements of a download; of a call, for a minute
    service="u4",
    site="u4",  # a code for its name; 0 for none
    src_port="u2",  # 0 where there is none
    outcome="u1",
    about="u1",
    standing="u1",
    named="u1",  # RESOLVED, CLAIMED or PROXIED
    crowd="u1",
    home="?",
    peer_home="?",
    interim="?",  # a running total of a flow that goes on, which makes no event
    continued="?",  # an interim row of this flow came before
    blur="u1",  # in units of BLUR: the length of the interval within which its start is made up, or 0
)

_FEW_AT_HOME = 0.05  # of the flows: stray addresses make up less
_BARE_PACKETS = 120  # bytes: two packets with no payload
_MINUTE = 60 * SECOND
_MOST_COUNT = 2**31 - 1
_ACK_BYTES = 66  # the headers of a TCP packet, with timestamps and Ethernet's
_BYTES_AN_ACK = 1448  # a full segment

# The columns that may be null, which stands as -1.
_OPTIONAL = (
    *("proto", "port", "src_port", "duration", "outcome", "host_is_home", "peer_is_home"),
    *(f"{count}_{way}" for count in ("bytes", "payload", "packets") for way in ("sent", "received")),
)
_ADDRESSES = ("host_hi", "host_lo", "peer_hi", "peer_lo")
_COLUMNS = ("clock", "now", "site", "start", *_ADDRESSES, *_OPTIONAL)
_Columns = namedtuple("_Columns", _COLUMNS)  # type: ignore[misc]


def makes_event(rows: np.ndarray) -> np.ndarray:
    return (rows["about"] == A_FLOW) & ~rows["interim"]


class Packer:
    """Home is the networks given, else the sensor's own marks, else the private ranges."""

    def __init__(self, home: Sequence[str]) -> None:
        self._home = np.array([network_bits(text) for text in home or PRIVATE], np.uint64)
        self._trust_marks = not home
        # The networks given, while no flow has had an end there.
        self._unmet = list(home)
        self._flows = self._at_home = 0

    def pack(self, flows: pl.DataFrame, clocks: np.ndarray, nows: np.ndarray) -> np.ndarray:
        packed, absent = np.zeros(flows.height, FLOW), np.full(flows.height, -1, np.int64)
        columns = [
            clocks.copy(),
            nows.copy(),
            np.zeros(flows.height, np.int64) + site_codes(flows["site"]),
            *(flows[name].to_numpy() for name in ("start", *_ADDRESSES)),
            *(self._filled(flows[name], absent) for name in _OPTIONAL),
        ]
        for column in columns:  # polars lends some and copies others, and Numba would compile for each mix
            column.flags.writeable = False
        _fill(packed, _Columns._make(columns), self._home)
        if flows["about"].count():
            packed["about"], facts = filled(flows["about"], A_FLOW), name_facts(flows["peer_name"])
            for field in ("name", "domain", "standing"):
                packed[field] = facts[field]
        self._unmet = [network for network in self._unmet if not _meets(network, packed)]
        self._flows += len(packed)
        self._at_home += int(np.count_nonzero(packed["home"] | packed["peer_home"]))
        return packed

    def doubts(self) -> list[str]:
        """A mistaken home turns every host into an outsider, whom most signals pass over."""
        doubts = [
            f"no flow has a host or peer in the home network {each}; check --home" for each in self._unmet
        ]
        share = self._at_home / self._flows if self._flows else 1
        if share < _FEW_AT_HOME and (share or self._trust_marks):
            doubts.append(
                f"{'next to no' if share else 'no'} host counts as yours: {share:.2%} of the flows have "
                "an end at home, and most attacks by other hosts are missed; name your networks with --home"
            )
        return doubts

    def _filled(self, column: pl.Series, absent: np.ndarray) -> np.ndarray:
        if column.null_count() == len(column) or (column.dtype == pl.Boolean and not self._trust_marks):
            return absent
        return filled(column, -1) if column.null_count() else column.to_numpy().astype(np.int64, copy=False)


def _meets(network: str, flows: np.ndarray) -> bool:
    bits = np.array(network_bits(network), np.uint64)
    return any(contains(bits, flows[f"{end}_hi"], flows[f"{end}_lo"]).any() for end in ("host", "peer"))


@brief_kernel
def host_key(hi: np.uint64, lo: np.uint64, site: int) -> np.uint64:
    return mix(mix(hi, lo), site)


@lru_cache(8192)
def key_of_host(address: str, site: str | None, machine: str | None = None) -> int:
    """`machine` is an incident's."""
    hi, lo, _, _ = map(np.uint64, network_bits(address))
    return int(np.uint64(int(machine, 16)) if machine else host_key(hi, lo, site_code(site)))


@inline
def contains(network: np.ndarray, hi: Any, lo: Any) -> Any:
    """`network` is what `network_bits` gives."""
    return ((hi & network[2]) == network[0]) & ((lo & network[3]) == network[1])


@inline
def _is_home(home: np.ndarray, mark: int, hi: int, lo: int) -> bool:
    if mark >= 0:
        return mark > 0
    for index in range(len(home)):  # noqa: SIM110 (Numba has no generators)
        if contains(home[index], hi, lo):
            return True
    return False


@kernel
def _fill(packed: np.ndarray, given: Any, home: np.ndarray) -> None:
    for row in range(len(packed)):
        flow, proto = packed[row], given.proto[row]
        sent, received = given.bytes_sent[row], given.bytes_received[row]
        flow.start, flow.clock, flow.now = given.start[row], given.clock[row], given.now[row]
        flow.host_hi, flow.host_lo, flow.site = given.host_hi[row], given.host_lo[row], given.site[row]
        flow.peer_hi, flow.peer_lo = given.peer_hi[row], given.peer_lo[row]
        flow.host = host_key(flow.host_hi, flow.host_lo, np.int64(flow.site))
        flow.peer = mix(flow.peer_hi, flow.peer_lo)
        flow.home = _is_home(home, given.host_is_home[row], flow.host_hi, flow.host_lo)
        flow.peer_home = _is_home(home, given.peer_is_home[row], flow.peer_hi, flow.peer_lo)
        flow.service = service_code(proto, given.port[row]) | INSIDE * flow.peer_home
        flow.src_port, flow.duration = max(given.src_port[row], 0), given.duration[row]
        flow.packets = min(given.packets_sent[row], _MOST_COUNT)
        flow.log_bytes = math.log(1.0 + sent) if sent >= 0 else -1.0
        flow.sent = _carried(proto, sent, received, given.payload_sent[row], given.packets_sent[row])
        flow.received = _carried(
            proto, received, sent, given.payload_received[row], given.packets_received[row]
        )
        flow.sent_headers = min(sent - flow.sent, _MOST_COUNT)
        flow.received_headers = min(received - flow.received, _MOST_COUNT)
        flow.log_carried = flow.log_bytes if flow.sent == sent else np.log(np.float32(1 + flow.sent))
        if proto == UDP and flow.duration > _MINUTE and 0 < sent <= 2 * received:
            flow.log_carried = math.log(1.0 + sent * (_MINUTE / flow.duration))
        flow.outcome = max(given.outcome[row], UNKNOWN)
        if given.outcome[row] < 0:
            flow.outcome = outcome_of(proto, plain(-1), plain(-1), received, given.packets_received[row])
        if flow.outcome == UNKNOWN and received < 0 and 0 <= sent <= _BARE_PACKETS:
            flow.outcome = UNANSWERED


@inline
def _carried(proto: int, own: int, other: int, payload: int, packets: int) -> int:
    """One direction's bytes, less what only acknowledges a greater other direction."""
    if proto != TCP or own <= 0 or own >= other:
        return own
    if payload >= 0:
        return min(payload, own)
    return max(own - _ACK_BYTES * (packets if packets >= 0 else other // _BYTES_AN_ACK), 0)
