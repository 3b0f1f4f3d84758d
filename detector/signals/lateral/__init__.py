"""First flows between home hosts on administrative ports."""

from detector.signals.lateral.signal import Lateral

__all__ = ["Lateral"]
