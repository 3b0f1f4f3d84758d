"""Each kernel of the density rule against its slow twin. test_figures.py does the same on whole captures."""

import math
from collections import defaultdict
from ipaddress import IPv6Address, ip_network, summarize_address_range

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from detector.signals.base import DAY, EPOCH, Stage
from detector.signals.density import profile_for
from detector.signals.density.cohorts import CENSUS, COHORT, cohort_ceilings, cohort_of
from detector.signals.density.grouping import group
from detector.signals.density.habits import HABIT, thin_out
from detector.signals.density.levels import fill_levels, from_plain
from detector.signals.density.paper import UniformLearner
from detector.signals.density.profile import SAMPLE, Learned
from detector.signals.density.sampling import plausible
from detector.signals.ranges import RANGE_FIELDS, note_peer, peer_networks, within
from stream_features.kernels import mix, record, uniform
from stream_features.networks import address_text, lies_within
from stream_features.services import ALL_SERVICES, join_service
from stream_features.table import new_table, put_all, used_rows
from tests.support import density as slow
from tests.support.engine import settings
from tests.support.windows import features_of, records, scrambled, stamped

seeds = st.integers(0, 10**6)
SERVICES = [join_service("tcp", port, inside=True) for port in (22, 443, 999)]
NOBODY = np.zeros(0, np.uint64)


def traffic(seed, count=400, minutes=60):
    """Bursts by three home hosts to home peers."""
    rng = np.random.default_rng(seed)
    seconds = np.sort(rng.choice(minutes * 60, 8)[rng.integers(8, size=count)] + rng.uniform(0, 200, count))
    seconds = np.sort([*seconds, *range(0, minutes * 60, 20)])  # so that none is far ahead of the clock
    sent = rng.lognormal(12, 6, count := len(seconds)).round()
    flows = records(
        seconds, rng.integers(3, size=count), rng.integers(9, size=count), rng.choice(SERVICES, count)
    )
    flows["log_carried"], flows["home"], flows["peer_home"] = np.log1p(sent), True, True
    return stamped(flows), sent


def slow_levels(flows, sent, row, view):
    flow, before = flows[row], flows[: row + 1]
    alike = (before["host"] == flow["host"]) & (before["start"] > flow["start"] - (60e6, 600e6)[view])
    window = before[alike & (before["service"] == flow["service"] if view else True)]
    categories = window["peer" if view else "service"].tolist()
    return slow.levels(window["start"].tolist(), categories, window["peer"].tolist(), sent[row], False)


def draw(first, second, third):
    with np.errstate(over="ignore"):
        return uniform(mix(first, second), third)


def chosen(host, minute, rows):
    """Each of a minute's flows is as likely."""
    return [row for count, row in enumerate(rows, 1) if draw(host, minute, count) * count < 1][-1]


def is_plausible(point):
    return bool((np.square(np.maximum(point, 0), dtype=float).sum(axis=1) <= 1).all())


@pytest.mark.parametrize("seed", range(3))
def test_levels_points_habits_and_offers(seed):
    (flows, sent), rng = traffic(seed), np.random.default_rng(seed)
    profile = profile_for(settings())
    learner, reference, features = profile.learner(1 << 20), profile.reference(Learned()), features_of(flows)
    levels, points = np.zeros((2, len(flows), 2, 5), np.float32)
    fill_levels(features, flows, levels)
    habits, waiting, seen = {}, [], defaultdict(int)
    for epoch in range(16):
        stage = Stage(epoch, learning=epoch < 5, provisional=epoch < 9, frozen=False)
        rows = np.flatnonzero(flows["clock"] // EPOCH == epoch)
        learner.place(flows, rows, features, points, reference, stage)
        minutes = defaultdict(list)
        for row in rows:
            host = int(flows["host"][row])
            for view, service in enumerate((ALL_SERVICES, int(flows["service"][row]))):
                expected, cohort = slow_levels(flows, sent, row, view), reference.similar(service, True)
                assert levels[row, view] == pytest.approx(expected, abs=1e-3)
                if expected[0] > math.log(2.5) or (expected > cohort).any():
                    habits.setdefault((host, service), slow.Habit())
                habit = habits.get((host, service), slow.Habit())
                excess = expected - np.maximum(cohort, habit.habit)
                coordinates = np.where(excess > 0, excess, np.maximum(excess, -3) * 0.05)
                assert points[row, view] == pytest.approx(coordinates, abs=0.026)
                habit.note(expected)
            seen[host] += 1
            if epoch >= 4 and seen[host] >= 3:
                minutes[host, int(flows["clock"][row] // 60e6)].append(row)

        held = np.unique(flows["host"])[rng.random(3) < 0.15]
        offers = learner.end_epoch((epoch + 1) * EPOCH, held, reference, stage)
        for (host, service), habit in list(habits.items()):
            habit.end_epoch(reference.similar(service, True), host in held, stage.learning, stage.provisional)
            usual = learner.usual(host, service)
            assert usual == pytest.approx(habit.habit, abs=1e-3) if habit.formed else usual is None
            if not habit.formed and all(peak is None for peak in habit.waiting):
                del habits[host, service]
        waiting += [(epoch, *key, points[chosen(*key, own)]) for key, own in minutes.items()]
        far = [(host, minute) for _, host, minute, point in waiting if not is_plausible(point)]
        waiting = [
            (made_in, host, minute, point)
            for made_in, host, minute, point in waiting
            if host not in held
            and not (is_plausible(point) and any(host == h and abs(minute - m) <= 10 for h, m in far))
        ]
        due = [offer for offer in waiting if stage.learning or epoch - offer[0] >= 2]
        waiting = [offer for offer in waiting if not stage.learning and epoch - offer[0] < 2]
        age = (epoch + 1) * EPOCH / (3 * DAY)
        due = sorted(
            (math.log(-math.log(draw(host, minute, 0))) - age, p.tolist()) for _, host, minute, p in due
        )
        offers = np.sort(offers, order="priority")
        assert offers["priority"].tolist() == pytest.approx([priority for priority, _ in due])
        assert offers["point"].tolist() == [point for _, point in due]
        assert plausible(offers).tolist() == [is_plausible(point) for _, point in due]
    assert any(habit.formed for habit in habits.values())


@given(seeds, st.sampled_from([5, 19, 20, 60]), st.booleans())
def test_cohorts(seed, hosts, inside):
    census, service = np.zeros(hosts, CENSUS), join_service("tcp", 445, inside)
    census["habit"] = np.random.default_rng(seed).exponential(3, (hosts, 5))
    census["service"], census["home"] = service, True
    cohorts = cohort_ceilings(census).view(COHORT)
    expected = slow.cohort(census["habit"], from_plain(30, 1.5, 2, 3, 5e6), inside)
    assert cohorts["ceiling"][cohort_of(cohorts, service, True)] == pytest.approx(expected, abs=1e-5)


@given(seeds)
def test_thinning_out(seed):
    rng, habits, table = np.random.default_rng(seed), np.zeros(79, HABIT), new_table(HABIT, 79)
    habits["key"], habits["home"] = scrambled(range(79)), rng.random(79) < rng.random()
    habits["epochs"], habits["seen"] = rng.integers(50, size=79), rng.integers(9 * DAY, size=79)
    put_all(table, habits)
    thin_out(table, 9 * DAY)
    worth = habits["epochs"] * np.where(habits["home"], 4, 1) / (1 + (9 * DAY - habits["seen"]) / DAY)
    kept, least = np.ones(79, bool), 0
    while kept.sum() > 59 or (kept & ~habits["home"]).sum() > 30:
        kept &= (worth > least) | (habits["home"] & (kept.sum() <= 59))
        least = 2 * least + 1
    assert set(used_rows(table)["key"].tolist()) - {0} == set(habits["key"][kept].tolist())


@given(seeds)
def test_grouping(seed):
    rng = np.random.default_rng(seed)
    hosts, starts = rng.integers(3, size=80), np.cumsum(rng.exponential(8e6, 80)).astype(np.int64)
    distances = (rng.exponential(3, 80) * (rng.random(80) < 0.8)).astype(np.float32)
    got = group(hosts, starts, distances)
    for host in range(3):
        rows = np.flatnonzero((hosts == host) & (distances > 0))
        assert got[rows] == pytest.approx(
            slow.evidence((starts[row], distances[row], False) for row in rows), 1e-4
        )


def test_the_papers_priorities():
    flows, _ = traffic(0)
    profile, learner = profile_for(settings(profile="paper")), UniformLearner()
    reference, stage = profile.reference(Learned()), Stage(0, True, True, False)
    points = np.zeros((len(flows), 2, 5), np.float32)
    for rows in np.split(np.arange(len(flows)), [7, 300]):
        learner.place(flows, rows, features_of(flows), points, reference, stage)
    drawn = [draw(flow["host"], flow["start"], number) for number, flow in enumerate(flows)]
    assert learner.end_epoch(0, NOBODY, reference, stage).view(SAMPLE)["priority"].tolist() == sorted(drawn)


@given(st.lists(st.integers(0, 2**20) | st.integers(0, 2**63), min_size=1, max_size=40))
def test_ranges_of_peers(peers):
    row, spans = np.zeros(1, record(**RANGE_FIELDS))[0], []
    for peer in peers:
        row["merged"] |= note_peer(row["ranges"], row["range_flows"], np.uint64(0), np.uint64(peer))
        if not any(first <= peer <= last for first, last in spans):
            spans = sorted([*spans, (peer, peer)])
        if len(spans) > 8:
            at = min(range(8), key=lambda slot: float(spans[slot + 1][0] - spans[slot][1]))
            spans[at : at + 2] = [(spans[at][0], spans[at + 1][1])]
    assert [tuple(span) for span in row["ranges"][: len(spans), 1::2].tolist()] == spans
    networks = list(map(str, peer_networks(row)))
    outside = [peer for peer in peers if not any(lies_within(address_text(0, peer), n) for n in networks)]
    assert len(outside) <= 0.05 * len(peers)
    inside = [[0, peer] for peer in peers if peer not in outside]
    assert within(peer_networks(row), [[0, peer] for peer in peers]) == inside


@given(st.integers(0, 2**16), st.integers(1, 2**12))
def test_a_range_of_blocks_is_given_as_the_fewest_networks_or_else_as_one(block, blocks):
    first, last = IPv6Address(256 * block), IPv6Address(256 * (block + blocks) - 1)
    row = np.zeros(1, record(**RANGE_FIELDS))[0]
    row["ranges"][0], row["range_flows"][0] = (0, int(first), 0, int(last)), 1
    exact, found = (
        list(summarize_address_range(first, last)),
        [ip_network(str(n)) for n in peer_networks(row)],
    )
    if len(exact) <= 4:
        assert found == exact
    else:
        assert len(found) == 1 and first in found[0] and last in found[0]
