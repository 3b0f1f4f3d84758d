"""An incident's life, and verdicts on it."""

import random

import msgspec
import numpy as np
import polars as pl
import pytest

from detector.records.commands import Suppress, Undo, Verdict
from detector.records.incident import Incident
from tests.support.engine import (
    HOST,
    OTHER,
    STORE,
    Watch,
    addresses,
    at,
    backup,
    made,
    port_scan,
    spread,
    sweep,
)


def verdict(word, incident, id_="verdict"):
    return Verdict(
        id=id_,
        verdict=word,
        incident=incident.id,
        host=incident.host,
        site=incident.site,
        reasons=incident.reasons,
    )


def test_one_attack_is_one_incident_that_says_what_happened():
    watch = Watch()
    events = watch.run(66, sweep(61))
    incident = watch.only()
    assert (incident.host, incident.status, incident.home, incident.provisional) == (HOST, "open", True, True)
    assert (
        at(61) <= incident.first_seen <= incident.opened_at <= at(63)
        and incident.last_seen >= events["ts"][-1]
    )
    assert (incident.reasons[0].kind, incident.top_ports[0].name) == ("sweep", "tcp/445")
    assert "1,500 hosts on tcp/445" in incident.summary
    assert {"T1046", "T1021.002"} <= {technique.id for technique in incident.techniques}
    assert incident.flows == pytest.approx(events["anomaly"].sum(), abs=20)
    assert {sample.id for sample in incident.samples} & set(events["id"])
    assert msgspec.json.decode(msgspec.json.encode(incident), type=Incident) == incident
    assert watch.engine.status().counters.open_incidents == {incident.severity: 1}


def test_a_port_scan_is_one_incident_and_not_one_a_port():
    watch = Watch()
    watch.run(65, port_scan(61))
    assert watch.only().reasons[0].kind == "port_scan"


def test_it_opens_grows_closes_and_reopens_under_one_id():
    watch = Watch()
    watch.run(64, sweep(61))
    first = watch.only("open")
    watch.run(80, sweep(70))
    grown = watch.only("open")
    assert grown.flows > first.flows + 1000 and grown.opened_at == first.opened_at
    watch.run(150)
    assert watch.only("closed").id == first.id and watch.engine.status().counters.open_incidents == {}
    watch.restart()
    watch.run(155, sweep(151))
    again = watch.only("open")
    assert (again.id, again.opening, again.first_seen) == (first.id, 2, first.first_seen)
    assert again.reopened_at > at(151) and again.flows > grown.flows + 1000
    assert watch.story(first) == ["open", "closed", "open"]
    revisions = [change.incident.revision for change in watch.changes if change.announce]
    assert revisions == list(range(1, again.revision + 1)) and len(revisions) < 10


def test_a_long_incidents_trail_stays_short_and_keeps_its_start_and_its_peak():
    watch = Watch()
    watch.run(400, sweep(61, count=10_000, minutes=339), sweep(100, port=22, count=9000, minutes=10))
    trail = watch.only().trail
    shown = {point.ts: point.distance for change in watch.changes for point in change.incident.trail}
    assert len(trail) <= 48 < len(shown)
    assert (trail[0].ts, max(point.distance for point in trail)) == (min(shown), max(shown.values()))


def test_other_behaviour_after_closing_is_a_new_incident():
    watch = Watch()
    watch.run(140, sweep(61), backup(130))
    assert watch.only("closed").id != watch.only("open").id


def test_a_port_scan_does_not_reopen_the_incident_of_a_sweep():
    watch = Watch()
    watch.run(140, sweep(61), port_scan(130))
    assert [watch.only(status).reasons[0].kind for status in ("closed", "open")] == ["sweep", "port_scan"]


def test_hosts_and_sites_get_an_incident_each():
    watch = Watch()
    watch.run(65, sweep(61), sweep(61, "fd00::1"), sweep(62).with_columns(site=pl.lit("north")))
    assert {(i.host, i.site) for i in watch.incidents()} == {(HOST, None), (HOST, "north"), ("fd00::1", None)}
    branch = next(incident for incident in watch.incidents() if incident.site)
    watch.tell(verdict("expected", branch))
    assert watch.only("closed").id == branch.id


def test_a_crowd_of_outside_attackers_leaves_room_for_a_home_host():
    watch = Watch(memory_mb=32)
    attackers = enumerate(addresses("203.0", range(70)))  # of a server each, or they would be one spray
    logins = (made(h, spread(61, 2, 600), h, f"10.{n + 10}.0.1", 22, 900, 900) for n, h in attackers)
    watch.run(66, *logins, sweep(64))
    assert HOST in {incident.host for incident in watch.incidents("open")}
    assert 20 < len(watch.incidents()) < 70


def test_background_scanning_is_one_incident():
    watch = Watch()
    scanners, targets = addresses("203.0", np.arange(900) % 300), addresses("10.0", np.arange(900) % 7)
    watch.run(100, made("probe", spread(60, 25, 900), scanners, targets, 23))
    incident = watch.only("open")
    assert (incident.reasons[0].kind, incident.flows, incident.severity) == ("background_scan", 900, "low")
    for command in (Suppress(id="mute", reason="background_scan"), verdict("expected", incident)):
        watch.tell(command)
        watch.tell(Undo(id=f"undo {command.id}", target=command.id))
    assert watch.story(incident) == ["open", "suppressed", "open", "closed", "open"]


def test_expected_closes_it_and_makes_that_behaviour_normal_for_that_host_alone():
    watch = Watch()
    watch.run(66, backup(61))
    watch.tell(verdict("expected", watch.only()))
    assert watch.only("closed").verdict == "expected"
    watch.restart()
    watch.run(130, backup(80), backup(120), backup(120, OTHER))
    assert watch.only("open").host == OTHER
    watch.run(135, sweep(131))
    assert {incident.host for incident in watch.incidents("open")} == {HOST, OTHER}


def test_far_more_than_was_expected_is_raised_again():
    watch = Watch()
    watch.run(66, sweep(61, count=600))
    watch.tell(verdict("expected", watch.only()))
    watch.run(130, sweep(120, count=30_000, minutes=5))
    assert watch.only("open").verdict is None


def test_undoing_expected_opens_a_live_incident_again():
    watch = Watch()
    watch.run(66, backup(61))
    watch.tell(verdict("expected", watch.only()))
    watch.tell(Undo(id="undo", target="verdict"))
    assert watch.story(watch.only()) == ["open", "closed", "open"] and watch.only().verdict is None
    watch.run(130)
    assert watch.only().status == "closed"


def test_undoing_expected_takes_back_what_it_taught():
    watch = Watch()
    watch.run(66, backup(61))
    watch.tell(verdict("expected", watch.only()))
    watch.run(170, backup(120), backup(140))
    watch.tell(Undo(id="undo", target="verdict"))
    watch.run(180, backup(171))
    assert watch.only().status == "open"


@pytest.mark.parametrize("word", ["acknowledged", "threat"])
def test_other_verdicts_leave_it_open_and_answer_one_opening(word):
    watch = Watch()
    watch.run(66, sweep(61))
    watch.tell(verdict(word, watch.only()))
    assert watch.only("open").verdict == word
    watch.run(140, sweep(130))
    assert (watch.only("open").opening, watch.only().verdict) == (2, None)
    assert [opening.verdict for opening in watch.only().earlier] == [word]


def test_the_latest_verdict_stands_and_undoing_it_restores_the_one_before():
    watch = Watch()
    watch.run(120, sweep(61))
    watch.tell(verdict("threat", watch.only(), "first"))
    watch.tell(verdict("expected", watch.only(), "second"))
    assert watch.only("closed").verdict == "expected"
    watch.tell(Undo(id="undo", target="second"))
    assert watch.only("closed").verdict == "threat"


def test_commands_about_nothing_known_change_nothing():
    watch = Watch()
    watch.run(66, sweep(61))
    assert watch.engine.apply(Undo(id="1", target="unknown")) == []
    assert watch.engine.apply(Verdict(id="2", verdict="expected", incident="unknown", host=HOST)) == []
    assert watch.only().status == "open"


def test_sensitivity_decides_how_much_evidence_opens_one():
    flows_needed = []
    for sensitivity in (10, 1, 0.1):
        watch = Watch(sensitivity=sensitivity)
        watch.run(70, sweep(61, count=3000, minutes=8))
        flows_needed.append(watch.changes[0].incident.flows)
    assert flows_needed[0] < flows_needed[1] < flows_needed[2]


def test_undoing_a_rule_does_not_open_what_is_expected():
    watch = Watch()
    watch.tell(Suppress(id="mute", host=HOST))
    watch.run(66, backup(61))
    watch.tell(verdict("expected", watch.only()))
    watch.tell(Undo(id="undo", target="mute"))
    assert watch.only().status == "closed"


@pytest.mark.parametrize("seed", [3, *(pytest.param(seed, marks=pytest.mark.long) for seed in range(4, 14))])
def test_after_any_mix_of_attacks_and_commands_the_feed_agrees_with_the_state(seed):
    rng, watch, given = random.Random(seed), Watch(), []
    for step in range(80):
        host, incidents, action = rng.choice([HOST, OTHER]), watch.incidents(), rng.randrange(6)
        if action == 0:
            rule = rng.choice([{"host": host}, {"port": 445}, {"peer": STORE}, {"reason": "port_scan"}])
            given.append(Suppress(id=str(step), expires=at(watch.minute + rng.choice([5, 50])), **rule))
            watch.tell(given[-1])
        elif action == 1 and incidents:
            given.append(verdict(rng.choice(["expected", "threat"]), rng.choice(incidents), str(step)))
            watch.tell(given[-1])
        elif action == 2 and given:
            watch.tell(Undo(id=str(step), target=given.pop(rng.randrange(len(given))).id))
            watch.restart()
        else:
            watch.run(
                watch.minute + rng.choice([5, 5, 45]),
                rng.choice([sweep, backup, port_scan])(watch.minute, host),
            )

        told = {change.incident.id: change.incident for change in watch.changes if change.announce}
        state = {incident.id: (incident.status, incident.revision) for incident in watch.incidents()}
        assert {id_: (incident.status, incident.revision) for id_, incident in told.items()} == state
        assert sum(change.announce for change in watch.changes) == sum(i.revision for i in told.values())
        raised = [incident.host for incident in watch.incidents("open")]
        assert len(raised) == len(set(raised)) == sum(watch.engine.status().counters.open_incidents.values())
        for incident in watch.incidents():
            assert (incident.status == "suppressed") == (
                incident.suppressed_by in {rule.id for rule in given}
            )
            assert (incident.status, incident.verdict) != ("open", "expected")
