"""Find anomalous hosts in network flows.

`detect` scores a DataFrame in one call, `Detector` scores a stream of them, and `DensityDetector` is the
density rule on any numeric table. `History` says who talked to whom.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from detector.records.hunt import HuntRow
    from detector.records.incident import Incident
    from detector.records.story import Story
    from detector.study.table.estimator import DensityDetector
    from rhowatch.frames import Detection, Detector, detect
    from rhowatch.history import History
    from stream_features.errors import UserError

__all__ = [
    "DensityDetector",
    "Detection",
    "Detector",
    "History",
    "HuntRow",
    "Incident",
    "Story",
    "UserError",
    "detect",
]

# Imported on first use: each part pulls in libraries that the others do not need.
_MODULES = {
    "DensityDetector": "detector.study.table.estimator",
    "Detection": "rhowatch.frames",
    "Detector": "rhowatch.frames",
    "History": "rhowatch.history",
    "HuntRow": "detector.records.hunt",
    "Incident": "detector.records.incident",
    "Story": "detector.records.story",
    "UserError": "stream_features.errors",
    "detect": "rhowatch.frames",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'rhowatch' has no attribute {name!r}")
    return getattr(import_module(_MODULES[name]), name)


def __dir__() -> list[str]:
    return __all__
