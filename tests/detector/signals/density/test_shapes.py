import numpy as np
import polars as pl
import pytest

from stream_features.flows import SECOND
from tests.support.engine import HOST, Watch, addresses, at, made, spread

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


def test_a_burst_of_failures_is_too_fast_for_retries():
    watch = Watch()
    watch.run(70, calls(61, 1, 500, 3389, 0))
    assert watch.only().reasons[0].kind == "burst"


def calls(minute, minutes, count, port, received):
    return made(
        f"calls{minute}", spread(minute, minutes, count), HOST, "10.0.9.9", port, 156 + received, received
    )


@pytest.mark.parametrize(("port", "count"), [(445, 200), (1433, 1800), (53, 4000)])
def test_retrying_a_server_that_is_down_raises_nothing_then_or_when_it_is_back(port, count):
    watch = Watch()
    watch.run(110, calls(61, 30, count, port, 0), calls(91, 19, 40, port, 5000))
    assert not watch.incidents()


@pytest.mark.parametrize(
    "attack",
    [calls(91, 5, 400, 22, 2000), calls(130, 5, 400, 22, 2000), calls(91, 2, 20_000, 22, 0)],
    ids=["guessing at once", "guessing later", "a flood"],
)
def test_retries_are_no_excuse_for_an_attack(attack):
    watch = Watch()
    watch.run(140, calls(61, 30, 1800, 22, 0), attack)
    assert watch.only().reasons[0].kind == "burst" and watch.only().opened_at >= at(91)


def of_protocol(number, flows, seconds=None):
    return flows.with_columns(proto=pl.lit(number, pl.UInt8), duration=pl.lit(seconds, pl.Int64) * SECOND)


@pytest.mark.parametrize(
    ("flows", "raised"),
    [
        (of_protocol(17, made("mdns", spread(61, 20, 1000), HOST, "224.0.0.251", 5353)), False),
        (of_protocol(17, made("ssdp", spread(61, 5, 200), HOST, addresses("10.7", range(200)), 1900)), True),
        (of_protocol(1, made("ping", 61 + np.arange(1200) / 60, HOST, "198.19.0.1", None, 84, 84)), False),
        (of_protocol(1, made("pings", spread(61, 5, 200), HOST, addresses("10.7", range(200)), None)), True),
        (made("updates", spread(61, 5, 60), HOST, addresses("10.7", range(60)), 7680), False),
        (of_protocol(17, made("outage", spread(61, 20, 2000), HOST, "8.8.8.8", 53)), False),
        (of_protocol(17, made("unheard", spread(61, 20, 2000), HOST, "198.19.0.1", 53)), True),
        (of_protocol(17, made("call", [61], HOST, "198.19.0.1", 8801, 2 * 10**9, 2 * 10**9), 3600), False),
        (of_protocol(17, made("upload", [61], HOST, "198.19.0.1", 8801, 2 * 10**9, 10**8), 3600), True),
    ],
    ids=lambda value: value["id"][0][:-2] if isinstance(value, pl.DataFrame) else "",
)
def test_what_any_desk_does_now_and_then_is_told_from_its_hostile_twin(flows, raised):
    watch = Watch()
    watch.run(85, flows)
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
