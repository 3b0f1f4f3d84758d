from detector.incidents import ledger
from tests.support.engine import Watch, addresses, sweep


def test_hosts_that_find_no_place_for_an_incident_are_counted():
    watch, hosts = Watch(), addresses("10.3", range(200))
    watch.run(63, *(sweep(61, host, count=150, minutes=1) for host in hosts))
    raised, unraised = len(watch.incidents("open")), watch.engine.status().counters.unraised
    assert unraised > 0
    assert raised + unraised == len(hosts)


def test_a_crowd_is_explained_less_often_with_the_same_feed_and_the_same_end(monkeypatch):
    def flood():
        watch = Watch(memory_mb=256)
        watch.run(72, *(sweep(61, host, count=400, minutes=10) for host in addresses("10.3", range(150))))
        return watch

    crowded = flood()
    monkeypatch.setattr(ledger, "_CROWD", 10**6)
    patient = flood()
    assert len(crowded.incidents("open")) == 150 and crowded.incidents() == patient.incidents()
    assert [c for c in crowded.changes if c.announce] == [c for c in patient.changes if c.announce]
    assert len(crowded.changes) < 0.8 * len(patient.changes)
