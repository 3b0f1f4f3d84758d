import numpy as np
import pytest

from detector.config.detection import DetectionSettings
from detector.engine import Engine
from detector.manifold.index import RHO_CAP
from detector.study.table.sweep import jaccard
from stream_features.formats import ReadOptions, find_inputs, read_flows
from tests.support.needs import sample


def events(profile, index):
    engine = Engine(DetectionSettings(home=["147.32.0.0/16"], profile=profile, index=index))
    options = ReadOptions(timezone="Europe/Prague")
    batches = read_flows(find_inputs([sample("data/ctu13-scenario6.binetflow.gz")], options), options)
    scored = [engine.process(batch.flows).events for batch in batches]
    return [np.concatenate([part[name].fill_null(0) for part in scored]) for name in ("anomaly", "rho")]


@pytest.mark.long
@pytest.mark.parametrize("profile", ["default", "paper"])
def test_on_real_flows_pynndescent_flags_what_the_exact_index_flags(profile):
    (exact, exact_rho), (approximate, capped_rho) = events(profile, "exact"), events(profile, "pynndescent")
    print(f"{exact.sum()} and {approximate.sum()} flagged, Jaccard index {jaccard(exact, approximate):.4f}")
    assert 500 < exact.sum() < len(exact) / 2
    assert exact_rho.max() > capped_rho.max() == RHO_CAP
    assert jaccard(exact, approximate) >= 0.95
