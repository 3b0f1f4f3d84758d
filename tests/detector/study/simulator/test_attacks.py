from datetime import UTC, datetime, timedelta
from ipaddress import ip_address, ip_network

import numpy as np
import polars as pl
import pytest

from detector.study.simulator import KINDS, Attack, worm
from stream_features.errors import UserError
from stream_features.flows import SCHEMA

START = datetime(2026, 3, 3, 11, tzinfo=UTC)
HOST = "10.0.16.10"


def seconds(flows):
    return (flows["start"].to_numpy() - START.timestamp() * 1e6) / 1e6


@pytest.mark.parametrize(
    ("kind", "count", "peers", "ports", "length"),
    [
        ("sweep", 1000, 1000, 1, 100),
        ("port_scan", 1000, 1, 1000, 50),
        ("slow_sweep", 360, 360, 1, 1800),
        ("brute_force", 600, 1, 1, 600),
        ("flood", 12_000, 1, 1, 60),
        ("dns_tunnel", 3000, 1, 1, 600),
        ("beacon", 120, 1, 1, 3600),
        ("day_long", 43_200, 43_200, 1, 86_400),
        ("ramp", 6750, 6750, 1, 21_600),
        ("long_upload", 1, 1, 1, 0),
    ],
)
def test_an_attack_has_its_documented_shape(kind, count, peers, ports, length):
    flows = Attack(kind, HOST, START).flows(0)
    assert (flows.height, flows["peer"].n_unique(), flows["port"].n_unique()) == (count, peers, ports)
    assert seconds(flows)[-1] == pytest.approx(length, rel=0.05)


@pytest.mark.parametrize("host", [HOST, "fd00:10::5"])
@pytest.mark.parametrize("kind", KINDS)
def test_an_attack_is_labelled_seeded_and_never_aimed_at_its_own_host(kind, host):
    attack = Attack.varied(kind, host, START, np.random.default_rng(0))
    flows = attack.flows(1)
    assert flows.schema == SCHEMA
    assert flows.equals(attack.flows(1))
    assert not flows.equals(attack.flows(2))
    assert flows.select("host", "label").unique().rows() == [(host, kind)]
    assert flows["start"].is_sorted()
    assert seconds(flows)[0] == 0
    assert host not in flows["peer"]
    assert (flows["peer"].str.contains(":") == (":" in host)).all()


@pytest.mark.parametrize("kind", ["upload", "long_upload", "beacon", "spam"])
def test_what_leaves_the_network_goes_to_addresses_set_aside(kind):
    peers = map(ip_address, Attack(kind, HOST, START).flows(0)["peer"].unique())
    assert all(peer in ip_network("203.0.113.0/24") or peer in ip_network("198.18.0.0/15") for peer in peers)


def test_varied_attacks_differ_in_rate_size_and_port():
    rng = np.random.default_rng(0)
    sweeps = [Attack.varied("sweep", HOST, START, rng).flows(0) for _ in range(30)]
    sizes, rates = zip(*((flows.height, flows.height / seconds(flows)[-1]) for flows in sweeps), strict=True)
    assert 500 <= min(sizes) < 700 < 1500 < max(sizes) <= 2000
    assert 4.8 < min(rates) < 7 < 15 < max(rates) < 21
    assert len({flows["port"][0] for flows in sweeps}) >= 5


@pytest.mark.parametrize(("kind", "gaps", "hours"), [("beacon", (5, 60), 1), ("slow_beacon", (60, 1200), 8)])
def test_varied_beacons_last_as_long_at_any_interval_jitter_and_size(kind, gaps, hours):
    rng = np.random.default_rng(0)
    beacons = [Attack.varied(kind, HOST, START, rng).flows(0) for _ in range(40)]
    steps = [np.diff(seconds(flows)) for flows in beacons]
    means, jitters = [step.mean() for step in steps], [step.max() / step.mean() - 1 for step in steps]
    assert 0.9 * gaps[0] < min(means) < 1.5 * gaps[0] < gaps[1] / 1.5 < max(means) < 1.1 * gaps[1]
    assert min(jitters) < 0.05 < 0.25 < max(jitters)
    assert all(seconds(flows)[-1] == pytest.approx(hours * 3600, rel=0.2) for flows in beacons)
    sizes = [flows["bytes_sent"].median() for flows in beacons]
    assert max(sizes) > 20 * min(sizes)


def test_a_split_upload_sends_the_same_total_in_small_pieces_of_any_size():
    rng = np.random.default_rng(0)
    for _ in range(20):
        flows = Attack.varied("split_upload", HOST, START, rng).flows(0)
        assert flows["bytes_sent"].sum() == pytest.approx(5e8, rel=0.02)
        assert flows["bytes_sent"].max() < 5e6
        assert seconds(flows)[-1] < 3800


def test_an_upload_grows_in_bytes_not_in_flows():
    flows = Attack("upload", HOST, START, size=2).flows(0)
    assert flows.height == 5
    assert flows["bytes_sent"].sum() == pytest.approx(2e9, rel=0.1)


def test_a_ramp_starts_too_slowly_to_see():
    hourly = np.histogram(seconds(Attack("ramp", HOST, START).flows(0)), 6)[0]
    assert hourly[0] < 30
    assert (hourly[1:] > 2 * hourly[:-1]).all()


def test_a_recording_keeps_its_rhythm_and_peers_on_another_host():
    recording = Attack("spam", "10.0.0.99", START - timedelta(days=9)).flows(0).with_columns(uid=pl.lit("C1"))
    flows = Attack("spam", HOST, START, recording=recording).flows(0)
    assert flows["start"].diff().equals(recording["start"].diff())
    assert flows["peer"].equals(recording["peer"])
    assert flows.select("host", "host_lo", "uid").unique().rows() == [(HOST, 0xFFFF_0A00_100A, None)]


def test_a_worm_takes_every_host_within_its_time():
    attacks = worm(["10.0.0.1", "10.0.0.2", "10.0.0.3"], START)
    assert [(one.start - START).seconds // 60 for one in attacks] == [0, 37, 60]


def test_an_unknown_kind_is_refused_with_the_choices():
    with pytest.raises(UserError, match=r"unknown attack 'swoop'.*sweep"):
        Attack("swoop", HOST, START)
