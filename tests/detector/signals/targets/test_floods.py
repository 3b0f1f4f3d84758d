"""A flood is one incident, on its target, however the sensor writes it."""

import numpy as np
import polars as pl
import pytest

from detector.engine import Engine
from detector.records.commands import Suppress, Undo, Verdict
from tests.support.engine import LEARNED, Watch, addresses, at, merged, settings, sweep
from tests.support.targets import (
    BEGIN,
    SERVER,
    backwards,
    evenly,
    one_way,
    records,
    requests,
    spoofed,
    strangers,
    watched,
)

TCP = f"dst host {SERVER} and tcp and dst port 443"
SYN = f"{TCP} and tcp[tcpflags] & (tcp-syn|tcp-ack) = tcp-syn"
ANY_PORT = 1024 + np.arange(3000) * 4099 % 60_000


def reflected(**columns):
    return spoofed(**{"proto": 17, "src_port": 123, "port": ANY_PORT, "bytes_sent": 468} | columns)


def sampled(flows):
    return one_way(flows.with_columns(pl.col("bytes_sent", "packets_sent") * 100, sampling=100))


NTP = "an NTP reflection flood", f"dst host {SERVER} and udp and src port 123"
FLOODS = {
    "SYN": (spoofed, "a SYN flood on tcp/443", TCP),
    "one-way SYN": (lambda: one_way(spoofed()), "a SYN flood on tcp/443", TCP),
    "sampled SYN": (lambda: sampled(spoofed(seconds=30, tcp_flags=2)), "a SYN flood on tcp/443", SYN),
    "reflection": (reflected, *NTP),
    "one-way reflection": (lambda: one_way(reflected()), *NTP),
    "sampled reflection": (lambda: sampled(reflected(seconds=30)), *NTP),
    "reflection, logged backwards": (lambda: backwards(reflected()), *NTP),
    "UDP in a few large flows": (
        lambda: spoofed(
            60, 1, proto=17, port=9, packets_sent=50_000, bytes_sent=5 * 10**7, duration=6 * 10**7
        ),
        "a UDP flood on udp/9",
        f"dst host {SERVER} and udp and dst port 9",
    ),
    "two kinds at once": (
        lambda: merged(spoofed(5000, 5), reflected(seconds=5)),
        "a SYN flood on tcp/443 and an NTP reflection flood",
        f"dst host {SERVER} and (({TCP.split(' and ', 1)[1]}) or (udp and src port 123))",
    ),
    "application": (
        lambda: requests(evenly(12_000, 60), 40),
        "an application flood on tcp/443",
        f"dst host {SERVER} and tcp and dst port 443",
    ),
    "one-way application": (
        lambda: one_way(requests(evenly(3000, 20), 5000)),
        "an application flood on tcp/443",
        f"dst host {SERVER} and tcp and dst port 443",
    ),
}


@pytest.mark.parametrize("name", FLOODS)
def test_a_flood_is_one_incident_on_its_target_within_ten_seconds(name):
    make, words, filter_ = FLOODS[name]
    watch, flood = Watch(), make()
    early = pl.col("start") < flood["start"][0] + 10**7
    watch.run(LEARNED + 1)
    assert watch.engine.process(flood.filter(early)).changes[0].announce
    watch.engine.process(flood.filter(~early))
    watch.minute += 1
    watch.run(LEARNED + 30)
    incident = watch.only("closed")
    assert watch.incidents() == [incident]
    assert (incident.host, incident.role, incident.home) == (SERVER, "target", True)
    assert words in incident.summary and incident.reasons[0].filter == filter_
    assert abs(incident.first_seen - at(BEGIN / 60)).total_seconds() < 1


def test_the_totals_and_the_rate_are_near_the_truth():
    (reason,) = watched(spoofed(30_000, 30)).only().reasons
    assert 29_000 < reason.flows <= 30_000 and reason.bytes_received == 60 * reason.flows
    assert sum(reason.chart.values) == reason.flows and 950 < reason.amount < 1300


def test_pulses_are_one_attack_with_the_rate_of_a_pulse():
    incident = watched(*(spoofed(3000 + n, 3, BEGIN + 200 * n) for n in range(5))).only()
    assert incident.opening == 1 and 900 < incident.reasons[0].amount < 1300


def test_the_top_networks_are_named_and_a_few_go_into_the_filter():
    hosts = [f"198.51.{100 + (n % 4 == 0)}.{n % 199 + 1}" for n in range(3000)]
    (reason,) = watched(records(evenly(3000, 3), hosts)).only().reasons
    assert [network.name for network in reason.networks] == ["198.51.100.0/24", "198.51.101.0/24"]
    assert reason.filter.endswith("and (src net 198.51.100.0/24 or src net 198.51.101.0/24)")


@pytest.mark.parametrize("hosts, network", [(250, "10.9.0.0/24"), (2000, "10.9.0.0/16")])
def test_a_flood_that_is_spread_over_a_network_is_one_incident(hosts, network):
    targets = addresses("10.9", np.random.default_rng(0).integers(hosts, size=20_000))
    incident = watched(spoofed(20_000, 20, peer=targets)).only()
    assert incident.host == "10.9.0.0" and incident.reasons[0].filter.startswith(f"dst net {network} ")


def test_two_servers_of_one_network_that_are_flooded_at_once_have_an_incident_each():
    incidents = watched(spoofed(), spoofed(3001, peer="10.0.9.81")).incidents()
    assert sorted(incident.host for incident in incidents) == [SERVER, "10.0.9.81"]


@pytest.mark.parametrize("seconds", [20, 200, 1200])
def test_a_wave_of_scanners_is_one_incident_at_most(seconds):
    order = np.random.default_rng(0).permutation(60 * 500)
    wave = records(evenly(len(order), seconds), strangers(order % 60), addresses("10.9", order // 60), 23)
    assert len(watched(wave, minutes=40).incidents()) == 1


def test_the_server_is_still_judged_as_a_source():
    incidents = watched(spoofed(30_000, 100), sweep(BEGIN / 60 + 0.5, SERVER)).incidents()
    found = {(incident.host, incident.role, incident.reasons[0].kind) for incident in incidents}
    assert found == {(SERVER, "target", "flood"), (SERVER, "source", "sweep")} and len(incidents) == 2


def test_one_loud_source_is_told_as_a_source_and_does_not_blind_the_target():
    loud = records(evenly(20_000, 20), "198.51.100.9")
    watch = watched(loud, spoofed(100, 20, bytes_sent=900, bytes_received=900), minutes=30)
    assert [incident.role for incident in watch.incidents()] == ["source"]
    watch.run(LEARNED + 35, spoofed(begin=BEGIN + 1800))
    assert {incident.role for incident in watch.incidents()} == {"source", "target"}


def test_a_busy_server_is_judged_against_its_own_habit():
    engine = Engine(settings())
    engine.process(requests(evenly(36_000, 360, 0), 5000))
    engine.process(requests(evenly(9000, 30, 360), 5000))
    assert engine.incidents() == []
    engine.process(requests(evenly(20_000, 10, 390), 5000))
    (incident,) = engine.incidents()
    assert "times its usual peak" in incident.summary and incident.provisional


def test_a_flood_is_raised_in_the_first_second_of_the_first_run():
    engine = Engine(settings())
    engine.process(one_way(reflected(begin=0, seconds=0.1)))
    assert [(incident.host, incident.role) for incident in engine.incidents()] == [(SERVER, "target")]


HARMLESS = {
    "a morning's rise to 100 requests a second": lambda: requests(
        BEGIN + 900 * np.sqrt(np.linspace(0, 1, 45_000)), 20_000
    ),
    "150 PCs start up, and one service is down": lambda: pl.concat(
        records(evenly(count, 20), addresses("10.1", np.arange(count) % 150), port=port, **sizes)
        for count, port, sizes in ((9000, 445, {"bytes_sent": 900, "bytes_received": 5000}), (1500, 80, {}))
    ),
    "a resolver's answers, one way": lambda: one_way(
        records(evenly(4000, 20), SERVER, strangers(np.arange(4000) % 500), 53, proto=17, bytes_received=300)
    ),
    "a backlog of a quiet server's flows": lambda: requests(
        evenly(6000, 280, BEGIN - 280), 5000, duration=0
    ).with_columns(order=pl.col("start").max()),
}


@pytest.mark.parametrize("name", HARMLESS)
def test_what_only_looks_like_a_flood_is_none(name):
    watch = watched(minutes=1)
    watch.engine.process(HARMLESS[name]().drop("order", strict=False).sort("start"))
    assert [incident.summary for incident in watch.incidents() if incident.role == "target"] == []


def test_a_suppression_mutes_a_flood_and_its_sources_stay_quiet():
    watch = Watch()
    watch.tell(Suppress(id="load test", host=SERVER, reason="flood"))
    watch.run(LEARNED + 3, requests(evenly(12_000, 60), 40))
    assert (watch.only().status, watch.only().role) == ("suppressed", "target")
    watch.tell(Undo(id="undo", target="load test"))
    assert watch.only().status == "open"


def test_an_expected_flood_is_excused_until_it_is_far_larger():
    watch = watched(spoofed(), minutes=2)
    seen = watch.only()
    watch.tell(Verdict(id="v", verdict="expected", incident=seen.id, host=SERVER, reasons=seen.reasons))
    watch.run(LEARNED + 60, spoofed(begin=BEGIN + 2400))
    assert (watch.only().status, watch.only().opening) == ("closed", 1)
    watch.run(LEARNED + 90, spoofed(30_000, begin=BEGIN + 5000))
    assert (watch.only().status, watch.only().opening) == ("open", 2)


def test_an_expected_crowd_excuses_no_syn_flood_of_its_size():
    watch = watched(requests(evenly(12_000, 12), 5000), minutes=2)
    seen = watch.only()
    watch.tell(Verdict(id="v", verdict="expected", incident=seen.id, host=SERVER, reasons=seen.reasons))
    watch.run(LEARNED + 60, spoofed(begin=BEGIN + 2400))
    assert watch.only().opening == 2 and "a SYN flood" in watch.only().summary
