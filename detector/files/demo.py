"""A run on a simulated office."""

from detector.config import load_settings
from detector.cores import cores
from detector.engine import Engine
from detector.files.progress import Start
from detector.files.run import Outputs, Run, run
from detector.files.scoring import Scoring
from detector.study.simulator import HOME, demo_traffic
from stream_features.formats import Decoded


def run_demo(outputs: Outputs, start: Start) -> Run:
    outputs.check(inputs=[])
    settings = load_settings(detection={"home": list(HOME)})
    batches = (Decoded(flows) for flows in demo_traffic())
    scoring = Scoring(Engine(settings.detection, cores()))
    return run(batches, scoring, settings, outputs, "A simulated office", start(None))
