"""What one attack, or harmless traffic that looks like one, must not do to the rule."""

import numpy as np
import polars as pl
import pytest

from detector.engine import Engine
from stream_features.flows import ANSWERED, REFUSED
from tests.support.engine import (
    HOST,
    OTHER,
    STORE,
    Watch,
    addresses,
    backup,
    calm,
    made,
    merged,
    port_scan,
    settings,
    spread,
    sweep,
)


def kinds(incident):
    return {reason.kind for reason in incident.reasons}


def crowd(hosts, minute, peers, port, each):
    """Every host sweeps for five minutes."""
    count = len(hosts) * each
    sources, targets = np.tile(hosts, each), np.repeat(peers[:each], len(hosts))
    return made(f"crowd{minute}", spread(minute, 5, count), sources, targets, port)


@pytest.mark.parametrize("network", ["198.18", "10.3"], ids=["scanners", "a worm"])
def test_a_crowd_that_finds_no_room_is_not_learned_as_normal(network):
    watch = Watch()
    watch.run(150, crowd(addresses(network, range(1500)), 61, addresses("10.7", range(50)), 22, 50))
    assert watch.engine.status().baseline.epsilon == 0.34
    watch.run(158, sweep(151, port=22, count=60, minutes=5))
    assert HOST in {incident.host for incident in watch.incidents("open")}


def test_a_wave_of_scanners_is_rolled_up_and_one_far_heavier_still_stands_out():
    watch = Watch(memory_mb=512)
    wave = crowd(addresses("198.18", range(1000)), 61, addresses("10.7", range(50)), 22, 50)
    watch.run(90, wave, sweep(75, "203.0.113.5", count=5000))
    raised = {incident.host for incident in watch.incidents() if kinds(incident) != {"background_scan"}}
    assert "203.0.113.5" in raised and len(raised) < 20
    assert watch.engine.status().counters.left_out == 0


def test_hosts_left_out_are_still_counted_when_all_is_over():
    watch, hosts = Watch(), addresses("10.3", range(200))
    # The lateral signal sees only those on 445, and raises some that the density rule has no place for.
    ports = [445, 40_000, 40_000, 40_000] * 50
    watch.run(200, *(sweep(61, *each, count=150, minutes=1) for each in zip(hosts, ports, strict=True)))
    counters = watch.engine.status().counters
    raised = {change.incident.host for change in watch.changes}
    assert counters.unraised == 0 and counters.left_out == len(hosts) - len(raised) > 0


@pytest.mark.parametrize("infected", [12, 40])
def test_a_worm_during_learning_excuses_no_other_host(infected):
    worm = [sweep(10, host, count=500, minutes=10) for host in addresses("10.0", range(50, 50 + infected))]
    sharing = made(
        "smb", spread(0, 90, 9000), addresses("10.0", np.arange(9000) % 100), "10.0.9.9", 445, 900, 900
    )
    engine = Engine(settings())
    engine.process(merged(calm(0, 130, hosts=100), sharing, *worm, sweep(120, count=200)))
    assert [incident.host for incident in engine.incidents()] == [HOST]


@pytest.mark.parametrize(
    ("later", "kind"),
    [
        (backup(70, count=1), "upload"),
        (made("logins", spread(70, 4, 400), HOST, "10.0.0.9", 22, 1500, 2000), "burst"),
        (port_scan(70), "port_scan"),
    ],
    ids=["upload", "burst", "port scan"],
)
def test_a_new_behaviour_in_an_open_incident_is_a_reason_and_is_announced(later, kind):
    watch = Watch()
    watch.run(69, sweep(61, count=20_000, minutes=4))
    told = len(watch.changes)
    watch.run(76, later)
    assert watch.only().severity == "critical" and {"sweep", kind} <= kinds(watch.only())
    assert [kind in kinds(change.incident) for change in watch.changes[told:] if change.announce] == [True]


def test_a_faint_burst_of_half_an_hour_before_is_no_reason_for_an_upload():
    watch = Watch()
    browsing = made(
        "tabs", spread(61, 0.5, 260), HOST, addresses("198.19", np.arange(260) % 85), 443, 900, 9000
    )
    assert watch.run(90, browsing)["anomaly"].any() and not watch.incidents()
    watch.run(100, made("copy", spread(91, 2, 5), HOST, STORE, 443, 2 * 10**8, 5000))
    assert {reason.kind for reason in watch.only().reasons} == {"upload"}


def test_no_major_reason_is_lost_among_many():
    watch = Watch()
    watch.run(100, *(sweep(61 + 4 * number, port=1000 + number, count=300) for number in range(9)))
    assert {reason.port for reason in watch.only().reasons} >= set(range(1000, 1009))


def test_a_host_that_does_many_things_by_turns_is_explained_seldom_and_still_for_an_upload():
    count, watch = 60_000, Watch()
    ports = 1000 + np.arange(count) // 20 % 50
    watch.run(70, made("many", spread(61, 5, count), HOST, addresses("10.7", range(count)), ports, 60, 0))
    assert 16 <= len(watch.changes) < 60
    watch.run(
        76,
        made("more", spread(70, 5, count), HOST, addresses("10.7", range(count)), ports, 60, 0),
        backup(72, count=1),
    )
    assert "upload" in kinds(watch.only())


@pytest.mark.parametrize(("received", "raised"), [(0, True), (900, False)])
def test_many_peers_on_one_high_port_are_a_swarm_only_if_they_answer(received, raised):
    watch = Watch()
    watch.run(
        75, made("high", spread(61, 10, 400), HOST, addresses("198.19", range(400)), 52869, 900, received)
    )
    assert bool(watch.incidents()) == raised


@pytest.mark.parametrize(
    ("ports", "received", "outcome", "raised"),
    [(80, 0, None, True), (80, 40, REFUSED, True), (600, 44, ANSWERED, True), (600, 20_000, None, False)],
    ids=["dropped", "refused", "a tarpit", "passive FTP"],
)
def test_many_ports_of_one_peer_are_a_scan_unless_they_carry_data(ports, received, outcome, raised):
    flows = made(
        "ports", spread(61, ports / 600, ports), HOST, "10.7.0.1", 50_000 + np.arange(ports), 60, received
    )
    watch = Watch()
    watch.run(66, flows.with_columns(outcome=pl.lit(outcome, pl.UInt8)))
    assert bool(watch.incidents()) == raised


def test_passive_ftp_is_no_excuse_for_a_later_port_scan():
    watch = Watch()
    watch.run(100, made("ftp", spread(61, 20, 6000), HOST, "10.7.0.1", 40_000 + np.arange(6000), 60, 20_000))
    assert not watch.incidents()
    watch.run(105, made("scan", spread(101, 0.5, 200), HOST, "10.7.0.1", np.arange(1, 201)))
    assert kinds(watch.only()) == {"port_scan"}


@pytest.mark.parametrize(("received", "raised"), [(76, False), (0, True)])
def test_a_pool_of_udp_servers_is_no_sweep_while_they_answer(received, raised):
    polls = made(
        "ntp", 61 + np.arange(900) / 30, HOST, addresses("198.19", np.arange(900) % 30), 123, 76, received
    )
    watch = Watch()
    watch.run(95, polls.with_columns(proto=pl.lit(17, pl.UInt8)))
    assert bool(watch.incidents()) == raised


@pytest.mark.parametrize("given", [{}, {"packets_sent": 17_000_000}, {"payload_sent": 1400}], ids=str)
def test_the_acknowledgements_of_a_download_are_no_upload(given):
    download = made("download", [61], HOST, STORE, 443, 17_000_000 * 52, 5 * 10**10)
    upload = made("upload", [61], OTHER, STORE, 443, 5 * 10**9, 5 * 10**10)
    watch = Watch()
    watch.run(70, download.with_columns(**{name: pl.lit(n, pl.Int64) for name, n in given.items()}), upload)
    assert watch.only().host == OTHER


def test_refused_probes_are_counted_as_scanning():
    probes = made("probe", spread(60, 25, 900), addresses("203.0", np.arange(900) % 300), HOST, 23, 44, 40)
    watch = Watch()
    watch.run(100, probes.with_columns(outcome=pl.lit(REFUSED, pl.UInt8)))
    assert (kinds(watch.only()), watch.only().flows) == ({"background_scan"}, 900)


def test_a_sweep_names_the_peers_that_answered():
    peers = addresses("10.7", range(900))
    received = [900 * (number in (300, 700)) for number in range(900)]
    watch = Watch()
    watch.run(65, made("sweep", spread(61, 2, 900), HOST, peers, 445, 60, received))
    assert watch.only().reasons[0].answered == [peers[300], peers[700]] and peers[700] in watch.only().summary


@pytest.mark.parametrize("profile", ["default", "paper"])
def test_the_rules_two_parameters_can_be_set(profile):
    def run(**chosen):
        engine = Engine(settings(profile=profile, **chosen))
        events = engine.process(merged(calm(0, 62, each_minute=8), sweep(60, count=100))).events.drop_nulls(
            "rho"
        )
        return events, engine.status().baseline

    usual, wide, strict = run(), run(epsilon=500.0), run(min_pts=900)
    assert (wide[1].epsilon, strict[1].min_pts) == (500, 900)
    assert usual[0]["anomaly"].any() and not wide[0]["anomaly"].any()
    assert strict[0]["anomaly"].equals(strict[0]["rho"] < 900)
