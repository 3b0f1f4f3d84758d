"""The kernels that work out a flow's outcome and its bytes, on every mix of some telling values."""

from itertools import product

import numpy as np
import polars as pl

from stream_features.flows import ANSWERED, REFUSED, UNANSWERED, UNKNOWN
from stream_features.formats import flow_batch
from stream_features.formats.outcome import fill_outcomes
from stream_features.formats.protocols import TCP, UDP
from stream_features.packing import Packer

FLAGS = "FSRPAUE"  # from the lowest bit up


def slow_outcome(proto, ours, theirs, received, packets):
    """None is a count that the sensor does not give."""
    count = received if packets is None else packets
    if count is None:
        return UNKNOWN
    if count == 0:
        has_shaken_hands = proto == TCP and "S" in ours and "A" in ours
        return UNKNOWN if has_shaken_hands else UNANSWERED
    if proto == TCP and set(theirs) - {"A", "E"} == {"R"}:
        return REFUSED
    may_be_three_resets = proto == TCP and not theirs and (received or 0) <= 180
    return UNKNOWN if may_be_three_resets else ANSWERED


def test_an_outcome_follows_from_flags_and_counts_unless_the_sensor_names_it():
    flags = ["", "S", "A", "SA", "R", "RA", "RAE", "SRA", "FRA", "FSPA"]
    cases = list(product([UNKNOWN, REFUSED], [TCP, UDP], flags, flags, [None, 0, 180, 181], [None, 0, 1]))

    def number(value):
        if isinstance(value, str):
            return sum(1 << FLAGS.index(letter) for letter in value) or -1
        return -1 if value is None else value

    outcomes, *columns = (
        np.array([number(value) for value in column]) for column in zip(*cases, strict=True)
    )
    fill_outcomes(outcomes, *columns)
    assert outcomes.tolist() == [named or slow_outcome(*rest) for named, *rest in cases]


def slow_bytes(proto, own, other, payload, packets):
    """What a direction carried, and what it spent on acknowledging the other."""
    if own is None:
        return -1, 0
    carried = own
    if proto == TCP and own < (other or 0):
        acknowledgements = other // 1448 if packets is None else packets
        carried = np.clip(own - 66 * acknowledgements if payload is None else payload, 0, own)
    return carried, own - carried


def test_the_lesser_direction_of_a_tcp_flow_is_packed_without_its_headers():
    sizes, payloads, packets = [None, 0, 120, 121, 5000, 10**5], [None, 0, 300], [None, 0, 10]
    cases = list(product([TCP, UDP], sizes, sizes, payloads, payloads, packets, packets))
    names = [f"{count}_{way}" for count in ("bytes", "payload", "packets") for way in ("sent", "received")]
    frame = pl.DataFrame(cases, dict.fromkeys(["proto", *names], pl.Int64), orient="row")
    flows = flow_batch(frame.with_columns(start=0, host=pl.lit("10.0.0.1"), peer=pl.lit("192.0.2.1")))
    zeros, expected = np.zeros(len(cases), np.int64), []
    for proto, sent, received, payload_out, payload_in, packets_out, packets_in in cases:
        outcome = slow_outcome(proto, "", "", received, packets_in)
        if outcome == UNKNOWN and received is None and sent is not None and sent <= 120:
            outcome = UNANSWERED  # two bare packets, from a sensor that counts no replies
        out = slow_bytes(proto, sent, received, payload_out, packets_out)
        expected.append((*out, *slow_bytes(proto, received, sent, payload_in, packets_in), outcome))
    packed = Packer(()).pack(flows, zeros, zeros)
    assert packed[["sent", "sent_headers", "received", "received_headers", "outcome"]].tolist() == expected
