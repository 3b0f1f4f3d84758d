"""The flood benchmark at a size that just overfills the smallest memory budget."""

import pytest

from benchmarks.floods import SERVER, Scene, scan, spoofed

FLOWS = 400_000


@pytest.fixture(scope="module")
def scene():
    return Scene(hosts=20, memory_mb=32)


@pytest.fixture(scope="module")
def calm(scene):
    return scene.run()


@pytest.mark.parametrize("flood", [spoofed, scan])
def test_a_flood_neither_displaces_established_hosts_nor_hides_an_attack(scene, calm, flood):
    trial = scene.run(flood, FLOWS)
    assert trial.counters.flows == calm.counters.flows + FLOWS
    assert (trial.counters.evicted > 0) == (flood is spoofed)
    assert trial.state_mib <= scene.memory_mb
    assert trial.changed_features(calm) == 0
    assert scene.attacker in trial.raised
    assert (SERVER in trial.raised) == (flood is spoofed)
