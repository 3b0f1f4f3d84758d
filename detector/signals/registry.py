"""Every signal that the engine runs."""

from detector.signals.base import Signal
from detector.signals.density.signal import Density
from detector.signals.links.signal import Links
from detector.signals.probes import Probes

SIGNALS: list[type[Signal]] = [
    Density,
    Probes,
    Links,
]
