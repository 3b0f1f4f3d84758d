from tests.support.engine import Watch, addresses, sweep


def test_hosts_that_find_no_place_for_an_incident_are_counted():
    watch, hosts = Watch(), addresses("10.3", range(200))
    watch.run(63, *(sweep(61, host, count=150, minutes=1) for host in hosts))
    raised, unraised = len(watch.incidents("open")), watch.engine.status().counters.unraised
    assert unraised > 0
    assert raised + unraised == len(hosts)
