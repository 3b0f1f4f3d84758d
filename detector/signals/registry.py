"""Every signal that the engine runs."""

from detector.signals.base import Signal
from detector.signals.density.signal import Density
from detector.signals.dns.signal import Dns
from detector.signals.indicators.signal import Contacts
from detector.signals.lateral import Lateral
from detector.signals.links.signal import Links
from detector.signals.probes import Probes
from detector.signals.targets.break_ins import BreakIns
from detector.signals.targets.signal import Targets
from detector.signals.volume import Volume

SIGNALS: list[type[Signal]] = [
    Density,
    Probes,
    Links,
    Volume,
    Lateral,
    Contacts,
    Targets,
    BreakIns,
    Dns,
]
