"""Axes and marks, placed for `templates/plot.html` to draw."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import NamedTuple

TIME_STEPS = (5, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10800, 21600, 43200)
DAY = 86400

Place = tuple[float, float]


@dataclass(frozen=True)
class Axis:
    low: float
    high: float
    ticks: dict[float, str]
    name: str = ""
    warp: Callable[[float], float] = float

    def share(self, value: float) -> float:
        """How far along the axis the value lies, from 0 to 1."""
        low, high = self.warp(self.low), self.warp(self.high)
        return (self.warp(value) - low) / (high - low)


class Dot(NamedTuple):
    place: Place
    title: str
    flagged: bool


@dataclass
class Plot:
    label: str
    across: Axis
    up: Axis
    lines: list[list[Place]] = field(default_factory=list)
    dots: list[Dot] = field(default_factory=list)
    backdrop: list[Place] = field(default_factory=list)
    threshold: tuple[float, str] | None = None  # what lies below is shaded
    bars: list[tuple[float, float, float]] = field(default_factory=list)  # from, to, value
    usual: tuple[float, str] | None = None
    width: int = 368
    height: int = 200

    # Whole pixels keep a report small.
    def x(self, value: float) -> int:
        return round(self.width * self.across.share(value))

    def y(self, value: float) -> int:
        return round(self.height * (1 - self.up.share(value)))

    def placed_bars(self) -> Iterator[tuple[int, int, int]]:
        """Left, right and top. The smallest still shows, and only wide ones are set apart."""
        for start, end, value in self.bars:
            left, right = self.x(start), self.x(end)
            yield left, max(right - (right - left > 5), left + 1), min(self.y(value), self.height - 1)

    def thinned_backdrop(self) -> list[Place]:
        """One place stands for all those that its dot would hide."""
        return list({(self.x(x) // 3, self.y(y) // 3): (x, y) for x, y in self.backdrop}.values())


def linear_axis(low: float, high: float, spell: Callable[[float], str], name: str = "") -> Axis:
    least = (high - low) / 6
    power = 10 ** math.floor(math.log10(least))
    step = next(power * digit for digit in (1, 2, 5, 10) if power * digit >= least)
    return Axis(low, high, {tick: spell(tick) for tick in _multiples(low, high, step)}, name)


def logarithmic_axis(highest: float) -> Axis:
    """From 0 to the next power of ten."""
    ticks = [0, *(10**power for power in range(1, math.ceil(math.log10(highest)) + 1))]
    return Axis(-0.2, ticks[-1], {tick: f"{tick:,}" for tick in ticks}, warp=math.log1p)


def time_axis(times: Sequence[float]) -> Axis:
    margin = max((max(times) - min(times)) * 0.04, 5)
    low, high = min(times) - margin, max(times) + margin
    least = (high - low) / 5
    step = next((step for step in TIME_STEPS if step >= least), DAY * math.ceil(least / DAY))
    pattern = "%H:%M:%S" if step < 60 else "%H:%M" if step < DAY else "%d %b"
    return Axis(low, high, {tick: spell_time(tick, pattern) for tick in _multiples(low, high, step)})


def spell_time(time: float, pattern: str) -> str:
    return f"{datetime.fromtimestamp(time, UTC):{pattern}}"


def _multiples(low: float, high: float, step: float) -> list[float]:
    return [step * count for count in range(math.ceil(low / step), math.floor(high / step) + 1)]
