"""Who is in the office, and when. Times are seconds since 1970 on the office's wall clock."""

import numpy as np
from numpy.typing import ArrayLike

from detector.study.simulator.columns import DAY, HOUR, MINUTE, fan_out
from detector.study.simulator.office import Office

MONDAY, TUESDAY, WEDNESDAY, THURSDAY, FRIDAY, SATURDAY, SUNDAY = range(7)


class Day:
    """Each person's hours: holidays, days at home, lunch, late evenings, the odd weekend."""

    def __init__(self, office: Office, number: int) -> None:
        self.office, self.midnight = office, number * DAY
        week, self.weekday = divmod(number + THURSDAY, 7)  # 1970 began on one
        self.addresses = office.addresses(week)

        rng, people = office.random("day", number), office.people
        on_holiday = office.random("holidays", week).random(people) < 0.08
        chance = office.attendance if self.weekday < SATURDAY else 0.03
        self.came = ~on_holiday & (rng.random(people) < chance)
        arrival = np.clip(rng.normal(office.usual_arrival, 0.35), 5, 12)
        overtime = rng.exponential(2, people) * (rng.random(people) < 0.1)
        departure = np.minimum(arrival + rng.normal(8.5, 0.6, people) + overtime, 23.9)
        self.arrival, self.departure = self.midnight + HOUR * arrival, self.midnight + HOUR * departure
        self.lunch = self.midnight + HOUR * rng.normal(12.3, 0.5, people)
        self.back = self.lunch + MINUTE * rng.uniform(25, 70, people)
        self.busyness = rng.lognormal(0, 0.35, people)

    def at_desk(self, person: np.ndarray, time: np.ndarray) -> np.ndarray:
        at_lunch = (self.lunch[person] <= time) & (time < self.back[person])
        return self._in_office(person, time) & ~at_lunch

    def switched_on(self, person: np.ndarray, time: np.ndarray) -> np.ndarray:
        """A laptop sleeps whenever its owner is away."""
        workstation_on = self.office.left_on[person] | self._in_office(person, time)
        return np.where(self.office.laptop[person], self.at_desk(person, time), workstation_on)

    def _in_office(self, person: np.ndarray, time: np.ndarray) -> np.ndarray:
        return self.came[person] & (self.arrival[person] <= time) & (time < self.departure[person])


class Hour:
    """The stretch that the simulator makes at a time. What begins in it may run on past its end."""

    def __init__(self, day: Day, number: int) -> None:
        self.day, self.office = day, day.office
        self.begin, self.of_day = number * HOUR, number % 24
        self.rng = self.office.random("hour", number)

    def holds(self, time: np.ndarray) -> np.ndarray:
        return (self.begin <= time) & (time < self.begin + HOUR)

    def moments(self, expected: float) -> np.ndarray:
        return self.begin + HOUR * self.rng.random(self.rng.poisson(expected))

    def acts(self, hourly: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        """Who does a thing and when, given how often each does it in an hour at their desk."""
        person, _ = fan_out(self.rng.poisson(np.asarray(hourly) * self.day.busyness))
        time = self.begin + HOUR * self.rng.random(len(person))
        there = self.day.at_desk(person, time)
        return person[there], time[there]

    def ticks(self, timer: str, periods: np.ndarray, jitter: float) -> tuple[np.ndarray, np.ndarray]:
        """Which timer fires and when. Each keeps its phase from hour to hour."""
        phase = self.office.random(timer).random(len(periods)) * periods
        first, beyond = (np.ceil((edge - phase) / periods) for edge in (self.begin, self.begin + HOUR))
        which, place = fan_out(beyond - first)
        count = first[which] + place + jitter * self.rng.random(len(which))
        return which, phase[which] + count * periods[which]

    @property
    def daylight(self) -> float:
        """How busy the outside world is, 0.1 to 1."""
        weekend = 0.5 if self.day.weekday >= SATURDAY else 1
        return 0.1 + 0.9 * weekend * float(np.exp(-(((self.of_day - 13) / 5) ** 2)))
