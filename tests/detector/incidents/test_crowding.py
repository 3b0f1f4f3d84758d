from detector.signals.density import suspects
from tests.support.engine import Watch, addresses, calm, merged, port_scan, sweep


def test_hosts_that_find_no_place_for_an_incident_are_counted():
    watch, hosts = Watch(), addresses("10.3", range(200))
    watch.run(63, *(sweep(61, host, 8000, count=150, minutes=1) for host in hosts))
    raised, unraised = len(watch.incidents("open")), watch.engine.status().counters.unraised
    assert unraised > 0
    assert raised + unraised == len(hosts)


def test_a_crowd_is_explained_less_often_with_the_same_feed_and_the_same_end(monkeypatch):
    def flood():
        watch = Watch(memory_mb=256)
        watch.run(72, *(sweep(61, host, count=400, minutes=10) for host in addresses("10.3", range(150))))
        return watch

    crowded = flood()
    monkeypatch.setattr(suspects, "_CROWD", 10**6)
    patient = flood()
    assert len(crowded.incidents("open")) == 150 and crowded.incidents() == patient.incidents()
    assert [c for c in crowded.changes if c.announce] == [c for c in patient.changes if c.announce]
    assert len(crowded.changes) < 0.8 * len(patient.changes)


def test_a_brief_run_has_fewer_changes_and_the_same_incidents_wherever_it_stops():
    full, brief = Watch(), Watch()
    flows = merged(calm(60, 150), sweep(61, minutes=12), port_scan(63, "10.0.0.2"), sweep(140))
    changes = []
    for batch in flows.iter_slices(700):
        brief.engine.be_brief()
        changes.append([len(watch.engine.process(batch).changes) for watch in (full, brief)])
        brief.restart()
        assert brief.incidents() == full.incidents()
    assert sorted(incident.opening for incident in full.incidents()) == [1, 2]
    assert sum(fewer for _, fewer in changes) < sum(every for every, _ in changes)
