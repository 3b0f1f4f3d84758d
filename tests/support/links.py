"""A sparse office over which tests lay programs that call out."""

import numpy as np
import polars as pl

from benchmarks.controllers import HOUR, own_peers
from detector.records.times import to_micros
from stream_features.flows import SECOND
from tests.support.engine import START, addresses, made, merged

DESKS = addresses("10.0", range(40))


def office(hours):
    """Every desk visits one of a few popular sites about every quarter of an hour."""
    rng, count = np.random.default_rng(0), round(hours * 160)
    hosts = [DESKS[flow % len(DESKS)] for flow in range(count)]
    peers = addresses("198.18", rng.integers(40, size=count))
    return made("office", np.linspace(0, hours * 60, count), hosts, peers, 443, 2000, 50_000)


def calls(caller, number, first, hours, hosts=None):
    """From hour `first` on, by the desk and to the peers of that number."""
    start = to_micros(START) + round(first * HOUR * SECOND)
    return caller.flows(hosts or DESKS[number:], own_peers(number), start, hours, seed=number)


def as_logged(*parts):
    """Each flow when it ends."""
    return merged(*parts).sort(pl.col("start") + pl.col("duration").fill_null(0), maintain_order=True)


def named(incidents):
    """The link reasons of these incidents, by host and peer."""
    return {
        (incident.host, reason.peer): reason
        for incident in incidents
        for reason in incident.reasons
        if reason.view == "link"
    }
