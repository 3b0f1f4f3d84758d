import pytest

from detector.records.commands import Suppress, Undo
from tests.support.engine import HOST, OTHER, STORE, Watch, at, backup, port_scan, settings, sweep

MATCHING = [
    {"host": HOST},
    {"host": "10.0.0.0/24"},
    {"peer": "10.7.0.0/16"},
    {"port": 445},
    {"reason": "sweep"},
    {"host": HOST, "peer": "10.0.0.0/8", "port": 445, "reason": "sweep", "expires": at(600)},
]
OTHERS = [
    {"host": OTHER},
    {"host": "fd00::/8"},
    {"peer": "10.8.0.0/16"},
    {"host": HOST, "port": 22},
    {"host": HOST, "reason": "upload"},
    {"reason": "background_scan"},
    {"host": HOST, "expires": at(30)},
]
RULES = [(rule, "suppressed") for rule in MATCHING] + [(rule, "open") for rule in OTHERS]
BACKUPS = [{"port": 873}, {"peer": STORE}, {"reason": "upload"}]


@pytest.mark.parametrize(("rule", "status"), RULES, ids=str)
def test_a_rule_mutes_only_what_matches_every_field(rule, status):
    watch = Watch(suppress=[rule])
    events = watch.run(66, sweep(61))
    assert watch.story(watch.only(status)) == [status]
    assert len(watch.incidents()) == 1
    # Muted flows are still scored and flagged.
    assert events["anomaly"][-1] and events["suppressed_by"][-1] == watch.only().suppressed_by
    assert watch.only().suppressed_by == ("config-1" if status == "suppressed" else None)


@pytest.mark.parametrize(("rule", "status"), RULES, ids=str)
def test_a_rule_applies_to_an_incident_that_is_already_open(rule, status):
    watch = Watch()
    watch.run(64, sweep(61))
    watch.tell(Suppress(id="mute", **rule))
    assert watch.only().status == status
    watch.restart()
    watch.run(70, sweep(65))
    assert watch.only().status == status


@pytest.mark.parametrize("rule", BACKUPS, ids=str)
def test_muting_a_servers_backups_does_not_mute_its_sweep(rule):
    watch = Watch(suppress=[{"host": HOST, **rule}])
    watch.run(80, backup(61))
    assert watch.only().status == "suppressed"
    watch.run(90, backup(81), sweep(82))
    assert watch.only("open").reasons[0].port == 445


@pytest.mark.parametrize("rule", BACKUPS, ids=str)
def test_a_rule_for_backups_leaves_open_an_incident_that_also_holds_a_sweep(rule):
    watch = Watch()
    watch.run(70, backup(61, count=3000), sweep(66))
    watch.tell(Suppress(id="mute", host=HOST, **rule))
    assert watch.only().status == "open"


def test_when_a_rule_expires_an_attack_that_goes_on_is_raised():
    watch = Watch()
    watch.tell(Suppress(id="mute", host=HOST, expires=at(100)))
    events = watch.run(110, sweep(61, count=10_000, minutes=48))
    assert events.drop_nulls("suppressed_by")["ts"].max() <= at(100) < watch.only("open").first_seen


def test_a_muted_attack_is_not_learned_and_so_is_raised_when_it_recurs_after_the_rule():
    watch = Watch(suppress=[{"host": HOST, "expires": at(100)}])
    watch.run(140, sweep(61), sweep(130))
    assert watch.story(watch.only()) == ["suppressed", "open"]


def test_undoing_a_rule_opens_what_is_live_and_closes_what_is_over():
    watch = Watch()
    watch.tell(Suppress(id="mute", port=445))
    watch.run(130, sweep(61), sweep(125, OTHER))
    watch.tell(Undo(id="undo", target="mute"))
    assert (watch.only("closed").host, watch.only("open").host) == (HOST, OTHER)
    assert watch.run(135, sweep(131, OTHER))["suppressed_by"].count() == 0
    assert [incident.suppressed_by for incident in watch.incidents()] == [None, None]


def test_undoing_one_of_two_rules_that_cover_an_incident_leaves_it_muted():
    watch = Watch()
    watch.tell(Suppress(id="first", port=445))
    watch.tell(Suppress(id="second", host=HOST))
    watch.run(65, sweep(61))
    watch.tell(Undo(id="undo", target="first"))
    assert {(incident.status, incident.suppressed_by) for incident in watch.incidents()} == {
        ("suppressed", "second")
    }


def test_undoing_a_rule_gives_a_host_no_second_open_incident():
    watch = Watch()
    watch.tell(Suppress(id="mute", port=873))
    watch.run(70, backup(61), sweep(66))
    watch.tell(Undo(id="undo", target="mute"))
    watch.run(80, backup(71))
    assert {873, 445} <= {reason.port for reason in watch.only("open").reasons}


def test_a_rule_added_to_the_configuration_lets_an_open_incident_close():
    watch = Watch()
    watch.run(64, sweep(61))
    watch.detection = settings(suppress=[{"host": HOST}])
    watch.restart()
    watch.run(130, sweep(65, count=6000, minutes=65))
    assert sorted(incident.status for incident in watch.incidents()) == ["closed", "suppressed"]


def test_a_rule_for_one_port_does_not_hide_a_scan_that_touches_it():
    watch = Watch(suppress=[{"port": 1}, {"port": 443}])
    watch.run(66, port_scan(61))
    plain = Watch()
    plain.run(66, port_scan(61))
    assert watch.only("open").flows == pytest.approx(plain.only().flows, rel=0.05)


def test_a_muted_scan_does_not_make_an_incident_of_its_hosts_browsing():
    watch = Watch(suppress=[{"peer": "10.7.0.1"}])
    watch.run(70, *(port_scan(minute) for minute in range(61, 69)))
    assert watch.only().status == "suppressed"
