"""Sprays, brute force that may have succeeded, and attacks on assets that matter."""

import numpy as np
import pytest

from detector.records.incident import Asset
from stream_features.flows import SECOND
from tests.support.engine import HOST, LEARNED, Watch, addresses, sweep
from tests.support.targets import BEGIN, SERVER, evenly, logins, one_way, records, spoofed, strangers, watched

GUESSER = "198.51.100.9"
LONG = {"duration": 1800 * SECOND, "bytes_sent": 60_000, "bytes_received": 90_000}
LARGE = {"bytes_received": 10**8}
CRITICAL = {f"{SERVER}/32": Asset(name="payroll", criticality="critical")}


def spray(count=600, seconds=1200, sources=200, **columns):
    return logins(evenly(count, seconds), strangers(np.arange(count) % sources), **columns)


def rotating(count=900):
    hosts = [f"2001:db8:1:2::{number + 1:x}" for number in range(count)]
    return logins(evenly(count, 900), hosts, peer="fd00::22", port=22)


def brute_force(count=300, seconds=300, host=GUESSER):
    return logins(evenly(count, seconds), host, port=22)


@pytest.mark.parametrize("written", [lambda flows: flows, one_way], ids=["two-way", "one-way"])
@pytest.mark.parametrize("count", [600, 20_000], ids=["slow", "as fast as a brute force by each"])
def test_a_spray_is_one_incident_on_its_target(written, count):
    incident = watched(written(spray(count, sources=60)), minutes=25).only()
    assert (incident.host, incident.role, incident.reasons[0].kind) == (SERVER, "target", "spray")
    assert (incident.opened_at - incident.first_seen).total_seconds() < 300
    assert incident.reasons[0].filter == f"dst host {SERVER} and tcp and dst port 3389"


@pytest.mark.parametrize("server", [SERVER, "10.0.9.81"], ids=["of the target", "of its neighbour"])
def test_a_lasting_brute_force_neither_hides_a_spray_nor_widens_it(server):
    guesses = logins(evenly(4000, 5400), GUESSER, peer=server)
    later = logins(evenly(400, 1200, BEGIN + 4000), strangers(np.arange(400) % 200))
    incidents = watched(guesses, later, minutes=95).incidents()
    assert sorted((i.host, i.role) for i in incidents) == [(SERVER, "target"), (GUESSER, "source")]


@pytest.mark.parametrize("flags", [None, 24])
def test_the_parts_of_idle_sessions_are_no_attempts(flags):
    parts = one_way(spray(sources=60, duration=59 * SECOND, src_port=50_000, tcp_flags=flags))
    assert [incident.summary for incident in watched(parts).incidents() if incident.role == "target"] == []


def test_a_spray_from_low_ports_is_seen_in_one_way_records():
    flows = one_way(spray(300, 600, src_port=1024 + np.arange(300) * 97))
    assert watched(flows, minutes=15).only().flows > 280


@pytest.mark.parametrize("written", [lambda flows: flows, one_way], ids=["two-way", "one-way"])
def test_staff_who_all_log_in_are_no_spray(written):
    times, staff = evenly(80, 600), strangers(range(80))
    flows = logins(times, staff), logins(times + 4, staff), logins(times + 9, staff, **LONG)
    assert watched(*map(written, flows), minutes=15).incidents() == []


@pytest.mark.parametrize(
    "flows, rate",
    [
        (records(BEGIN + np.arange(2000) / 100, strangers(range(2000))), 100),
        (logins(BEGIN + np.arange(300) * 2, strangers(range(300))), 0.5),
    ],
    ids=["flood", "spray"],
)
def test_a_steady_attack_is_told_at_its_rate(flows, rate):
    assert watched(flows, minutes=15).only().reasons[0].amount == pytest.approx(rate, rel=0.1)


def test_a_rotating_network_is_named():
    (reason,) = watched(rotating()).only().reasons
    assert [network.name for network in reason.networks] == ["2001:db8:1:2::/64"]
    assert reason.filter == "dst host fd00::22 and tcp and dst port 22 and src net 2001:db8:1:2::/64"


def test_a_spray_of_many_servers_is_one_incident():
    servers = addresses("10.9", np.random.default_rng(0).integers(30, size=6000))
    assert watched(spray(6000, peer=servers), minutes=25).only().host == "10.9.0.0"


@pytest.mark.parametrize(
    "flows", [{"port": 443}, LONG, {"bytes_received": 0, "bytes_sent": 60}, {"port": 993}]
)
def test_visitors_sessions_probes_and_mail_clients_are_no_spray(flows):
    assert [
        i.summary for i in watched(spray(400, **flows), minutes=25).incidents() if i.role == "target"
    ] == []


@pytest.mark.parametrize("session", [LONG, LARGE])
@pytest.mark.parametrize("count", [40, 3000], ids=["too few for the density rule", "loud"])
def test_a_brute_force_that_ends_in_a_session_may_have_succeeded(session, count):
    incident = watched(brute_force(count), logins([BEGIN + 310], GUESSER, 22, **session)).only()
    assert incident.host == GUESSER and "may have succeeded" in incident.summary
    assert incident.severity in ("high", "critical")


@pytest.mark.parametrize(
    "others",
    [
        [],
        [logins([BEGIN + 310], "198.51.100.10", 22, **LONG)],
        [logins([BEGIN - 30, BEGIN + 310], GUESSER, 22, **LONG)],
    ],
    ids=["no session", "another's session", "a user who had a session before"],
)
def test_no_success_is_claimed(others):
    assert not any(
        "succeeded" in incident.summary for incident in watched(brute_force(), *others).incidents()
    )


def test_a_crowd_of_callers_does_not_push_a_brute_force_out():
    watch, servers = Watch(memory_mb=32), [f"10.{number % 200 + 10}.0.1" for number in range(1500)]
    callers = logins(evenly(1500, 1200), strangers(range(1500)), peer=servers)
    watch.run(LEARNED + 30, brute_force(40), callers, logins([BEGIN + 1300], GUESSER, 22, **LONG))
    assert "may have succeeded" in watch.only().summary


def test_a_monitor_that_logs_in_each_minute_has_guessed_nothing():
    flows = logins(BEGIN + 60 * np.arange(40), GUESSER, 22), logins([BEGIN + 2400], GUESSER, 22, **LONG)
    assert watched(*flows, minutes=45).incidents() == []


@pytest.mark.parametrize("source, succeeded", [(7, True), (5000, False)], ids=["a sprayer", "a user"])
def test_a_session_after_a_spray_counts_if_its_source_took_part(source, succeeded):
    incident = watched(
        spray(sources=60), logins([BEGIN + 1100], strangers([source]), **LONG), minutes=25
    ).only()
    assert ("may have succeeded" in incident.summary) == succeeded
    assert incident.severity == "high" or not succeeded


def test_a_flood_is_no_cover_for_a_brute_force():
    guesses = brute_force(3000).with_columns(outcome=np.uint8(1))
    incidents = watched(spoofed(20_000, 300), guesses).incidents()
    assert {(incident.host, incident.role) for incident in incidents} == {
        (SERVER, "target"),
        (GUESSER, "source"),
    }


@pytest.mark.parametrize(
    "attack", [brute_force(), brute_force(host=HOST), spray()], ids=["outsider", "desk", "spray"]
)
def test_an_attack_on_a_critical_asset_names_it_and_ranks_higher(attack):
    ranks = ("low", "medium", "high", "critical")
    watch = watched(attack.head(200))
    ordinary = watch.only()
    watch.engine.configure(CRITICAL)
    assert "payroll" in watch.only().summary and "payroll" not in ordinary.summary
    assert ranks.index(watch.only().severity) == ranks.index(ordinary.severity) + 1


def test_a_sweep_is_aimed_at_none_of_the_assets_that_it_passes():
    watch = Watch()
    watch.engine.configure({"10.7.0.9/32": Asset(name="payroll", criticality="critical")})
    watch.run(LEARNED + 10, sweep(LEARNED + 1))
    assert watch.only().victim is None
