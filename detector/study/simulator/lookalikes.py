"""Harmless traffic that looks like a quiet intruder's: pollers, long sessions, syncing and large pulls."""

from collections.abc import Iterator

import numpy as np

from detector.study.simulator.columns import (
    DAY,
    GB,
    HOUR,
    KB,
    MB,
    MINUTE,
    TCP,
    FlowColumns,
    draft,
    fan_out,
    heavy_tail,
    scatter,
)
from detector.study.simulator.office import RARE_NETWORKS, Crowd, Duty, outside, rare_address
from detector.study.simulator.rhythm import Hour

_TERM = 56  # days for which a person keeps a rare program
_CHUNK = 4 * MB


def rare_programs(hour: Hour) -> Iterator[FlowColumns]:
    """One computer in twelve runs a program that polls its maker's only address. They come and go."""
    office = hour.office
    term, days_in = divmod(hour.begin // DAY, _TERM)
    changes = office.random("changes").integers(_TERM, size=office.people)
    now, before = (
        office.random("rare programs", when).random((4, office.people)) for when in (term, term - 1)
    )
    installed, maker, period, port = np.where(days_in >= changes, now, before)
    person, time = hour.ticks("rare programs", MINUTE * 60**period, 0.1)
    running = (installed[person] < 1 / 12) & hour.day.switched_on(person, time)
    person, time = person[running], time[running]
    peer = rare_address((maker[person] * RARE_NETWORKS).astype(np.int64))
    service = TCP, np.select([port[person] < 0.75, port[person] < 0.9], [443, 80], 8883)
    yield draft(hour.rng, time, hour.day.addresses[person], peer, service, 900, 3 * KB, 0.4, spread=0.2)


def open_tabs(hour: Hour) -> Iterator[FlowColumns]:
    """A page that is left open refreshes itself for the rest of the day."""
    office, day = hour.office, hour.day
    today = office.random("tabs", hour.begin // DAY)
    opened = day.arrival + today.exponential(12 * HOUR, office.people)
    site = outside(Crowd.SITES, office.taste + today.integers(20, size=office.people))
    person, time = hour.ticks("tabs", today.choice((30, 60, 300), office.people), 0.05)
    showing = (time > opened[person]) & day.at_desk(person, time)
    person, time = person[showing], time[showing]
    yield draft(
        hour.rng, time, day.addresses[person], site[person], (TCP, 443), 1 * KB, 6 * KB, 1, spread=0.3
    )


def sessions(hour: Hour) -> Iterator[FlowColumns]:
    """Held open for the working day: a push channel on every computer, and on a few a shell far away."""
    rng, office, day = hour.rng, hour.office, hour.day
    setup = office.random("sessions")
    has_shell = setup.random(office.people) < 0.03
    far_away = rare_address(setup.integers(RARE_NETWORKS, size=office.people), 1)
    pushers = outside(Crowd.CLOUD, 4000 + np.arange(office.people) % 4)
    for who, peers, port in ((True, pushers, 5228), (has_shell, far_away, 22)):
        person = np.flatnonzero(who & day.came & hour.holds(day.arrival))
        time = day.arrival[person] + rng.uniform(30, 300, len(person))
        sent, length = scatter(rng, 60 * KB, 0.8, len(person)), day.departure[person] - time
        yield draft(rng, time, day.addresses[person], peers[person], (TCP, port), sent, 3 * sent, length)


def syncing(hour: Hour) -> Iterator[FlowColumns]:
    """Folders go up in chunks: to the office's cloud, and from a few computers to a store of their own."""
    rng, office = hour.rng, hour.office
    setup = office.random("syncing")
    uses, own = (
        setup.random(office.people),
        rare_address(setup.integers(RARE_NETWORKS, size=office.people), 2),
    )
    cloud = outside(Crowd.CLOUD, 4100 + np.arange(office.people) % 3)
    for share, stores, most in ((0.5, cloud, 1 * GB), (0.04, own, 200 * MB)):
        person, began = hour.acts(0.15 * (uses < share))
        folder, place = fan_out(heavy_tail(rng, _CHUNK, most, 0.8, len(person)) / _CHUNK)
        time, owner = began[folder] + 6 * (place + rng.random(len(place))), person[folder]
        host = hour.day.addresses[owner]
        yield draft(rng, time, host, stores[owner], (TCP, 443), _CHUNK, 9 * KB, 3, spread=0.05)


def restoring(hour: Hour) -> Iterator[FlowColumns]:
    """Now and then a computer is set up afresh, and fetches its owner's files."""
    rng, office, day = hour.rng, hour.office, hour.day
    fresh = office.random("fresh", hour.begin // DAY).random(office.people) < 1 / 300
    person = np.repeat(np.flatnonzero(fresh & day.came & hour.holds(day.arrival)), 20)
    time = day.arrival[person] + rng.uniform(2 * MINUTE, 40 * MINUTE, len(person))
    files = office.server(Duty.FILES)
    yield draft(rng, time, day.addresses[person], files, (TCP, 445), 400 * KB, 200 * MB, 30, spread=0.8)


def archiving(hour: Hour) -> Iterator[FlowColumns]:
    """Late each evening the backup server pulls some 30 GB from the file server."""
    office = hour.office
    if hour.of_day == 22 and len(office.servers):
        time = hour.begin + 30 * MINUTE + 3 * MINUTE * np.arange(hour.rng.integers(10, 20))
        vault, files = office.server(Duty.BACKUP), office.server(Duty.FILES)
        yield draft(hour.rng, time, vault, files, (TCP, 445), 3 * MB, 2 * GB, 150, spread=0.3)


ACTIVITIES = (rare_programs, open_tabs, sessions, syncing, restoring, archiving)
