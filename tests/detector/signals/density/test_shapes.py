import numpy as np
import pytest

from tests.support.engine import HOST, Watch, addresses, made, spread

PORTS = np.random.default_rng(0).integers(1024, 49152, 900)


@pytest.mark.parametrize(
    ("peers", "ports", "raised"),
    [
        (addresses("198.19", range(900)), PORTS, False),
        (addresses("10.7", range(900)), PORTS, True),
        ("198.19.0.1", PORTS, True),
        (addresses("198.19", range(900)), 5555, True),
    ],
    ids=["swarm", "the same at home", "port scan", "sweep"],
)
def test_only_a_port_for_each_outside_peer_passes_for_a_swarm(peers, ports, raised):
    watch = Watch()
    watch.run(66, made("burst", spread(61, 3, 900), HOST, peers, ports))
    assert bool(watch.incidents()) == raised


@pytest.mark.parametrize(("network", "raised"), [("198.19", False), ("10.7", True)])
def test_browsing_is_no_excuse_for_a_sweep_of_the_intranet(network, raised):
    watch = Watch()
    watch.run(72, made("web", spread(61, 10, 110), HOST, addresses(network, range(110)), 80))
    assert bool(watch.incidents()) == raised


def test_having_been_in_a_swarm_is_no_excuse_for_a_port_scan():
    watch = Watch()
    for minute in (61, 76):
        watch.run(
            minute + 15,
            made(f"swarm{minute}", spread(minute, 2, 900), HOST, addresses("198.19", range(900)), PORTS),
        )
    assert not watch.incidents()
    watch.run(95, made("scan", spread(92, 0.5, 500), HOST, "10.7.0.1", np.arange(1, 501)))
    assert watch.only().reasons[0].kind == "port_scan"
