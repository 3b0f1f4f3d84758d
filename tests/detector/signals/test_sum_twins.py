"""The limits and weights of `volume` and `lateral`, against the rules in docs/inside.md."""

from collections import defaultdict
from random import Random
from statistics import fmean

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from detector.signals.base import DAY, EPOCH
from detector.signals.lateral import entering
from detector.signals.lateral.entering import ENTERED, TRIED, note_flows, weigh_in_hindsight
from detector.signals.sums import habits
from detector.signals.sums.rows import HOUR, STATE, SUM, YOUTH
from detector.signals.sums.votes import COUNT
from detector.signals.volume.summing import DOWNLOAD, GB, MB, TAKEN_OUT, UPLOAD, UPLOADS, add_flows
from stream_features.flows import ANSWERED, REFUSED, UNANSWERED, UNKNOWN
from stream_features.kernels import mix
from stream_features.networks import network_bits
from stream_features.packing import FLOW
from stream_features.services import join_service
from stream_features.table import new_table, put_all, row_of, size, used_rows

seeds = st.integers(0, 10**6)
FIRST, NO_VOTES = np.arange(1), np.zeros(0, COUNT)
HOME = [f"10.0.0.{number}" for number in range(1, 13)]
NETWORKS = {
    **dict.fromkeys(["203.0.113.9", "203.0.113.200"], "203.0.113.0/24"),
    **dict.fromkeys(["2001:db8:1:2::9", "2001:db8:1:ff::1"], "2001:db8:1::/48"),
    "203.0.112.9": "203.0.112.0/24",
    "2001:db8:2::9": "2001:db8:2::/48",
}
LEAST = {
    UPLOAD: (250 * MB, 250 * MB),
    UPLOADS: (350 * MB, 1 * GB),
    DOWNLOAD: (10 * GB, 20 * GB),
    TAKEN_OUT: (1 * GB, 2 * GB),
}
WAYS = {139: entering.SMB, 445: entering.SMB, 135: entering.RPC, 3389: entering.RDP, 22: entering.SSH}
WAYS |= {5985: entering.WINRM, 5986: entering.WINRM, 5900: entering.VNC, 23: entering.TELNET}


def hashed(*parts):
    with np.errstate(over="ignore"):
        return int(mix(*parts))


def key_of(address):
    return hashed(hashed(*network_bits(address)[:2]), 0)


def flow_of(host, peer, epoch, port=443, proto="tcp", **more):
    flow = np.zeros(1, FLOW)
    for end, address in (("host", host), ("peer", peer)):
        flow[f"{end}_hi"], flow[f"{end}_lo"] = network_bits(address)[:2]
    flow["host"], flow["peer"] = key_of(host), hashed(*network_bits(peer)[:2])
    flow["home"], flow["peer_home"] = host in HOME, peer in HOME
    flow["start"] = flow["clock"] = flow["now"] = epoch * EPOCH
    flow["service"] = join_service(proto, port, peer in HOME)
    for name, value in more.items():
        flow[name] = value
    return flow


def as_counts(votes):
    return np.array([(key, hosts, 0) for key, hosts in sorted(votes.items())], COUNT)


def new_state():
    """Past the first two days, when every rule is in force."""
    state = np.zeros(1, STATE)
    state["age"], state["least_weight"] = YOUTH, 0.5
    return state


def wait(rng, sums, state):
    """Some epochs pass, in which nothing is learned. Returns the present one."""
    before = int(state["age"][0])
    state["age"] = now = before + rng.choice([0] * 8 + [1, 1, 5, 12, 13, 140])
    for _ in range(before // 12, now // 12):
        habits.begin_hour(used_rows(sums))
    return now


def sums_of(sums, host, subject):
    rows = used_rows(sums)
    return rows[(rows["host"] == key_of(host)) & (rows["subject"] == subject)]


def slow_sums(parts, now, limits):
    """The hour, the day and the weight, of (epoch, amount, duration, whether another rule judges it)."""
    hour = sum(amount * min(1, HOUR / max(took, 1)) for at, amount, took, _ in parts if now - at <= 12)
    shares = [
        (now // 12 - at // 12, amount * min(1, DAY / max(took, 1)), judged)
        for at, amount, took, judged in parts
    ]
    day = sum(share for ago, share, _ in shares if ago < 24)

    def left_out(hours):
        return min(max((share for ago, share, judged in shares if judged and ago < hours), default=0), GB)

    return hour, day, max((hour - left_out(2)) / limits[0], (day - left_out(24)) / limits[1])


def figures(row):
    return pytest.approx((float(row["hour"]), float(row["day"]), float(row["weight"])), 1e-4, 1e-4)


@settings(max_examples=30)
@given(seeds)
def test_which_bytes_go_to_which_sum_and_what_they_weigh(seed):
    rng, sums, state, parts = Random(seed), new_table(SUM, 100), new_state(), defaultdict(list)
    for _ in range(40):
        now = wait(rng, sums, state)
        host, peer = (
            rng.choice([HOME[0], HOME[0], HOME[1], "198.51.100.1"]),
            rng.choice([*NETWORKS, *HOME[2:5]]),
        )
        sent, received = (rng.choice([-1, 0, 1, 2, 3, 90, 400, 3000]) for _ in range(2))
        sent, received = (count * 10**6 if count > 0 else count for count in (sent, received))
        took = rng.choice([-1, 0, HOUR, 4 * HOUR, 3 * DAY])
        interim, continued = rng.random() < 0.2, rng.random() < 0.2
        port = rng.choice([443, 443, 445, 2049])
        marks = {"port": port, "duration": took, "interim": interim, "continued": continued}
        before = used_rows(sums).tobytes()
        add_flows(
            sums, state, NO_VOTES, flow_of(host, peer, now, sent=sent, received=received, **marks), FIRST
        )

        if peer in HOME:
            subject, place, amount, back = DOWNLOAD if host in HOME else TAKEN_OUT, peer, received, sent
            back *= port == 443
        else:
            subject, place, amount, back = UPLOAD if host in HOME else None, NETWORKS[peer], sent, received
        if subject is None or amount <= 0 or back >= amount / 2:
            assert used_rows(sums).tobytes() == before
            continue
        part = now, amount, 0 if continued else took, subject == UPLOAD and not interim
        parts[host, subject, place].append(part)
        expected = slow_sums(parts[host, subject, place], now, LEAST[subject])
        rows, (hi, lo, *_) = sums_of(sums, host, subject), network_bits(peer)
        (row,) = rows[((rows["peer_hi"] == hi) & (rows["peer_lo"] == lo)).any(axis=1)]
        assert expected == figures(row)
        if subject == UPLOAD and expected[2] < 1:  # else it is raised by itself
            parts[host, UPLOADS].append(part)
            (row,) = sums_of(sums, host, UPLOADS)
            assert slow_sums(parts[host, UPLOADS], now, LEAST[UPLOADS]) == figures(row)
    assert size(sums) == len(parts)


@pytest.mark.parametrize("subject", [UPLOAD, DOWNLOAD, TAKEN_OUT])
@given(seed=seeds)
def test_a_limit_is_the_highest_of_the_least_the_habit_and_the_cohort(subject, seed):
    rng = Random(seed)
    usual = [rng.choice([0, 0, 0, 50 * MB, GB, 50 * GB]) for _ in range(4)]
    # A host at level n moves 2**n MB a day.
    levels = sorted((rng.randint(0, 16) for _ in range(rng.choice([0, 2, 3, 8, 45, 100]))), reverse=True)
    host, peer = {UPLOAD: (HOME[0], "203.0.113.9"), DOWNLOAD: HOME[:2]}.get(subject, ("203.0.113.9", HOME[0]))
    sums, state, way = new_table(SUM, 100), new_state(), "sent" if subject == UPLOAD else "received"
    flow = flow_of(host, peer, YOUTH, interim=True, **{way: 10**7})
    add_flows(sums, state, NO_VOTES, flow, FIRST)
    row, odd = sums.rows[1], sums.rows[2]
    row["usual_hour"], row["usual_day"] = usual[:2]
    if subject == UPLOAD:
        odd["usual_hour"], odd["usual_day"] = usual[2:]
    votes = {int(row["cohort"]) + n: sum(level >= n for level in levels) for n in range(17)}
    add_flows(sums, state, as_counts(votes), flow, FIRST)

    is_shared = len(levels) >= 3
    cohort = 8 * MB * 2 ** levels[max(3, len(levels) // 10) - 1] if is_shared else 0
    leeway = 10 if is_shared and subject != DOWNLOAD else 1
    limits = [
        max(leeway * least, cohort, 3 * own, 3 * hosts * (subject == UPLOAD))
        for least, own, hosts in zip(LEAST[subject], usual[:2], usual[2:], strict=True)
    ]
    assert row["weight"] == pytest.approx(20 * MB / min(limits), 1e-5)


@pytest.mark.parametrize("each", [2000, 40_000, 300_000])
def test_sampled_small_flows_add_up_to_within_a_few_percent(each):
    sums, state, count = new_table(SUM, 100), new_state(), 200 * 10**6 // each
    flows = np.repeat(flow_of(HOME[0], HOME[1], YOUTH, received=each), count)
    flows["start"] += 1000 * np.arange(count)
    assert add_flows(sums, state, NO_VOTES, flows, np.arange(count))[0] == count
    assert sums.rows[1]["day"] == pytest.approx(count * each, 0.05)


def rarity(clients):
    return 1 if clients < 3 else (3 / (clients + 1)) ** 2


def lateral_store():
    hosts, links = new_table(entering.HOST, 20), new_table(entering.LINK, 200)
    rest = np.zeros(500, np.uint64), np.zeros(4, entering.ENTRY), np.zeros(1, np.int64)
    return entering.Store(hosts, links, new_table(SUM, 100), new_state(), *rest)


@settings(max_examples=30)
@given(seeds)
def test_what_a_first_flow_is_worth_and_who_counts_as_a_client(seed):
    rng, store, peers = Random(seed), lateral_store(), HOME[:5]
    clients = {(peer, way): rng.choice([0, 0, 2, 3, 4, 8, 9]) for peer in peers for way in WAYS.values()}
    roamers, everyone = rng.choice([(0, 9), (4, 8), (5, 20), (5, 24), (10, 40)])
    votes = {key_of(peer) + way: hosts for (peer, way), hosts in clients.items()}
    threats, by_way = rng.choice([0, 0, 1]), {way: rng.choice([0, 2, 3, 4]) for way in WAYS.values()}
    of_all = {1: everyone, 2: roamers, 3: threats} | {4 * way: hosts for way, hosts in by_way.items()}
    counts, is_meshed = as_counts(votes | of_all), roamers - threats >= max(5, everyone / 4)
    used, latest, parts, voted = defaultdict(set), {}, defaultdict(list), set()
    for _ in range(40):
        now = wait(rng, store.sums, store.state)
        host, peer = rng.choice([*HOME[:2] * 4, "203.0.113.9"]), rng.choice([*peers, "203.0.112.9"])
        port, proto = rng.choice([*WAYS, 443, 1433, 7680, 50_000, None]), rng.choice(["tcp"] * 9 + ["udp"])
        outcome, received = rng.choice(
            [(ANSWERED, 900), (ANSWERED, 54), (UNKNOWN, -1), (UNKNOWN, 0), (REFUSED, 40), (UNANSWERED, -1)]
        )
        sent, before = rng.choice([60, 600, 601]), used_rows(store.sums).tobytes()
        flow = flow_of(host, peer, now, port, proto, outcome=outcome, sent=sent, received=received)
        note_flows(store, counts, flow, FIRST)

        is_inside = proto == "tcp" and host != peer and {host, peer} <= {*HOME}
        worth, way = 0, WAYS.get(port) if is_inside else None
        subject = TRIED if sent <= 600 and (outcome in (REFUSED, UNANSWERED) or not received) else ENTERED
        subject = TRIED if (sent, received) == (60, 54) else subject
        if way and subject == ENTERED:
            voted.add((host, key_of(peer) + way))
        if way and way not in used[host, peer, subject] | used[host, peer, ENTERED]:
            is_further = used[host, peer, subject] - {"other"} and now - latest[host, peer] < 12
            worth = rarity(clients[peer, way]) * (0.25 if is_further else 0.4 if port == 22 else 1)
            used[host, peer, subject].add(way)
            latest[host, peer] = now
        elif is_inside and port in (443, 1433):
            if subject == TRIED and not used[host, peer, ENTERED] and "other" not in used[host, peer, TRIED]:
                worth, latest[host, peer] = 0.2, now
            used[host, peer, subject].add("other")
        if worth < 0.1:
            assert used_rows(store.sums).tobytes() == before
            continue
        leeway = 4 if is_meshed and subject == ENTERED else 1
        is_unusual_way = leeway > 1 and by_way[way] < max(3, everyone // 10)
        parts[host, subject].append((now, worth * (leeway if is_unusual_way else 1), 0, False))
        (row,) = sums_of(store.sums, host, subject)
        assert slow_sums(parts[host, subject], now, (3.5 * leeway, 11.5 * leeway)) == figures(row)
    assert sorted(key for key in store.ballot.tolist() if key in votes) == sorted(key for _, key in voted)


@settings(max_examples=30)
@given(seeds)
def test_a_devices_first_login_to_a_server_of_many(seed):
    rng, (host, server) = Random(seed), HOME[:2]
    for _ in range(10):
        store, port = lateral_store(), rng.choice(list(WAYS))
        names, files, logins, printers = (rng.choice([0, 0, 2, 3, 12]) for _ in range(4))
        votes = {key_of(server) + WAYS[port]: logins, key_of(host) + entering.DEVICE: printers}
        votes |= {key_of(server) + entering.DIRECTORY: names, key_of(server) + entering.SMB: files}
        counts, others, has_logged_in = (
            as_counts(votes),
            HOME[2 : rng.choice([2, 3, 9, 12])],
            rng.random() < 0.2,
        )
        earlier = [flow_of(host, peer, YOUTH) for peer in (server, *others)]
        earlier += [flow_of(host, HOME[2], YOUTH, 22, sent=900, received=900)] * has_logged_in
        for flow in earlier:
            note_flows(store, counts, flow, FIRST)
        store.state["age"] = now = YOUTH + rng.choice([23, 24, 100])
        found = note_flows(store, counts, flow_of(host, server, now, port, sent=900, received=900), FIRST)[2]

        peers = len({int(flow["peer"][0]) % 64 for flow in earlier})  # "about", as they are counted by a hash
        is_device = printers or (2 <= peers <= 8 and now - YOUTH >= 24)
        is_first_login = port not in (135, 139, 445) and not has_logged_in
        users = max(names, files)
        assert found == (users if is_device and is_first_login and users >= max(3, 4 * logins) else 0)


@given(st.lists(st.tuples(st.sampled_from(list(WAYS)), st.integers(0, 30)), min_size=1, max_size=11))
def test_hindsight_scales_a_sum_by_the_rarity_of_its_latest_eight_peers(visits):
    store, votes = lateral_store(), {}
    for peer, (port, clients) in zip(HOME[1:], visits, strict=False):
        store.state["age"] += 1
        note_flows(store, NO_VOTES, flow_of(HOME[0], peer, YOUTH, port, sent=900, received=900), FIRST)
        votes[key_of(peer) + WAYS[port]] = clients
    weigh_in_hindsight(sums := used_rows(store.sums)[1:], as_counts(votes))
    worth = sum(0.4 if port == 22 else 1 for port, _ in visits)
    assert sums["hourly"][0, 0] == pytest.approx(worth * fmean(map(rarity, [*votes.values()][-8:])), 1e-5)


@given(st.dictionaries(st.integers(1, 2**64 - 1), st.booleans(), max_size=40))
def test_dropping_rows_leaves_the_others_to_be_found(is_dropped):
    table, rows = new_table(entering.LINK, 40), np.zeros(len(is_dropped), entering.LINK)
    rows["key"], rows["seen"] = np.array([*is_dropped], np.uint64), [*is_dropped.values()]
    put_all(table, rows)
    for _ in range(2):  # a free row is not freed again
        habits.drop(table, used_rows(table)["seen"] == 1)
        assert {key: not row_of(table, np.uint64(key)) for key in is_dropped} == is_dropped
        assert size(table) == len(is_dropped) - sum(is_dropped.values())
