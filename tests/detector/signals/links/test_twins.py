"""The kernels that record, count and forget links, against lists and sets."""

from collections import defaultdict
from itertools import pairwise
from math import log2
from random import Random
from statistics import fmean

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from detector.signals.links.forgetting import _Idle, _sweep, expire
from detector.signals.links.prevalence import USE, own_use, summed, take_due
from detector.signals.links.recording import record_flows
from detector.signals.links.routine import network_key
from detector.signals.links.tables import DAY, HOUR, MINUTE, MONTH, new_store
from stream_features.flows import ANSWERED, REFUSED, SECOND, UNANSWERED, UNKNOWN
from stream_features.networks import network_bits
from stream_features.packing import FLOW, key_of_host
from stream_features.services import join_service
from stream_features.table import row_of, size, used_rows

seeds = st.integers(0, 10**6)
HOSTS = [key_of_host(f"10.0.0.{number}", None) for number in range(1, 6)]
NETWORKS = {
    **dict.fromkeys(["203.0.113.9", "203.0.113.200"], "203.0.113.0"),
    **dict.fromkeys(["2001:db8:1:2::9", "2001:db8:1:ff::1"], "2001:db8:1::"),
    "203.0.112.9": "203.0.112.0",
    "2001:db8:2::9": "2001:db8:2::",
}
PEERS = list(NETWORKS)
PEER_AT = {network_bits(peer)[:2]: peer for peer in PEERS}


def key_of(address):
    with np.errstate(over="ignore"):
        return network_key(*map(np.uint64, network_bits(address)[:2]))


def call(second, host=HOSTS[0], peer=PEERS[0], outcome=ANSWERED, seconds=0, sent=100, received=100):
    """Logged as it begins, so that every time is the same."""
    times = dict.fromkeys(("start", "clock", "now"), round(second * SECOND))
    hi, lo = network_bits(peer)[:2]
    ends = {"host": host, "home": True, "peer": PEERS.index(peer) + 1, "peer_hi": hi, "peer_lo": lo}
    sizes = {"duration": seconds * SECOND, "sent": sent, "received": received}
    return times | ends | sizes | {"outcome": outcome, "service": join_service("tcp", 443)}


def record(store, calls):
    flows, rows = np.zeros(len(calls), FLOW), np.arange(len(calls))
    for name in calls[0]:
        flows[name] = np.array([each[name] for each in calls], FLOW[name])
    while len(rows):
        rows = rows[record_flows(store, flows, rows, None) :]
        store.state["sampled"] = 0
    return store


def some_calls(rng, pauses, count=80):
    second, calls = 1000, []
    for _ in range(count):
        second += rng.choice(pauses)
        outcome = rng.choice([ANSWERED, UNKNOWN, REFUSED, UNANSWERED, UNANSWERED])
        seconds = rng.choice([0] * 12 + [1499, 1500])
        calls.append(call(second, rng.choice(HOSTS), rng.choice(PEERS), outcome, seconds))
    return calls


def pair_of(flow):
    return int(flow["host"]), PEER_AT[int(flow["peer_hi"]), int(flow["peer_lo"])]


def by_pair(calls):
    pairs = defaultdict(list)
    for each in calls:
        pairs[pair_of(each)].append(each)
    return pairs


def is_session(each):
    return each["duration"] >= 25 * MINUTE * SECOND and each["outcome"] not in (REFUSED, UNANSWERED)


def slow_beats(calls):
    """None until a link enters the hunt. From there on a call counts by its gap, up to a minute."""
    counted = []
    for place, each in enumerate(calls):
        if not counted or each["start"] - counted[-1] >= MINUTE * SECOND:
            counted.append(each["start"])
        if len(counted) == 3 or is_session(each):
            gaps = [(b["start"] - a["start"]) / SECOND for a, b in pairwise(calls[place:])]
            return len(counted) + sum(min(gap / MINUTE, 1) for gap in gaps)
    return None


def live(table, key="key"):
    rows = used_rows(table)
    return rows[rows[key] != 0]


def chain(links, row, field, end=0):
    """The rows of a list or a ring, with any repeats that a broken one makes."""
    rows = []
    while row and len(rows) <= len(links):
        rows.append(int(row))
        if (row := links[row][field]) == end:
            break
    return rows


def assert_lists_are_whole(store):
    links = used_rows(store.links)
    taken = links["network"] != 0
    due = chain(links, store.state["first_due"][0], "next_due")
    assert sorted(due) == np.flatnonzero(taken & links["due"]).tolist()
    for host in live(store.hosts):
        ring = chain(links, host["link"], "sibling", host["link"])
        assert sorted(ring) == np.flatnonzero(taken & (links["host"] == host["key"])).tolist()


@given(seeds)
def test_who_earns_a_row_and_who_uses_a_network(seed):
    assert len({host >> 58 for host in HOSTS}) == len(HOSTS)  # or two would count as one
    rng = Random(seed)
    calls = some_calls(rng, [0, 1, 15, 30, 60, 600, DAY // 2], rng.choice([20, 150]))
    store, rows, users, callers = record(new_store(10**5), calls), {}, defaultdict(set), defaultdict(set)
    for (host, peer), own in by_pair(calls).items():
        beats = slow_beats(own)
        lasts = any(map(is_session, own)) or (beats or 0) >= 6
        if beats:
            rows[host, peer] = pytest.approx(beats, 1e-5), len(own), lasts
        if lasts or any(each["outcome"] in (ANSWERED, UNKNOWN) for each in own):
            users[NETWORKS[peer]].add(host)
        if lasts:
            callers[NETWORKS[peer]].add(host)
    assert {pair_of(r): (r["beats"], r["flows"], r["due"]) for r in live(store.links, "network")} == rows
    use = own_use(store.networks, np.array([key_of(name) for name in {*NETWORKS.values(), "198.51.100.0"}]))
    assert {row["network"]: (row["users"], row["callers"]) for row in use} == {
        key_of(name): (len(hosts), len(callers[name])) for name, hosts in users.items()
    }
    assert_lists_are_whole(store)


def slow_trend(amounts):
    """The mean logarithm, and how far each lies from the nearer of the two before it."""
    logs = [log2(amount) for amount in amounts]
    misses = [min(abs(logs[n] - old) for old in logs[max(n - 2, 0) : n]) for n in range(1, len(logs))]
    return pytest.approx((fmean(logs), fmean(misses)), abs=1e-4)


@given(seeds)
def test_a_young_links_trends_are_plain_means(seed):
    """Until there are 64 values, and while none is four times another."""
    rng, second, calls = Random(seed), 1120, []
    for _ in range(rng.randint(3, 60)):
        outcome = rng.choice([ANSWERED, UNKNOWN, REFUSED, UNANSWERED])
        calls.append(call(second, outcome=outcome, sent=rng.randint(0, 190), received=rng.randint(500, 2000)))
        second += rng.randint(30, 119)
    (link,) = live(record(new_store(10**5), [call(1000), call(1060), *calls]).links, "network")
    gaps = [(b["start"] - a["start"]) / SECOND for a, b in pairwise(calls)]
    assert (link["gaps"]["level"], link["gaps"]["scatter"]) == slow_trend(gaps)
    for way in ("sent", "received"):
        trend = link[f"{way}_sizes"]
        assert (trend["level"], trend["scatter"]) == slow_trend([each[way] + 64 for each in calls])
    failed = fmean(each["outcome"] in (REFUSED, UNANSWERED) for each in calls)
    assert link["unanswered"] == pytest.approx(failed, abs=1e-5)


@given(st.lists(st.lists(st.integers(0, 2**64 - 1), min_size=2, max_size=2), min_size=1, max_size=6))
def test_users_are_the_bits_of_two_months_and_add_over_shards(shards):
    parts, keys = [], np.array([key_of(PEERS[0])])
    for born, (now, earlier) in enumerate(shards):
        store = record(new_store(10**5), [call(1000 + born)])
        (network,) = used_rows(store.networks)[1:]
        network["users"], network["earlier_users"], network["callers"] = now, earlier, now
        parts.append(own_use(store.networks, keys))
    users = sum((now | earlier).bit_count() for now, earlier in shards)
    assert summed(parts).tolist() == [(keys[0], 1000, users, sum(now.bit_count() for now, _ in shards))]


@given(seeds)
def test_due_links_ask_wait_and_are_scored(seed):
    rng, store, clock, epoch = Random(seed), new_store(10**5), 40 * DAY, 100
    links, state, rows = store.links.rows, store.state[0], range(1, rng.randint(2, 40))
    state["epoch"], known = epoch, sorted(rng.sample([1, 2, 3, 5, 2**63, 2**64 - 1], rng.randint(0, 6)))
    answers = {key: (rng.randint(0, clock), rng.choice([1, 16, 17]), rng.randint(0, 1)) for key in known}
    to_score, to_ask, waiting, after = [], [], [], {}
    for row in rows:
        network = rng.choice([1, 2, 3, 4, 5, 2**63, 2**64 - 1])
        age, silence = rng.choice([600, 2 * HOUR, 9 * DAY]), rng.choice([0, 300, DAY - 1, DAY])
        users, asked = rng.choice([0, 1, 16, 17]), rng.choice([0, 0, epoch - 8, epoch - 9])
        heard, rested = rng.choice([600, 601, HOUR, HOUR + 1, 6 * HOUR, 6 * HOUR + 1]), rng.random() < 0.5
        link = links[row]
        link["network"], link["born"], link["seen"] = network, clock - age, clock - silence
        link["users"], link["asked"], link["answered_at"] = users, asked, clock - heard
        link["due"], link["due_at"] = True, clock - silence + (not rested)
        link["open_until"] = clock + (is_open := rng.random() < 0.3)
        link["next_due"], state["first_due"] = state["first_due"], row

        born, callers = 0, 0
        if network in answers:
            (born, users, callers), asked = answers[network], 0
            to_score.append(row)
        else:
            to_score += [row] * bool(users and rested)
            is_outdated = heard > 6 * HOUR or (heard > 10 * MINUTE and heard > age / 2)
            if (is_outdated or not users) and asked != epoch - 8:
                to_ask.append(network)
                asked = epoch
        waiting += [row] * bool(asked and silence < DAY)
        rest = DAY if users > 16 and not is_open else min(age // 24, HOUR)
        after[row] = born, users, callers, asked, clock + rest, row in waiting

    ready, asks = np.zeros(len(rows), np.int64), np.zeros(len(rows), np.uint64)
    use = np.array([(key, *answer) for key, answer in answers.items()], USE)
    readied, asking = take_due(store, use, clock, ready, asks)
    assert (sorted(ready[:readied]), sorted(asks[:asking].tolist())) == (to_score, sorted(to_ask))
    assert sorted(chain(links, state["first_due"], "next_due")) == waiting
    names = ["network_born", "users", "callers", "asked", "due_at", "due"]
    assert {row: links[names][row].item() for row in rows} == after


@given(seeds)
def test_a_sweep_keeps_what_is_worth_its_silence_and_all_that_this_needs(seed):
    rng = Random(seed)
    calls = some_calls(rng, [60, 600, HOUR, 2 * DAY], 100)
    store, clock = record(new_store(10**5), calls), calls[-1]["clock"] // SECOND + rng.choice([0, DAY, MONTH])
    idle = _Idle(*(rng.choice([-1, HOUR, 3 * DAY, MONTH]) for _ in range(3)))
    worth, links = rng.choice([0.0, 1.0, 2.0]), {pair_of(row): row for row in live(store.links, "network")}
    silences = {pair: clock - own[-1]["clock"] // SECOND for pair, own in by_pair(calls).items()}
    kept = {
        pair
        for pair, link in links.items()
        if silences[pair] <= 30 * DAY
        and link["beats"] + link["held"] / 240 >= worth * (1 + silences[pair] / DAY)
    }
    contacts = kept | {pair for pair in silences.keys() - links.keys() if silences[pair] <= idle.contacts}
    hosts = {pair[0] for pair, silence in silences.items() if pair in kept or silence <= idle.hosts}
    networks = set()
    for row in live(store.networks):
        matters = idle.networks >= 0 and (row["callers"] or int(row["users"]).bit_count() > 1)
        # `seen` is one more than the time, as 0 stands for never.
        if clock - (row["seen"] - 1) <= idle.networks + (2 * DAY + 1 if matters else 0):
            networks.add(row["key"])

    _sweep(store, clock, idle, worth)
    assert {pair_of(row) for row in live(store.links, "network")} == kept and size(store.links) == len(kept)
    assert sorted(clock - live(store.contacts)["born"]) == sorted(
        clock - by_pair(calls)[pair][0]["clock"] // SECOND for pair in contacts
    )
    assert set(live(store.hosts)["key"].tolist()) == hosts and set(live(store.networks)["key"]) == networks
    assert all(row_of(store.contacts, row["topic"]) == row["contact"] for row in live(store.links, "network"))
    assert_lists_are_whole(store)


@given(st.lists(st.tuples(st.integers(0, 89), st.sampled_from(HOSTS[1:])), max_size=8))
def test_a_network_counts_the_users_of_this_month_and_the_last(visits):
    store, keys = new_store(10**5), np.array([key_of(PEERS[0])])
    visits = [*visits, *((day, HOSTS[0]) for day in range(0, 90, 10))]
    for today in sorted({day for day, _ in visits}):
        expire(store, today * DAY)
        record(store, [call(today * DAY + HOUR, host) for day, host in visits if day == today])
        users = {host for day, host in visits if day <= today and today // 30 - day // 30 <= 1}
        assert own_use(store.networks, keys)["users"].tolist() == [len(users)]
