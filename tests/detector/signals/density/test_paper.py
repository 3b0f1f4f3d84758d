import numpy as np
import pytest
from scipy.spatial.distance import cdist

from detector.engine import Engine, Network
from detector.engine.export import unpack
from detector.signals.density.profile import SAMPLE
from stream_features.features import NAMES
from tests.support.engine import HOST, calm, made, merged, settings, spread, sweep


def learned(flows):
    engine = Engine(settings(profile="paper", window=30))
    events = engine.process(flows).events
    return (
        engine,
        events,
        Network.of(engine.detection, unpack(engine.export()).network).baseline.learned.sample.read(SAMPLE)[
            "point"
        ][:, 0],
    )


def test_rho_is_the_papers_count_over_scaled_raw_features():
    engine, _, reference = learned(calm(0, 41, each_minute=10))
    events = engine.process(merged(calm(41, 42, each_minute=10), sweep(41, count=100, minutes=1))).events
    status, scale = engine.status().baseline, reference.std(axis=0, dtype=float)
    distances = cdist(events.select(NAMES).to_numpy() / scale, reference / scale)
    least, most = ((distances <= status.epsilon * slack).sum(axis=1) for slack in (0.9999, 1.0001))
    assert ((least <= events["rho"].to_numpy()) & (events["rho"].to_numpy() <= most)).all()
    assert events["anomaly"].equals(events["rho"] < 50) and 0 < events["anomaly"].mean() < 1
    assert events.select("view", "window").unique().rows() == [("host", 30)]

    subset = reference[:1000] / scale
    assert status.epsilon == pytest.approx(np.median(np.sort(cdist(subset, subset))[:, 20]), rel=0.1)


def test_it_waits_for_5000_points():
    engine, events, reference = learned(calm(0, 60))
    assert len(reference) < 5000 and events["rho"].count() == 0 and engine.status().baseline.learning


def test_the_reservoir_is_uniform_over_flows_and_bounded():
    loud = made("loud", spread(0, 10, 45_000), "10.0.9.9", HOST, 5432)
    _, _, reference = learned(merged(calm(0, 20, each_minute=30), loud, calm(20, 50, each_minute=0.5)))
    assert len(reference) == 10_000
    assert np.mean(reference[:, 0] > 2) == pytest.approx(0.75, abs=0.02)
