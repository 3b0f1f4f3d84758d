"""The console's store and the engine together: they agree, and hide only what an answer covers."""

import asyncio
import random
from typing import NamedTuple

import numpy as np
import polars as pl
import pytest

from detector.records.answers import peers_of
from detector.records.commands import Suppress
from detector.records.incident import telling
from detector.triage.actions import Triage
from detector.triage.search import Search
from detector.triage.store import Store
from stream_features.networks import lies_within
from tests.support.engine import HOST, OTHER, Watch, addresses, made, settings, spread


class Attack(NamedTuple):
    kind: str
    peers: str  # an address or a network
    host: str = HOST
    scale: int = 1

    @property
    def port(self):
        return {"sweep": 445, "burst": 3389, "upload": 873, "port_scan": None}[self.kind]

    def flows(self, minute):
        count = {"sweep": 900, "burst": 500, "upload": 3, "port_scan": 900}[self.kind]
        peers = addresses(self.peers[:4], range(count)) if self.kind == "sweep" else self.peers
        sent, received = (10**9 * self.scale, 5000) if self.kind == "upload" else (60, 0)
        ports = self.port or 4000 + np.arange(count)
        return made(f"{self}{minute}", spread(minute, 1, count), self.host, peers, ports, sent, received)

    def is_told_by(self, reason):
        return (reason.kind, reason.port) == (self.kind, self.port)


SWEEPS = [Attack("sweep", "10.7.0.0/22"), Attack("sweep", "10.8.0.0/22")]
LOGINS = [Attack("burst", "10.0.9.1"), Attack("burst", "10.0.9.2")]
SCANS = [Attack("port_scan", "10.0.9.1"), Attack("port_scan", "10.0.9.2")]
UPLOADS = [Attack("upload", "198.51.100.7"), Attack("upload", "203.0.113.7")]


class Soc(Watch):
    """An engine as the console's source, and the analyst in front of it."""

    name, heartbeat = "an engine", False

    def __init__(self, **changes):
        super().__init__(**changes)
        self.store = Store()
        self.triage, self.in_force, self._heard = Triage(self.store, self), [], 0

    async def send(self, command):
        self.tell(command)

    def catch_up(self):
        for change in self.changes[self._heard :]:
            self.store.add(change.incident)
        self._heard = len(self.changes)

    def answer(self, action):
        command = asyncio.run(action)
        self.store.add(command)
        self.catch_up()
        return command

    def judge(self, incident, word, **fields):
        self.in_force.append(self.answer(self.triage.judge(incident.id, {"verdict": word, **fields})))
        return self.in_force[-1]

    def suppress(self, **fields):
        self.in_force.append(self.answer(self.triage.suppress(fields)))

    def undo(self, command):
        self.in_force.remove(command)
        self.answer(self.triage.undo(command.id, {}))

    def suffer(self, attack=None, minutes=15):
        self.run(self.minute + minutes, *([attack.flows(self.minute + 1)] if attack else []))
        self.catch_up()

    def shows(self, attack):
        queue = self.store.search(Search(limit=1000)).incidents
        raised = [incident for incident in queue if (incident.host, incident.status) == (attack.host, "open")]
        return any(attack.is_told_by(reason) for incident in raised for reason in telling(incident.reasons))

    def may_hide(self, attack):
        return any(self._covers(answer, attack) for answer in self.in_force)

    def _covers(self, answer, attack):
        if isinstance(answer, Suppress):
            return (
                (not answer.host or lies_within(attack.host, answer.host))
                and (not answer.peer or lies_within(attack.peers, answer.peer))
                and answer.port in (None, attack.port)
                and answer.reason in (None, attack.kind)
            )
        return (
            answer.verdict == "expected"
            and (answer.scope == "every_host" or answer.host == attack.host)
            and any(
                attack.is_told_by(reason)
                and (
                    answer.scope == "any_peer" or any(lies_within(attack.peers, p) for p in peers_of(reason))
                )
                and (attack.kind != "upload" or 10**9 * attack.scale < 10 * reason.bytes_sent)
                for reason in answer.reasons
            )
        )


def first_answered(attack, word="expected", **fields):
    soc = Soc()
    soc.suffer(attack)
    soc.judge(soc.only(), word, **fields)
    return soc


@pytest.mark.parametrize("pause", [0, 60])
@pytest.mark.parametrize("word", ["expected", "acknowledged"])
def test_far_more_than_was_answered_is_back_in_the_queue_with_no_verdict(word, pause):
    soc, larger = first_answered(UPLOADS[0], word), UPLOADS[0]._replace(scale=1000)
    before = soc.only()
    soc.suffer(minutes=60 if word == "acknowledged" else pause + 1)
    soc.suffer(larger)
    shown = soc.store.incident(before.id)
    assert soc.shows(larger) and (shown.opening, shown.verdict) == (2, None)
    (earlier,) = shown.earlier
    assert (earlier.summary, earlier.score, earlier.verdict) == (before.summary, before.score, word)
    assert "3 TB to 198.51.100.7" in shown.summary


@pytest.mark.parametrize("times", [10, 100, 1000])
def test_one_flow_of_many_times_what_was_expected_is_raised(times):
    def upload(minute, size):
        return made(f"upload{minute}", [minute], HOST, "198.51.100.7", 873, size, 5000)

    soc = Soc()
    soc.run(75, upload(61, 2 * 10**9))
    soc.catch_up()
    soc.judge(soc.only(), "expected")
    soc.run(200, upload(170, times * 2 * 10**9))
    assert max(incident.score for incident in soc.incidents() if not incident.verdict) > 2


def test_a_recurrence_has_its_own_score():
    soc = Soc()
    soc.suffer(UPLOADS[0]._replace(scale=1000), minutes=120)
    soc.suffer(UPLOADS[0])
    assert soc.only().score < soc.only().earlier[0].score / 2


@pytest.mark.parametrize(("seen", "other"), [SWEEPS, LOGINS, SCANS, UPLOADS], ids=lambda attack: attack.kind)
@pytest.mark.parametrize("scope", ["peers", "any_peer", "every_host"])
def test_expected_holds_for_the_peers_seen_unless_it_is_widened(seen, other, scope):
    soc = first_answered(seen, scope=scope)
    for attack, excused in (
        (seen, True),
        (other, scope == "any_peer"),
        (seen._replace(host=OTHER), scope == "every_host"),
    ):
        soc.suffer(attack)
        assert soc.shows(attack) != excused
        assert not excused or all(incident.host != attack.host for incident in soc.incidents("open"))


@pytest.mark.parametrize(
    "attack", [SWEEPS[0], LOGINS[0], SCANS[0], UPLOADS[0]], ids=lambda attack: attack.kind
)
def test_undoing_expected_restores_detection_however_often_it_has_run_since(attack):
    soc = first_answered(attack)
    for _ in range(6):
        soc.suffer(attack, minutes=30)
    soc.undo(soc.in_force[0])
    soc.suffer(attack)
    plain = Soc()
    plain.suffer(attack)
    assert soc.shows(attack) and soc.only("open").score > 0.8 * plain.only().score


def test_acknowledging_does_not_cancel_expected():
    soc = first_answered(LOGINS[0])
    soc.judge(soc.only(), "acknowledged")
    soc.suffer(LOGINS[0])
    assert (soc.only().status, soc.only().verdict) == ("closed", "expected")


def test_a_real_threat_overrules_expected_and_undoing_it_brings_that_back():
    soc = first_answered(LOGINS[0])
    threat = soc.judge(soc.only(), "threat")
    assert (
        soc.shows(LOGINS[0]) and soc.only().verdict == soc.store.incident(threat.incident).verdict == "threat"
    )
    soc.undo(threat)
    assert not soc.shows(LOGINS[0]) and soc.only().verdict == "expected"


@pytest.mark.parametrize("answer", ["rule", "expected"])
@pytest.mark.parametrize(("flows", "raised"), [(20, False), (400, True)])
def test_an_answered_sweep_excuses_the_hosts_ordinary_flows_on_its_port_and_no_attack(answer, flows, raised):
    soc = Soc()
    soc.suffer(SWEEPS[0])
    soc.suppress(incident=soc.only().id) if answer == "rule" else soc.judge(soc.only(), "expected")
    soc.run(90, SWEEPS[0].flows(76), made("files", spread(77, 8, flows), HOST, "10.0.0.11", 445, 900, 9000))
    assert bool(soc.incidents("open")) == raised


@pytest.mark.parametrize("answer", ["rule", "expected"])
def test_an_ordinary_flow_during_a_sweep_does_not_widen_what_is_answered(answer):
    soc = Soc()
    soc.run(75, SWEEPS[0].flows(61), made("files", [61.5], HOST, "10.0.0.20", 445, 900, 9000))
    soc.catch_up()
    (reason,) = [reason for reason in soc.only().reasons if reason.view == "service"]
    assert (reason.peer_ranges, reason.answered) == ([SWEEPS[0].peers], [])
    soc.suppress(incident=soc.only().id) if answer == "rule" else soc.judge(soc.only(), "expected")
    assert not soc.incidents("open")
    soc.suffer(between := Attack("sweep", "10.3.0.0/22"))
    assert soc.shows(between)


def test_an_expected_sweep_is_no_excuse_for_a_brute_force_on_one_of_its_peers():
    soc = first_answered(SWEEPS[0])
    soc.run(95, made("logins", spread(76, 5, 400), HOST, "10.7.0.9", 445, 900, 900))
    assert soc.only("open").reasons[0].kind == "burst"


def test_expected_of_every_host_stays_at_its_site():
    soc = first_answered(LOGINS[0], scope="every_host")
    soc.run(90, LOGINS[0].flows(76).with_columns(site=pl.lit("south")))
    assert soc.only("open").site == "south"


def test_expected_for_an_incident_of_several_signals_excuses_them_all():
    def day(minute):
        return made(
            f"smb{minute}", spread(minute, 1, 900), HOST, addresses("10.7", range(900)), 445, 900, 900
        )

    soc = Soc()
    soc.run(75, day(61))
    soc.catch_up()
    assert {"sweep", "lateral"} <= {reason.kind for reason in soc.only().reasons}
    soc.judge(soc.only(), "expected")
    soc.run(140, day(130))
    assert soc.only().opening == 1 and not soc.incidents("open")


def test_a_new_behaviour_is_not_acknowledged():
    soc = first_answered(UPLOADS[0], "acknowledged")
    assert soc.only().verdict == "acknowledged"
    soc.suffer(SWEEPS[0])
    assert soc.only().verdict is soc.store.incident(soc.only().id).verdict is None


def test_each_offered_rule_is_for_one_reason():
    soc = Soc()
    soc.run(75, SWEEPS[0].flows(61), UPLOADS[0].flows(64))
    soc.catch_up()
    for status in ("open", "suppressed"):
        soc.suppress(incident=soc.only().id)
        assert soc.only().status == status
    soc.suffer(LOGINS[0])
    assert soc.shows(LOGINS[0])


def test_a_real_threat_is_not_learned_however_slowly_it_comes_back():
    def ramp(word):
        soc = first_answered(LOGINS[0], word)
        soc.suffer(minutes=60)
        for step in range(12):
            flows = made(
                f"ramp{step}", spread(soc.minute, 10, 30 + 5 * step), HOST, "10.0.9.1", 3389, 900, 900
            )
            soc.run(soc.minute + 25, flows)
        return soc.run(
            soc.minute + 10, made("last", spread(soc.minute, 10, 85), HOST, "10.0.9.1", 3389, 900, 900)
        )

    assert ramp("threat")["anomaly"].sum() > 20 and not ramp("acknowledged")["anomaly"].any()


@pytest.mark.parametrize(
    "attack", [SWEEPS[0], LOGINS[0], SCANS[0], UPLOADS[0]], ids=lambda attack: attack.kind
)
def test_the_offered_rule_mutes_its_incident_and_its_return_and_nothing_else(attack):
    soc = Soc()
    soc.suffer(attack)
    soc.suppress(incident=soc.only().id)
    soc.suffer(attack)
    assert soc.only().status == "suppressed"
    for other in (SWEEPS[1], LOGINS[1], SCANS[1], UPLOADS[1]):
        soc.suffer(other)
        assert soc.shows(other)


def test_a_rule_for_a_part_of_what_was_swept_ends_nothing():
    soc = Soc()
    soc.suffer(SWEEPS[0])
    soc.suppress(peer=f"{soc.only().top_peers[0].name}/24")
    assert soc.shows(SWEEPS[0])


@pytest.mark.parametrize("before", [False, True])
def test_a_rule_can_name_a_site(before):
    soc, flows = Soc(), SWEEPS[0].flows(61)
    if before:
        soc.suppress(host=HOST, site="north")
    soc.run(66, *(flows.with_columns(site=np.array([site] * flows.height)) for site in ("north", "south")))
    if not before:
        soc.suppress(host=HOST, site="north")
    assert {(i.site, i.status) for i in soc.incidents()} == {("north", "suppressed"), ("south", "open")}


def test_a_rule_in_the_settings_acts_on_an_open_incident_and_so_does_its_removal():
    soc = Soc()
    soc.suffer(SWEEPS[0])
    for rules, status in (([{"host": HOST}], "suppressed"), ([], "open")):
        soc.detection = settings(suppress=rules)
        soc.restart()
        assert [change.incident.status for change in soc.engine.configure({})] == [status]


@pytest.mark.parametrize(
    "seed", [*range(4), *(pytest.param(n, marks=pytest.mark.long) for n in range(4, 60))]
)
def test_after_any_attacks_answers_and_restarts_both_agree_and_nothing_else_is_hidden(seed):
    rng, soc = random.Random(seed), Soc()
    for _ in range(70):
        action, incidents = rng.randrange(8), soc.incidents()
        attack = rng.choice([*SWEEPS, *LOGINS, *SCANS, *UPLOADS])
        attack = attack._replace(host=rng.choice([HOST, OTHER]), scale=rng.choice([1, 1, 1000]))
        if action == 0:
            fields = {"host": attack.host, "peer": attack.peers, "port": attack.port, "reason": attack.kind}
            soc.suppress(**dict(rng.sample([pair for pair in fields.items() if pair[1]], rng.choice([2, 3]))))
        elif action == 1 and incidents:
            soc.judge(
                rng.choice(incidents), "expected", scope=rng.choice(["peers", "any_peer", "every_host"])
            )
        elif action == 2 and incidents:
            soc.judge(rng.choice(incidents), rng.choice(["acknowledged", "threat"]))
        elif action == 3 and soc.in_force:
            soc.undo(rng.choice(soc.in_force))
        elif action == 4:
            soc.restart()
            soc.suffer(minutes=rng.choice([5, 60]))
        else:
            soc.suffer(attack, minutes=rng.choice([5, 15]))
            assert soc.shows(attack) or soc.may_hide(attack), attack

        for incident in soc.incidents():
            shown = soc.store.incident(incident.id)
            assert shown.score <= incident.score  # a sum that has grown is told at the end of its epoch
            fields = ("status", "verdict", "opening", "suppressed_by")
            assert [getattr(shown, name) for name in fields] == [getattr(incident, name) for name in fields]
            assert (incident.status, incident.verdict) != ("open", "expected")
            assert (incident.status == "suppressed") == (
                incident.suppressed_by in {a.id for a in soc.in_force}
            )
