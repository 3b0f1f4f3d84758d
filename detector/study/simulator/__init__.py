"""Seeded traffic of a made-up office, and labelled attacks to lay over it or over a real capture."""

from detector.study.simulator.attacks import Attack, worm
from detector.study.simulator.demo import demo_attacks, demo_traffic
from detector.study.simulator.office import HOME, Office
from detector.study.simulator.shapes import KINDS, LOUD_KINDS, QUIET_KINDS, SLOW_KINDS, STANDARD_KINDS
from detector.study.simulator.stream import in_end_order, overlay, simulate

__all__ = [
    "HOME",
    "KINDS",
    "LOUD_KINDS",
    "QUIET_KINDS",
    "SLOW_KINDS",
    "STANDARD_KINDS",
    "Attack",
    "Office",
    "demo_attacks",
    "demo_traffic",
    "in_end_order",
    "overlay",
    "simulate",
    "worm",
]
