from detector.engine import Engine
from detector.signals.density.levels import REGULARITY
from detector.signals.density.wording import Deed, sentence
from stream_features.services import ALL_SERVICES
from tests.support.engine import HOST, calm, merged, settings, sweep


def test_a_capture_too_short_to_learn_from_still_names_who_stands_out():
    for flows, named in ((calm(0, 4), []), (merged(calm(0, 4), sweep(1)), [HOST])):
        engine = Engine(settings())
        engine.process(flows)
        baseline = engine.status().baseline
        assert baseline.learning
        assert [entry.host for entry in baseline.review] == named


def test_uneven_gaps_are_not_described_as_regular():
    said = sentence(Deed(REGULARITY, ALL_SERVICES, 60, [6, 0, 0, 1, 0]), None, [9, 0, 0, 1, 0], False)
    assert said == "opened 6 flows in 1 min at unusually uneven intervals"
