"""A clock for each sensor, and the shift that puts its records on the stream's time.

The stream's clock follows the sensors that are in step with it. One that is not is left out. If its lead
or lag holds steady, its clock is wrong, and its records are shifted; a backlog catches up, and is not.
When the shifted sensors outvote the others, the stream takes their time. docs/sensors.md has the figures.

Each sensor has two clocks, as records from different years may come under one name, or under none.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from stream_features.clock import CLOCK, RECENT, TOLERANCE, advance, median_of_nine
from stream_features.flows import INTERIM, SECOND, filled
from stream_features.kernels import inline, inner, kernel, record

MOST_SENSORS = 256  # any more share the last one's clock
FAR = 365 * 86400 * SECOND  # a record further from `now` is rejected...
FAR_RUN = 9  # ...until this many agree with each other
REJECTED = -1

_NO_FLOW = -1  # in place of a row's sampling
_MINUTE = 60 * SECOND
_HOUR = 60 * _MINUTE
_IN_STEP = 10 * _MINUTE
_EARLY = 4 * _MINUTE  # a record that arrives this long before its end has a wrong time
_STEADY, _STEADY_FOR = _MINUTE, 2 * _MINUTE
# How long a sensor goes on alone before the stream follows it. Sensors may take turns with an hour's log.
_ALONE_SHIFTED, _ALONE_AHEAD, _ALONE_BEHIND = 2 * _MINUTE, 10 * _MINUTE, 65 * _MINUTE
_VOTES_FOR = 15 * _MINUTE  # after a sensor's last record
_JUMP, _JUMP_WEIGHT, _SCATTERED, _MOST_SCATTER = 30 * _MINUTE, 64, 160, 1 << 14
_LONGEST_SCATTER = 7 * 24 * _HOUR  # past this, an old capture is being played to a collector
_RATE_PERIOD = 5 * _MINUTE
_FORGOTTEN = 7 * 24 * _HOUR

STREAM = record(
    clocks="i8",  # how many of the sensors' clocks have had a record
    in_step="i8",  # records from sensors that are in step without a shift
    on_time="?",  # the last of those came when its own times say that it should
)
SENSOR = record(
    records="i8",
    shift="i8",
    heard="i8",  # the stream's clock at its last record
    latest="i8",  # that record's start, as logged
    sampling="i8",
    first_heard="i8",
    period="i8",
    in_period="i8",
    in_last_period="i8",
    # Against the stream.
    starts=("i8", RECENT),
    leads=("i8", RECENT),
    compared="i8",
    now="i8",  # its own
    lead="i8",  # on the stream's `now`, without the shift
    steady_lead="i8",
    steady_since="i8",
    in_step="i8",  # the stream's count at its last record
    alone="i8",  # how far it has gone since another sensor that is in step was heard
    voted="i8",
    far_run="i8",
    far_lead="i8",
    # Against the times of arrival.
    arrivals="i8",
    first_arrival="i8",
    delays=("i8", RECENT),
    delay="i8",  # from a record's end to its arrival
    scatter="i8",
    scattered="?",
)
STAMP = record(clock="i8", now="i8", shift="i8", sensor="i8")


class SensorState(NamedTuple):
    name: str | None
    records: int
    latest: int  # the latest start of its current records, as logged
    silent: float  # seconds of others' traffic since then
    rate: float  # records a second, over the last five to ten minutes
    offset: float  # seconds that its clock is ahead of the collector's, or else of the stream's
    shift: float  # seconds that are added to its times
    sampling: int
    scattered: bool


class Sensors:
    def __init__(self) -> None:
        self.clock, self.stream = np.zeros(1, CLOCK), np.zeros(1, STREAM)
        self.names: list[str | None] = []
        self._clocks = np.zeros(2 * MOST_SENSORS, SENSOR)

    @property
    def clocks(self) -> np.ndarray:
        """A view of those of the sensors in `names`."""
        return self._clocks[: 2 * len(self.names)]

    def arrays(self) -> dict[str, np.ndarray]:
        """Views of all the state but `names`."""
        return {"clock": self.clock, "stream": self.stream, "sensors": self.clocks}

    def stamp(self, records: pl.DataFrame) -> np.ndarray:
        """A STAMP for each record. A rejected record's clock is REJECTED."""
        stamps = np.empty(records.height, STAMP)
        stamps["sensor"] = self._numbers(records["sensor"])
        starts, durations = filled(records["start"], 0), filled(records["duration"], 0)
        if records["extent"].null_count() < records.height:
            # Running totals repeat an old start, and say by their end when they were written.
            written = filled(records["extent"], 0) == INTERIM
            starts, durations = starts + durations * written, durations * ~written
        arrivals, sampling = filled(records["arrived"], 0), filled(records["sampling"], 1)
        if records["about"].count():
            sampling[records["about"].is_not_null().to_numpy()] = _NO_FLOW
        _stamp(self.clock, self.stream, self.clocks, starts, durations, arrivals, sampling, stamps)
        return stamps

    def _numbers(self, names: pl.Series) -> np.ndarray | int:
        given = [None] if names.null_count() == len(names) else names.unique(maintain_order=True).to_list()
        numbers = {name: number for number, name in enumerate(self.names)}
        for name in given if len(names) else ():
            if name not in numbers and len(numbers) < MOST_SENSORS:
                numbers[name] = len(numbers)
                self.names.append(name)
        found = [numbers.get(name, MOST_SENSORS - 1) for name in given]
        return found[0] if len(found) == 1 else names.replace_strict(given, found).to_numpy()

    def states(self) -> Iterator[SensorState]:
        """Of the sensors that have been heard in the last week of traffic."""
        clock = int(self.clock["clock"][0])
        for name, both in zip(self.names, self.clocks.reshape(-1, 2), strict=True):
            used = both[both["records"] > 0]
            if not len(used) or clock - used["heard"].max() > _FORGOTTEN:
                continue
            # The busier of its clocks speaks for it.
            rates = [_rate(each, clock) for each in used]
            main = used[np.lexsort((used["heard"], np.array(rates)))[-1]]
            yield SensorState(
                name,
                int(used["records"].sum()),
                int(main["latest"]),
                (clock - int(used["heard"].max())) / SECOND,
                sum(rates),
                int(-both["delay"][0] if both["arrivals"][0] else main["lead"]) / SECOND,
                int(main["shift"]) / SECOND,
                int(main["sampling"]),
                bool(both["scattered"][0]),
            )


def _rate(sensor: np.void, clock: int) -> float:
    age = clock // _RATE_PERIOD - int(sensor["period"])
    count = int(sensor["in_period"] * (age <= 1) + sensor["in_last_period"] * (age == 0))
    span = min(_RATE_PERIOD + clock % _RATE_PERIOD, clock - int(sensor["first_heard"]))
    return count * SECOND / max(span, SECOND)


@kernel
def _stamp(
    clocks: np.ndarray,
    streams: np.ndarray,
    sensors: np.ndarray,
    starts: np.ndarray,
    durations: np.ndarray,
    arrivals: np.ndarray,
    sampling: np.ndarray,
    stamps: np.ndarray,
) -> None:
    state, stream = clocks[0], streams[0]
    for row in range(len(starts)):
        stamp, start = stamps[row], starts[row]
        number = 2 * stamp.sensor
        if sampling[row] == _NO_FLOW:  # it follows its sensor's clocks, and moves none
            number += abs(start + sensors[number].shift - state.now) > FAR
            is_far = state.seen >= RECENT and abs(start + sensors[number].shift - state.now) > FAR
            stamp.clock, stamp.shift = REJECTED if is_far else state.clock, sensors[number].shift
            stamp.now = state.now if state.seen else start
            continue
        if arrivals[row]:
            start = _checked_start(sensors[number], start, durations[row], arrivals[row])
        arrival = sensors[number]
        if state.seen >= RECENT and abs(start + sensors[number].shift - state.now) > FAR:
            number = _clock_of_far_record(sensors, number, start - state.now)
        if number < 0:
            stamp.clock, stamp.now, stamp.shift = REJECTED, state.now, 0
            continue
        sensor = sensors[number]
        if not sensor.records:
            stream.clocks += 1
            sensor.first_heard = state.clock
        on_time = arrival.arrivals > 0 and -_EARLY <= arrival.delay <= _IN_STEP
        if (stream.clocks == 1 and not sensor.shift) or state.seen < RECENT:
            stream.on_time = on_time
            advance(state, start)
        else:
            early = arrival.arrivals > 0 and arrival.delay < -_EARLY and stream.on_time
            if _compare(state, stream, sensor, start, on_time, early):
                advance(state, start + sensor.shift)
            if sensor.shift and abs(sensor.now - sensor.voted) >= _MINUTE:
                _vote(state, sensors, number)
        _count(sensor, state.clock)
        # A long session is logged long after its start, and a wrong time ahead must not stay.
        is_current = starts[row] + durations[row] >= sensor.latest - TOLERANCE
        sensor.latest, sensor.sampling = max(starts[row], sensor.latest * is_current), sampling[row]
        stamp.clock, stamp.now, stamp.shift = state.clock, state.now, start - starts[row] + sensor.shift


@inline
def _count(sensor: Any, clock: int) -> None:
    period = clock // _RATE_PERIOD
    if period != sensor.period:
        sensor.in_last_period = sensor.in_period if period == sensor.period + 1 else 0
        sensor.period, sensor.in_period = period, 0
    sensor.records, sensor.in_period, sensor.heard = sensor.records + 1, sensor.in_period + 1, clock


@inner
def _median_with(recent: np.ndarray, count: int, value: int) -> int:
    """The median of the last nine values. The first stands in for those before it."""
    for place in range(count % RECENT, count % RECENT + 1 if count else RECENT):
        recent[place] = value
    return median_of_nine(recent)


@inner
def _checked_start(sensor: Any, start: int, duration: int, arrived: int) -> int:
    """The record's start, or one worked out from its arrival if its own times cannot be believed."""
    delay = arrived - start - duration
    if not sensor.arrivals:
        sensor.first_arrival = arrived
    elif abs(delay - sensor.delays[(sensor.arrivals - 1) % RECENT]) > _JUMP:
        sensor.scatter = min(sensor.scatter + _JUMP_WEIGHT, _MOST_SCATTER)
    else:
        sensor.scatter = max(sensor.scatter - 1, 0)
    sensor.delay = _median_with(sensor.delays, sensor.arrivals, delay)
    sensor.arrivals += 1
    # A capture that is played to a collector arrives all at once, and its own times are the true ones.
    live = arrived - sensor.first_arrival >= TOLERANCE or sensor.arrivals <= RECENT
    sensor.scattered = sensor.scatter > 0 if sensor.scattered else live and sensor.scatter >= _SCATTERED
    if sensor.scattered and _MINUTE < abs(delay) < _LONGEST_SCATTER and not 0 < delay <= TOLERANCE:
        return arrived - duration
    return start


@inner
def _clock_of_far_record(sensors: np.ndarray, first: int, lead: int) -> int:
    """Which of a sensor's clocks takes a record that is far from the first, or -1 for neither."""
    if abs(lead + sensors[first + 1].shift) <= FAR:
        return first + 1
    number = first + (sensors[first + 1].heard <= sensors[first].heard)
    sensor = sensors[number]
    sensor.far_run = sensor.far_run + 1 if abs(lead - sensor.far_lead) <= _HOUR else 1
    sensor.far_lead = lead
    if sensor.far_run < FAR_RUN:
        return -1
    sensor.shift, sensor.far_run, sensor.compared = -lead, 0, 0
    return number


@inner
def _compare(state: Any, stream: Any, sensor: Any, start: int, on_time: bool, early: bool) -> bool:
    """Sets the sensor's shift, and says whether the stream follows this record.

    `early` is that its records arrive before they end, while those that the stream follows are on time.
    """
    now = _median_with(sensor.starts, sensor.compared, start)
    lead = sensor.lead = _median_with(sensor.leads, sensor.compared, start - state.now)
    if sensor.in_step != stream.in_step:
        sensor.alone = 0
    elif sensor.compared:
        sensor.alone += min(max(now - sensor.now, 0), TOLERANCE)
    if now > sensor.now or now < sensor.now - TOLERANCE or not sensor.compared:
        sensor.now = now
    if abs(lead - sensor.steady_lead) > _STEADY or sensor.alone > _ALONE_AHEAD or not sensor.compared:
        sensor.steady_lead, sensor.steady_since = lead, state.clock
    sensor.compared += 1

    wrong = state.clock - sensor.steady_since >= _STEADY_FOR or (early and sensor.alone < _ALONE_SHIFTED)
    if abs(lead) <= TOLERANCE:
        sensor.shift = 0
    elif wrong and abs(lead + sensor.shift) > (TOLERANCE if sensor.shift or early else _IN_STEP):
        sensor.shift = -lead
    lead += sensor.shift
    followed = not sensor.shift and not early and abs(lead) <= _IN_STEP
    if followed:
        stream.in_step, stream.on_time = stream.in_step + 1, on_time
    sensor.in_step = stream.in_step
    patience = _ALONE_AHEAD if lead > _IN_STEP else _ALONE_BEHIND if lead < -_IN_STEP else _ALONE_SHIFTED
    return followed or sensor.alone >= patience


@inner
def _vote(state: Any, sensors: np.ndarray, number: int) -> None:
    """Moves the stream to this sensor's time if that has more votes than its own. `clock` stays as it is.

    A time of arrival that agrees outweighs any number of sensors, and in a tie the stream stays, unless
    it is in an earlier year and has had fewer records: a clock that is reset goes back.
    """
    shift = sensors[number].shift
    sensors[number].voted = sensors[number].now
    votes = records = 0
    for other in range(len(sensors)):
        sensor, arrival = sensors[other], sensors[other - other % 2]
        # Records of another year that no longer come under the same name are over, not late.
        patience = _ALONE_SHIFTED if other // 2 == number // 2 else _VOTES_FOR
        if sensor.records and state.clock - sensor.heard <= patience:
            side = 1 if abs(sensor.shift - shift) <= TOLERANCE else -(not sensor.shift)
            votes += side * (len(sensors) if arrival.arrivals and abs(arrival.delay) <= _IN_STEP else 1)
            records += side * sensor.records
    if votes < 0 or (not votes and (records <= 0 or shift > -FAR)):
        return
    state.now, state.behind_run, state.taken_back = state.now - shift, 0, 0
    for place in range(RECENT):
        state.recent[place] = state.now
    for other in range(len(sensors)):
        sensor = sensors[other]
        if sensor.records:
            sensor.shift = 0 if abs(sensor.shift - shift) <= TOLERANCE else sensor.shift - shift
            sensor.compared = 0
