from dataclasses import replace
from datetime import UTC, datetime, timedelta

import polars as pl
import pytest

from detector.config.detection import DetectionSettings
from detector.study.evaluation.baselines import MODELS
from detector.study.evaluation.rita import RITA
from detector.study.evaluation.rivals import OURS, PAPER, WITH_CEILINGS, Rivals
from detector.study.evaluation.run import score
from detector.study.evaluation.splice import Splicer, at_best_tunings, recall
from detector.study.simulator import STANDARD_KINDS, Attack, Office, simulate
from stream_features.errors import UserError

START = datetime(2026, 3, 5, 9, 30, tzinfo=UTC)
HOSTS, DEFAULTS = 30, DetectionSettings()
FIRST, SECOND, *_ = Office(0, HOSTS).workstations
SWEEP = Attack("sweep", FIRST, START + timedelta(minutes=80))


def office(hours=2, attacks=()):
    return list(simulate(0, HOSTS, START, hours, attacks))


@pytest.fixture(scope="module")
def splicer():
    """Of a capture that holds a sweep already, unlabelled."""
    unlabelled = [flows.with_columns(label=pl.lit(None, pl.String)) for flows in office(attacks=[SWEEP])]
    return Splicer(unlabelled, DEFAULTS, baselines=True)


def test_an_incident_that_the_capture_had_anyway_is_no_find(splicer):
    early = replace(SWEEP, size=0.003, start=SWEEP.start - timedelta(minutes=1))
    trials = splicer.attempt([early, replace(SWEEP, host=SECOND)], seed=0).filter(detector=OURS)
    assert FIRST in splicer.clean.falsely_accused(home=True)
    assert trials["delay"][0] is None
    assert 0 < trials["delay"][1] < 100


def test_an_attack_that_joins_an_open_incident_is_found_by_its_own_reason(splicer):
    scan = replace(SWEEP, kind="port_scan", start=SWEEP.start + timedelta(minutes=3), size=3)
    (delay,) = splicer.attempt([scan], seed=0).filter(detector=OURS)["delay"]
    assert 0 < delay < 300


def test_an_incident_of_the_wrong_kind_is_no_find(splicer):
    disguised = replace(SWEEP, kind="upload", host=SECOND, recording=SWEEP.flows(0))
    assert splicer.attempt([disguised], seed=0).filter(detector=OURS)["delay"].to_list() == [None]


def test_quiet_attacks_go_to_real_workstations_and_servers_and_to_networks_of_their_own():
    capture = pl.concat(office())
    real = Attack("beacon", "192.168.1.5", START, peers=("192.0.2.1", "192.0.2.2")).flows(0)
    planner = Splicer([capture], DEFAULTS, recordings={"controller": real}).planner
    for lateral, pull, controller in planner.runs(0, ["lateral", "pull", "controller"], 5):
        entered = set(planner.flows(lateral, 0)["peer"])
        assert len(entered) == 4
        strangers = set(capture["host"]) - set(capture.filter(host=lateral.host)["peer"])
        assert ":" in lateral.host or entered <= strangers  # too few hosts have IPv6
        assert ":" in pull.host or capture.filter(peer=pull.peers[0])["host"].n_unique() > HOSTS / 2
        calls = planner.flows(controller, 0)
        assert calls["start"].diff().equals(real["start"].diff().head(calls.height))
        assert calls["peer"].n_unique() == 2
    (beacons,) = planner.runs(0, ["beacon"], 3)
    assert len({attack.peers[0].rpartition(".")[0] or attack.peers[0] for attack in beacons}) == 3


def test_every_baseline_finds_a_blatant_attack(splicer):
    blatant = replace(SWEEP, host=SECOND, size=5, pace=5)
    found = recall(splicer.attempt([blatant], seed=0))
    detectors = [OURS, PAPER, *MODELS, *(name + WITH_CEILINGS for name in MODELS)]
    assert dict(found.select("detector", "found").rows()) == dict.fromkeys(detectors, 1) | {RITA: 0}


def test_no_baseline_accuses_more_hosts_than_we_do(splicer):
    batches = office(attacks=[replace(SWEEP, host=SECOND), SWEEP])
    batches = [flows.with_columns(pl.when(host=SECOND).then("label")) for flows in batches]
    run = score(batches, DEFAULTS, points=True)
    rivals, allowed = Rivals(run, batches, DEFAULTS), len(run.falsely_accused(home=True))
    for name, scored in rivals.clean.items():
        accused = [
            tuning.alarms(scored).filter("home", pl.col("host") != SECOND)["host"].n_unique()
            for tuning in rivals.tunings[name]
        ]
        assert max(accused) == allowed > 0


def test_a_baseline_never_learns_from_the_future():
    def early_scores(hours):
        batches = office(hours)
        return Rivals(score(batches, DEFAULTS, points=True), batches, DEFAULTS).clean["fixed thresholds"]

    short = early_scores(1.5)
    assert short.height > 1000
    assert short.equals(early_scores(3).head(short.height))


def test_victims_are_unlabelled_home_hosts_attacked_after_learning_and_few_at_once():
    splicer = Splicer(office(attacks=[SWEEP]), DEFAULTS)
    runs = list(splicer.planner.runs(0, STANDARD_KINDS, 20))
    attacks = [attack for run in runs for attack in run]
    assert [attack.kind for attack in attacks] == list(STANDARD_KINDS) * 20
    assert all(len({attack.host for attack in run}) == len(run) <= HOSTS / 10 for run in runs)
    assert all(attack.host.startswith(("10.", "fd00:")) and attack.host != FIRST for attack in attacks)
    assert min(attack.start.timestamp() for attack in attacks) * 1e6 > splicer.clean.learned_at
    assert runs == list(splicer.planner.runs(0, STANDARD_KINDS, 20))
    assert runs != list(splicer.planner.runs(1, STANDARD_KINDS, 20))


def test_an_attack_shows_no_more_than_the_sensor_would():
    batches = [
        flows.with_columns(bytes_sent=pl.lit(None, pl.Int64), site=pl.lit("lab")) for flows in office()
    ]
    splicer = Splicer(batches, DEFAULTS)
    flows = splicer.planner.flows(replace(SWEEP, kind="day_long"), seed=0)
    assert flows["bytes_sent"].count() == 0
    assert 1100 < flows.height < 1300
    trials = splicer.trials(0, ["sweep", "upload"], each=1)
    assert trials["host"].str.starts_with("lab/").all()
    assert trials["delay"].is_not_null().to_list() == [True, False]


def test_a_baseline_gets_one_tuning_for_all_trials():
    rows = [
        ("x", "a", 1.0),
        ("x", "a", None),
        ("x", "a", None),
        ("x", "b", None),
        ("x", "b", 1.0),
        ("x", "b", 2.0),
    ]
    trials = pl.DataFrame(rows, ["detector", "tuning", "delay"], orient="row")
    assert at_best_tunings(trials).rows() == rows[3:]


@pytest.mark.parametrize(
    ("hours", "home", "cause"),
    [(0.1, [], "ended before learning"), (2, ["192.0.2.0/24"], "--home")],
)
def test_a_capture_that_cannot_take_splices_says_why(hours, home, cause):
    with pytest.raises(UserError, match=cause):
        Splicer(office(hours), DetectionSettings(home=home))


def test_a_long_flow_that_is_logged_late_does_not_date_the_end_of_learning():
    batches = office()
    late = [*batches, batches[0].head(1)]
    assert score(late, DEFAULTS).learned_at == score(batches, DEFAULTS).learned_at
