"""Bytes that leave the network or a home server, summed over an hour and a day."""

from detector.signals.volume.signal import Volume

__all__ = ["Volume"]
