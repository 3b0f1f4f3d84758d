"""Each flow gets the name that its host used for its peer, and incidents say it."""

import io
from functools import cache

import numpy as np
import polars as pl
import pytest
from msgspec.structs import replace

from detector.engine import Engine
from detector.records.incident import Reason
from detector.signals.naming.naming import with_name
from stream_features.flows import A_LOOKUP, A_NAME
from stream_features.formats import flow_batch
from stream_features.packing import CLAIMED, PROXIED, RESOLVED
from tests.support.engine import (
    HOST,
    LEARNED,
    OTHER,
    STORE,
    Watch,
    backup,
    calm,
    learned_state,
    loaded,
    merged,
    saved,
    settings,
)
from tests.support.names import PEER, batch, claim, flow, lease, lookup, named
from tests.support.records import one_way

PROXY, NONE = "10.0.0.8", (None, 0)
A, B, LONG = "a.example", "b.example", "x" * 60 + ".y" * 92 + "z.example"


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        pytest.param(
            [
                lookup(0, LONG, "2001:db8::1", PEER),
                flow(1),
                flow(1, "2001:db8::1"),
                flow(1, host=OTHER),
                flow(1, STORE),
            ],
            [(LONG, RESOLVED), (LONG, RESOLVED), NONE, NONE],
            id="an answer names each address, for its own host alone",
        ),
        pytest.param(
            [lookup(0, A, ttl=3600), lookup(1, B, ttl=60), flow(1.5), flow(30), flow(90), flow(0.5)],
            [(B, RESOLVED), (A, RESOLVED), (B, RESOLVED), (A, RESOLVED)],
            id="the latest good answer before the start wins",
        ),
        pytest.param(
            [lookup(0, A, ttl=5), flow(1000), flow(2000), flow(3500)],
            [(A, RESOLVED), (A, RESOLVED), NONE],
            id="a name lasts while it is used",
        ),
        pytest.param(
            [lookup(5, A), flow(0), flow(0, seconds=600)],
            [NONE, (A, RESOLVED)],
            id="a later answer is not the flow's",
        ),
        pytest.param(
            [lookup(0, A), claim(1.01, B), flow(1), flow(2)],
            [(B, CLAIMED), (A, RESOLVED)],
            id="a forged name is marked, and ends with its connection",
        ),
        pytest.param(
            [*(lookup(n, f"{n}.example") for n in range(6)), claim(7, "0.example"), flow(7)],
            [("0.example", RESOLVED)],
            id="any of many names on one address is vouched for",
        ),
        pytest.param(
            [claim(0, A), flow(0), flow(1, src_port=2), claim(2, B, src_port=3), flow(3, src_port=4)],
            [(A, CLAIMED), (A, CLAIMED), NONE],
            id="a claim names other flows only while it is the only one",
        ),
        pytest.param(
            [
                claim(0, A, PROXY, relayed=True),
                claim(0, "forged.example", PROXY),
                claim(0, B, PROXY, relayed=True, src_port=2),
                flow(0, PROXY, src_port=2),
                flow(0, PROXY),
                flow(0, PROXY, src_port=3),
            ],
            [(B, PROXIED), (A, PROXIED), NONE],
            id="each connection to a proxy has the name that it asked for",
        ),
    ],
)
def test_a_flow_has_the_name_that_its_host_used(rows, expected):
    assert named(*rows) == expected


def test_names_are_those_of_a_plain_search_of_the_records():
    rng, rows, expected, told = np.random.default_rng(0), [], [], []
    for step in range(1500):
        minute, host, peer = step / 20, f"10.0.0.{rng.integers(3)}", f"192.0.2.{rng.integers(20)}"
        name, ttl, kind = f"{rng.integers(3)}.example", int(rng.choice([30, 3000])), rng.random()
        if kind < 0.3:
            rows.append(lookup(minute, name, peer, host=host, ttl=ttl))
            told.append((host, peer, name, minute, ttl))
            continue
        answers = {name: (at, ttl) for *pair, name, at, ttl in told if pair == [host, peer]}
        if kind < 0.5 and answers:
            rows.append(claim(minute, name, peer, host=host, src_port=step + 1))
            expected.append((name, RESOLVED if name in answers else CLAIMED))
        else:
            ranks = {((minute - at) * 60 <= ttl + 1, at, name) for name, (at, ttl) in answers.items()}
            expected.append((max(ranks)[2], RESOLVED) if ranks else NONE)
        rows.append(flow(minute, peer, host, step + 1))
    assert named(*rows) == expected and len(set(expected)) == 7


@pytest.mark.parametrize(
    ("told", "said"),
    [
        (lookup(60, A, STORE), f"a.example ({STORE})"),
        (claim(60, A, STORE), f"{STORE} (claimed as a.example)"),
    ],
)
def test_an_incident_names_its_peer_and_its_host(told, said):
    watch = Watch()
    watch.run(70, batch(lease(60, HOST, 1, "Desk 7"), told), backup(62))
    for incident in watch.only(), watch.changes[0].incident:
        assert incident.summary.startswith(f"Desk 7 ({HOST}) ") and said in incident.summary
        assert {reason.peer_name for reason in incident.reasons if reason.peer} == {A}
        assert {sample.peer_name for sample in incident.samples if sample.peer == STORE} == {A}


def test_a_sentence_names_the_whole_address_once():
    reason = Reason(kind="", text="", view="", window=0, proto=None, port=None, share=1, peer="192.0.2.1")
    for text, expected in {
        "to 192.0.2.10 and 192.0.2.1. Then 192.0.2.1": "to 192.0.2.10 and a (192.0.2.1). Then 192.0.2.1",
        "sent much": "sent much; its main peer is a (192.0.2.1)",
    }.items():
        assert with_name(replace(reason, text=text), "a", RESOLVED).text == expected


def flood(minute, count):
    """Distinct names, each with an address of its own."""
    numbers = pl.int_range(count, eager=True)
    rows = batch(lookup(minute, A, host=OTHER))["start", "host", "peer", "about", "duration"][[0] * count]
    answers = pl.Series([bytes([0x20]) + n.to_bytes(15) for n in range(count)])
    return flow_batch(
        rows.with_columns(peer_name=numbers.cast(pl.String) + ".flood.example", answers=answers)
    )


def test_a_flood_of_names_pushes_out_none_that_flows_use():
    engine = Engine(settings(memory_mb=32, shards=1))
    engine.process(batch(lookup(0, A), flow(0)))
    engine.process(flood(1, 40_000))
    last = f"2000::{39_999:x}"
    events = engine.process(batch(flow(2), flow(2, "2000::1", OTHER), flow(2, last, OTHER))).events
    assert events["peer_name"].to_list() == [A, None, "39999.flood.example"]


@cache
def busy_log():
    """Changing names and leases, a flood, an attack, and flows that wait for their other half."""
    flows = merged(calm(LEARNED, 80), backup(62, count=300)).with_columns(
        src_port=pl.int_range(1, pl.len() + 1).cast(pl.UInt16)
    )
    claims = flows.gather_every(3).with_columns(
        about=pl.lit(A_NAME, pl.UInt8), peer_name=pl.format("{}.example", pl.col("src_port") % 5)
    )
    leases = (lease(61 + n / 3, HOST, 1 + n // 12, f"desk{n}") for n in range(20))
    rows = merged(batch(lookup(60, A, STORE), *leases), claims, flood(64, 9000), flows)
    return pl.concat([rows, one_way(calm(80, 82)), batch(lookup(82, B)), one_way(calm(82, 86))])


def run(size, threads=1, restarts=False):
    engine, results = Engine.load(io.BytesIO(learned_state()), settings(memory_mb=32), threads), []
    for part in busy_log().iter_slices(size):
        results.append(engine.process(part))
        engine = loaded(saved(engine), engine.detection) if restarts else engine
    events = pl.concat(result.events for result in results)
    return events.rows(), [change for result in results for change in result.changes], engine.incidents()


def test_results_repeat_across_cuts_threads_and_restarts():
    whole = run(10**6)
    assert whole[1] and sum(row[-1] is not None for row in whole[0]) > 500
    assert run(10**6, threads=3) == whole
    assert run(97) == whole
    assert run(2503, restarts=True) == whole


def test_names_change_no_score_and_are_all_counted():
    flows = calm(LEARNED, 75)
    names = flows.with_columns(
        about=pl.lit(A_LOOKUP, pl.UInt8), peer_name=pl.lit(A), start=pl.col("start") + 10**9
    )
    stray = batch(lookup(10**6, A))
    result = Watch().engine.process(pl.concat([names[:500], flows[:500], stray, names[500:], flows[500:]]))
    assert result.events.equals(Watch().engine.process(flows).events)
    assert (result.skipped, result.rejected["reason"].to_list()) == (
        {"name": flows.height},
        ["far_from_clock"],
    )
