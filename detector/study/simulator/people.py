"""The traffic of workstations and laptops. Each activity yields the flows that begin in one hour."""

from collections.abc import Iterator
from ipaddress import IPv4Address
from typing import NamedTuple

import numpy as np

from detector.study.simulator.columns import (
    GB,
    KB,
    MB,
    MINUTE,
    TCP,
    UDP,
    FlowColumns,
    draft,
    fan_out,
    heavy_tail,
    popular,
    scatter,
)
from detector.study.simulator.office import Crowd, Duty, outside
from detector.study.simulator.rhythm import WEDNESDAY, Hour


class Agent(NamedTuple):
    """A program that calls home on a timer."""

    name: str
    installed: float  # on this share of computers
    periods: tuple[int, ...]  # each computer has one of them
    jitter: float  # of the period
    peer: Duty | Crowd | str
    service: tuple[int, int]
    sent: float
    received: float


AGENTS = (
    Agent("mail", 0.9, (120, 300, 600), 0.02, Duty.MAIL, (TCP, 993), 1.2 * KB, 5 * KB),
    Agent("chat", 0.6, (30, 60, 120), 0.05, Crowd.CLOUD, (TCP, 443), 1.5 * KB, 4 * KB),
    Agent("antivirus", 1.0, (300,), 0.1, Crowd.CLOUD, (TCP, 443), 4 * KB, 5 * KB),
    Agent("sync", 0.5, (90, 240), 0.3, Crowd.CLOUD, (TCP, 443), 2 * KB, 3 * KB),
    Agent("telemetry", 1.0, (900, 1800), 0.5, Crowd.CLOUD, (TCP, 443), 12 * KB, 4 * KB),
    Agent("connectivity", 0.4, (300,), 0.0, Crowd.CLOUD, (TCP, 80), 180, 250),
    Agent("clock", 1.0, (1024,), 0.0, Duty.DIRECTORY, (UDP, 123), 48, 48),
    Agent("policy", 1.0, (5400,), 0.3, Duty.DIRECTORY, (TCP, 445), 9 * KB, 14 * KB),
    Agent("mdns", 0.5, (180, 600), 0.8, "224.0.0.251", (UDP, 5353), 140, 0),
    Agent("ssdp", 0.3, (120,), 0.01, "239.255.255.250", (UDP, 1900), 690, 0),
)
_LOGON_PORTS = np.array([88, 88, 88, 389, 389, 445, 135, 49668, 636, 3268])


def browsing(hour: Hour) -> Iterator[FlowColumns]:
    """Sittings of several pages each, with time to read between them."""
    rng = hour.rng
    person, began = hour.acts(3.2 * hour.office.appetite)
    sitting, place = fan_out(rng.geometric(1 / 6, len(person)))
    reading = scatter(rng, 20, 1.0, len(person))[sitting]
    time = began[sitting] + np.minimum(reading * (place + rng.random(len(place))), 50 * MINUTE)
    yield from _pages(hour, person[sitting], time)


def logons(hour: Hour) -> Iterator[FlowColumns]:
    """On arrival, and when a laptop wakes: tickets, policies, shares, and the browser's old tabs."""
    rng, day = hour.rng, hour.day
    for moment, who in ((day.arrival, day.came), (day.back, day.came & hour.office.laptop)):
        person = np.flatnonzero(who & hour.holds(moment))
        caller = np.repeat(person, rng.integers(12, 40, len(person)))
        time = moment[caller] + rng.exponential(12, len(caller))
        service = TCP, rng.choice(_LOGON_PORTS, len(caller))
        directory = hour.office.server(Duty.DIRECTORY)
        yield draft(rng, time, day.addresses[caller], directory, service, 2 * KB, 3 * KB, 0.3, spread=0.7)
        reader = np.repeat(person, rng.geometric(1 / 5, len(person)))
        yield from _pages(hour, reader, moment[reader] + 40 + rng.exponential(8, len(reader)))


def polling(hour: Hour) -> Iterator[FlowColumns]:
    rng, office = hour.rng, hour.office
    for number, agent in enumerate(AGENTS):
        setup = office.random(f"install {agent.name}")
        installed = setup.random(office.people) < agent.installed
        person, time = hour.ticks(agent.name, setup.choice(agent.periods, office.people), agent.jitter)
        running = installed[person] & hour.day.switched_on(person, time)
        person, time = person[running], time[running]
        peer: np.ndarray | int
        if isinstance(agent.peer, Crowd):
            # A cloud service answers from a few addresses, which change over the day.
            peer = outside(agent.peer, 16 * number + (person + hour.of_day // 3) % 6)
            yield _lookups(hour, person, time, 0.3)
        else:
            peer = office.server(agent.peer) if isinstance(agent.peer, Duty) else int(IPv4Address(agent.peer))
        host, spread = hour.day.addresses[person], 0.35 * (agent.service[0] == TCP)
        yield draft(rng, time, host, peer, agent.service, agent.sent, agent.received, 0.4, spread=spread)


def desk_work(hour: Hour) -> Iterator[FlowColumns]:
    """File shares, the intranet, mail and printing."""
    rng, office, addresses = hour.rng, hour.office, hour.day.addresses
    for duty, port, hourly, flows, sent, received, duration, spread in (
        (Duty.FILES, 445, 2.0, 3, 30 * KB, 200 * KB, 20, 2.0),
        (Duty.INTRANET, 8443, 2.5, 8, 3 * KB, 40 * KB, 5, 1.0),
        (Duty.MAIL, 587, 1.5, 1, 25 * KB, 1 * KB, 1, 1.7),
        (Duty.DIRECTORY, 88, 2.0, 2, 1.7 * KB, 1.8 * KB, 0.02, 0.2),
    ):
        person, time = _bursts(hour, hourly, flows, 25)
        server = office.server(duty)
        yield draft(
            rng, time, addresses[person], server, (TCP, port), sent, received, duration, spread=spread
        )
    if len(office.printers):
        person, time = hour.acts(0.15)
        nearest = office.printers[person % len(office.printers)]
        yield draft(rng, time, addresses[person], nearest, (TCP, 9100), 600 * KB, 200, 6, spread=1.4)


def meetings(hour: Hour) -> Iterator[FlowColumns]:
    """Video calls, on the hour or the half hour: long flows that send up to a gigabyte."""
    rng = hour.rng
    person, time = hour.acts(0.12)
    time = time - time % (30 * MINUTE) + rng.exponential(70, len(time))
    length = np.minimum(scatter(rng, 30 * MINUTE, 0.5, len(time)), 120 * MINUTE)
    relay = outside(Crowd.MEETINGS, rng.integers(200, size=len(time)))
    for port, bytes_a_second in ((3478, 1), (3479, 6 * KB), (3480, 70 * KB)):
        size = bytes_a_second * length * scatter(rng, 1, 0.5, len(time)) + 200
        yield draft(rng, time, hour.day.addresses[person], relay, (UDP, port), size, 2 * size, length)


def sharing(hour: Hour) -> Iterator[FlowColumns]:
    """Files put in the cloud: most are small, one in a hundred passes 100 MB."""
    rng = hour.rng
    person, time = hour.acts(0.25)
    size = heavy_tail(rng, 300 * KB, 1 * GB, 0.75, len(time))
    store = outside(Crowd.CLOUD, 1000 + popular(rng, 30, len(time)))
    yield draft(
        rng, time, hour.day.addresses[person], store, (TCP, 443), size, size / 80, 1 + size / (3 * MB)
    )


def developing(hour: Hour) -> Iterator[FlowColumns]:
    """Pushes, database sessions, and package installs that open hundreds of connections."""
    rng, office, addresses = hour.rng, hour.office, hour.day.addresses
    person, time = hour.acts(2.0 * office.developer)
    forge = outside(Crowd.CLOUD, 2000)
    yield draft(rng, time, addresses[person], forge, (TCP, 22), 8 * KB, 15 * KB, 2, spread=1.5)
    person, time = _bursts(hour, 0.6 * office.developer, 10, 60)
    database = office.server(Duty.DATABASE)
    yield draft(rng, time, addresses[person], database, (TCP, 5432), 2 * KB, 30 * KB, 3, spread=1.3)
    person, time = _bursts(hour, 0.15 * office.developer, 90, 12)
    mirror = outside(Crowd.CLOUD, 2010 + rng.integers(4, size=len(time)))
    yield draft(rng, time, addresses[person], mirror, (TCP, 443), 1.5 * KB, 150 * KB, 0.6, spread=0.8)


def administering(hour: Hour) -> Iterator[FlowColumns]:
    """Shells on the servers, and remote desktops on other people's computers."""
    rng, office, addresses = hour.rng, hour.office, hour.day.addresses
    for hourly, port, targets in ((3.0, 22, office.servers), (0.6, 3389, addresses)):
        if len(targets):
            person, time = hour.acts(hourly * office.administrator)
            peer = rng.choice(targets, len(time))
            yield draft(rng, time, addresses[person], peer, (TCP, port), 60 * KB, 500 * KB, 200, spread=1.1)


def updating(hour: Hour) -> Iterator[FlowColumns]:
    """Every Wednesday each computer that is on fetches its patches, in many pieces."""
    rng, day = hour.rng, hour.day
    if day.weekday != WEDNESDAY:
        return
    due = day.midnight + 60 * MINUTE * hour.office.random("patches").uniform(10, 16, hour.office.people)
    person = np.flatnonzero(hour.holds(due) & day.switched_on(np.arange(len(due)), due))
    person = np.repeat(person, rng.integers(30, 150, len(person)))
    time = due[person] + rng.uniform(0, 6 * MINUTE, len(person))
    mirror = outside(Crowd.CLOUD, 3000 + rng.integers(8, size=len(time)))
    yield draft(rng, time, day.addresses[person], mirror, (TCP, 80), 900, 4 * MB, 3, spread=0.6)


def _pages(hour: Hour, reader: np.ndarray, opened: np.ndarray) -> Iterator[FlowColumns]:
    """A page opens a few connections, now and then a hundred, most of them to third parties."""
    rng, office = hour.rng, hour.office
    own_taste = office.taste[reader] * (rng.random(len(reader)) < 0.4)
    site = outside(Crowd.SITES, own_taste + popular(rng, 5000, len(reader)))
    page, place = fan_out(np.ceil(np.minimum(scatter(rng, 6, 1.0, len(reader)), 150)))
    count, person = len(page), reader[page]
    time = opened[page] + 0.05 + (place > 0) * rng.exponential(1.5, count)
    third_party = outside(Crowd.THIRD_PARTIES, popular(rng, 1500, count))
    peer = np.where((place > 0) & (rng.random(count) < 0.7), third_party, site[page])
    # What a peer speaks follows from its address.
    service = np.where(peer % 6 == 0, UDP, TCP), np.where(peer % 30 == 1, 80, 443)
    ipv6 = office.dual_stack[person] & (peer % 5 < 2)
    sent = scatter(rng, 1.2 * KB, 0.6, count) + heavy_tail(rng, 400, 20 * MB, 1.1, count)
    received = scatter(rng, 8 * KB, 1.3, count) + heavy_tail(rng, 2 * KB, 2 * GB, 0.8, count)
    duration = np.minimum(scatter(rng, 8, 1.7, count), 60 * MINUTE)
    yield draft(rng, time, hour.day.addresses[person], peer, service, sent, received, duration, ipv6=ipv6)
    yield _lookups(hour, person, time, 0.65)


def _lookups(hour: Hour, person: np.ndarray, time: np.ndarray, uncached: float) -> FlowColumns:
    rng = hour.rng
    asks = rng.random(len(time)) < uncached
    asked = np.maximum(time[asks] - rng.uniform(0.005, 0.05, asks.sum()), hour.begin)
    resolver = hour.office.server(Duty.DIRECTORY)
    return draft(rng, asked, hour.day.addresses[person[asks]], resolver, (UDP, 53), 42, 130, 0.02, spread=0.2)


def _bursts(
    hour: Hour, hourly: np.ndarray | float, flows: float, lag: float
) -> tuple[np.ndarray, np.ndarray]:
    """Acts that each make about so many `flows`, about `lag` seconds later."""
    person, time = hour.acts(hourly)
    act, _ = fan_out(hour.rng.geometric(1 / flows, len(person)))
    return person[act], time[act] + hour.rng.exponential(lag, len(act))


ACTIVITIES = (browsing, logons, polling, desk_work, meetings, sharing, developing, administering, updating)
