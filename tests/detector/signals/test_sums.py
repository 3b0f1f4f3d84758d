"""The kernels of `volume` and `lateral`, against their slow twins."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from detector.signals.base import EPOCH, Context, Stage
from detector.signals.lateral import Lateral
from detector.signals.lateral.entering import note_flows
from detector.signals.sums.rows import WARM_UP
from detector.signals.sums.votes import COUNT, MOST_KEYS, PERIOD, Ballot, Votes, counted, voters
from detector.signals.volume import Volume
from detector.signals.volume.summing import DOWNLOAD, add_flows
from stream_features.packing import FLOW
from stream_features.rows import Rows
from stream_features.services import join_service
from stream_features.table import used_rows
from tests.support.engine import settings

CONTEXT = Context(Votes(), Stage(0, False, False, False), {}, False)
NO_VOTES, NOBODY, FIRST = np.zeros(0, COUNT), np.zeros(0, np.uint64), np.arange(1)
PAUSES = st.sampled_from([0, 0, 0, 1, 1, 5, 12, 13, 280])  # epochs


def fed(signal, steps):
    """Yields each (pause, host, peer, port, bytes) as a flow, with its epoch."""
    epoch = 0
    for pause, host, peer, port, received in steps:
        for _ in range(pause):
            signal.end_epoch((epoch := epoch + 1) * EPOCH, NOBODY, CONTEXT)
        flow = np.zeros(1, FLOW)
        flow["clock"] = flow["now"] = epoch * EPOCH
        flow["host"], flow["host_lo"], flow["peer"], flow["peer_lo"] = host, host, 100 + peer, 100 + peer
        flow["home"] = flow["peer_home"] = True
        flow["service"], flow["received"] = join_service("tcp", port, True), received
        yield epoch, flow


def windows(amounts, now):
    """The sums of the last 13 epochs, and of the present hour with the 23 before it."""
    hour = sum(amount for epoch, amount in amounts if now - epoch <= 12)
    return pytest.approx(
        (hour, sum(amount for epoch, amount in amounts if now // 12 - epoch // 12 < 24)), 1e-5
    )


def steps(ports, sizes):
    step = st.tuples(PAUSES, st.integers(1, 2), st.integers(1, 3), st.sampled_from(ports), sizes)
    return st.lists(step, min_size=1, max_size=12)


@given(steps([445, 443], st.integers(10**6, 10**8)))
def test_bytes_are_summed_by_link_over_an_hour_and_a_day(steps):
    signal, seen = Volume(settings(), 0, 100_000), {}
    for epoch, flow in fed(signal, steps):
        add_flows(signal._sums, signal._state, NO_VOTES, flow, FIRST)
        link = int(flow["host"][0]), int(flow["peer_lo"][0])
        seen.setdefault(link, []).append((epoch, int(flow["received"][0])))
        rows = used_rows(signal._sums)
        (row,) = rows[(rows["key"] != 0) & (rows["host"] == link[0]) & (rows["peer_lo"][:, 0] == link[1])]
        assert row["subject"] == DOWNLOAD
        assert (row["hour"], row["day"]) == windows(seen[link], epoch)


@given(steps([445, 139, 3389, 22, 443], st.just(5000)))
def test_each_way_into_a_peer_counts_once_and_less_when_it_follows_another(steps):
    signal, known, latest, worths = Lateral(settings(), 0, 100_000), set(), {}, {1: [], 2: []}
    steps = [(WARM_UP, 1, 1, 443, 5000), *steps]
    for (epoch, flow), (_, host, peer, port, _) in zip(fed(signal, steps), steps, strict=True):
        before = used_rows(signal._sums).tobytes()
        note_flows(signal._store, NO_VOTES, flow, FIRST)
        way = host, peer, {139: 445}.get(port, port)
        if port == 443 or way in known:
            assert used_rows(signal._sums).tobytes() == before
            continue
        follows = epoch - latest.get((host, peer), -99) < 12
        worths[host].append((epoch, 0.25 if follows else 0.4 if port == 22 else 1))
        known.add(way)
        latest[host, peer] = epoch
        rows = used_rows(signal._sums)
        (row,) = rows[(rows["key"] != 0) & (rows["host"] == host)]
        assert (row["hour"], row["day"]) == windows(worths[host], epoch)


def ballots(*shards):
    return [Ballot(Rows.of(np.array(keys, np.uint64))) for keys in shards]


@given(st.lists(st.tuples(st.booleans(), st.lists(st.lists(st.sampled_from([1, 5, 2**63, 2**64 - 1]))))))
def test_votes_add_over_shards_and_lapse_after_two_periods(epochs):
    votes, periods = Votes(), [Counter(), Counter()]
    for turns, shards in epochs:
        periods += [Counter()] * turns
        periods[-1].update(key for keys in shards for key in keys)
        votes = counted(votes, ballots(*shards), (len(periods) - 2) * PERIOD)
        for key in (0, 1, 3, 5, 2**63, 2**64 - 1):
            assert voters(votes.counts.read(COUNT), np.uint64(key)) == max(periods[-1][key], periods[-2][key])


def test_a_flood_of_keys_pushes_out_no_common_one():
    votes = counted(Votes(), ballots([7, 7, 7]), 0)
    votes = counted(votes, ballots(np.arange(100, 100 + 2 * MOST_KEYS)), 0)
    counts = votes.counts.read(COUNT)
    assert (len(counts), voters(counts, np.uint64(7))) == (MOST_KEYS, 3)
