"""Logs that stamp each record with the bounds of an interval, as a cloud's do."""

from itertools import pairwise

import polars as pl
import pytest

from benchmarks.controllers import Caller, own_peers
from detector.engine import Engine
from stream_features.flows import SECOND
from tests.support.engine import calm, loaded, merged, saved, settings
from tests.support.links import DESKS, calls, named
from tests.support.records import in_intervals
from tests.support.targets import SERVER, spoofed


def logged(seconds, minutes, *parts):
    flows = merged(calm(0, minutes), *parts)
    ports = (32768 + pl.int_range(pl.len()) % 28_000).cast(pl.UInt16)
    return in_intervals(flows.with_columns(src_port=ports), seconds)


def scored(records, pieces=1):
    """With a restart after each piece."""
    engine = Engine(settings())
    for first, end in pairwise(records.height * piece // pieces for piece in range(pieces + 1)):
        engine.process(records[first:end])
        engine = loaded(saved(engine))
    engine.flush()
    return engine


@pytest.mark.parametrize("seconds", [60, 600])
def test_made_up_moments_do_not_make_a_steady_beacon_uneven(seconds):
    records = logged(seconds, 130, calls(Caller(30, 0.1, ports=(8443,)), 0, 0, 2))
    engine = scored(records)
    (reason,) = named(engine.incidents()).values()
    called = f"{DESKS[0]} has called {own_peers(0)[0]} on tcp/8443 about every "
    assert engine.incidents()[0].summary.startswith(called) and reason.kind == "beacon"
    assert 28 <= int(reason.text.split("about every ")[1].split(" s ")[0]) <= 32
    again = scored(records, pieces=3)
    assert again.incidents() == engine.incidents() and list(again.hunt()) == list(engine.hunt())


@pytest.mark.parametrize("seconds", [60, 600])
@pytest.mark.parametrize(
    "caller",
    [
        Caller(10, poisson=True, ports=(8443,), spread=1.5),
        Caller(10, poisson=True, proto=17, ports=(53,), sent=70, received=150),
    ],
    ids=["a busy program", "lookups"],
)
def test_a_steady_average_does_not_make_a_beacon(seconds, caller):
    engine = scored(logged(seconds, 370, calls(caller, 0, 0, 6)))
    assert not named(engine.incidents())


@pytest.mark.parametrize("seconds", [60, 600])
@pytest.mark.parametrize(("lasts", "floods"), [(3600, 0), (50, 1)])
def test_the_same_packets_are_a_flood_in_a_minute_and_none_in_an_hour(seconds, lasts, floods):
    sizes = {"bytes_sent": 10**6, "bytes_received": 25_000, "duration": lasts * SECOND}
    crowd = spoofed(600, 5, 40 * 60, proto=17, port=7103, **sizes)
    incidents = scored(logged(seconds, 110, crowd)).incidents()
    assert [(i.host, i.reasons[0].kind) for i in incidents if i.role == "target"] == [
        (SERVER, "flood")
    ] * floods
