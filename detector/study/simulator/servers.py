"""The traffic of servers and printers, and what reaches them from outside."""

from collections.abc import Iterator

import numpy as np

from detector.study.simulator.columns import (
    GB,
    HOUR,
    ICMP,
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
from detector.study.simulator.office import CROWD_SIZE, Crowd, Duty, Office, outside
from detector.study.simulator.rhythm import SATURDAY, SUNDAY, TUESDAY, Hour

_SCANNED_PORTS = np.array([23, 22, 80, 445, 3389, 443, 8080, 1433, 5900, 25, 3306, 21, 8443, 5555, 6379])


def knock_on(hour: Hour, asked: FlowColumns) -> Iterator[FlowColumns]:
    """What servers do because people asked: resolve names, query the database, pass mail on."""
    rng, office = hour.rng, hour.office
    for port, share, duty, crowd, service, spread in (
        (53, 0.2, Duty.DIRECTORY, Crowd.NAME_SERVERS, (UDP, 53), 0.1),
        (8443, 0.8, Duty.INTRANET, None, (TCP, 5432), 0.5),
        (587, 0.6, Duty.MAIL, Crowd.MAIL_SERVERS, (TCP, 25), 0.1),
    ):
        cause = asked.where((asked.port == port) & (rng.random(len(asked.port)) < share))
        count = len(cause.start)
        peer = office.server(Duty.DATABASE) if crowd is None else outside(crowd, popular(rng, 2000, count))
        time = cause.start + rng.exponential(0.005, count)
        sizes = cause.sent, cause.received, cause.duration
        yield draft(rng, time, office.server(duty), peer, service, *sizes, spread=spread)


def housekeeping(hour: Hour) -> Iterator[FlowColumns]:
    """Clocks, logs, names and package lists, on timers."""
    rng, office = hour.rng, hour.office
    directory, monitor = office.server(Duty.DIRECTORY), office.server(Duty.MONITOR)
    for timer, machines, period, jitter, peer, service, sent, spread in (
        ("time", _fixtures(office), 1024, 0.0, directory, (UDP, 123), 48, 0.0),
        ("names", _fixtures(office), 300, 0.9, directory, (UDP, 53), 42, 0.2),
        ("logs", office.servers, 60, 0.05, monitor, (TCP, 6514), 20 * KB, 0.9),
        ("packages", office.servers, 12 * HOUR, 0.05, outside(Crowd.CLOUD, 3100), (TCP, 80), 3 * KB, 0.5),
        ("toner", office.printers, HOUR, 0.01, outside(Crowd.CLOUD, 3200), (TCP, 443), 5 * KB, 0.1),
    ):
        which, time = hour.ticks(timer, np.full(len(machines), period), jitter)
        yield draft(rng, time, machines[which], peer, service, sent, sent / 2, 0.2, spread=spread)


def scan_to_mail(hour: Hour) -> Iterator[FlowColumns]:
    office = hour.office
    if len(office.printers):
        person, time = hour.acts(0.03)
        printer, mail = office.printers[person % len(office.printers)], office.server(Duty.MAIL)
        yield draft(hour.rng, time, printer, mail, (TCP, 25), 900 * KB, 600, 3, spread=1.0)


def monitoring(hour: Hour) -> Iterator[FlowColumns]:
    """Rounds of every server and printer, and on Tuesdays an inventory of every computer."""
    rng, office = hour.rng, hour.office
    monitor, watched = office.server(Duty.MONITOR), _fixtures(office)
    for timer, period, service, sent in (("ping", 60, (ICMP, 0), 168), ("snmp", 300, (UDP, 161), 900)):
        which, time = hour.ticks(timer, np.full(len(watched), period), 0.002)
        yield draft(rng, time, monitor, watched[which], service, sent, sent, 0.05)
    if (hour.day.weekday, hour.of_day) == (TUESDAY, 11):
        time = hour.begin + np.sort(rng.uniform(0, 30 * MINUTE, office.people))
        yield draft(rng, time, monitor, hour.day.addresses, (TCP, 5985), 6 * KB, 90 * KB, 4, spread=0.3)


def backups(hour: Hour) -> Iterator[FlowColumns]:
    """Each night the servers copy their changes, on Saturday everything; on Sunday a copy goes off site."""
    rng, office, day = hour.rng, hour.office, hour.day
    vault, plan = office.server(Duty.BACKUP), office.random("backups")
    due = day.midnight + HOUR * plan.uniform(1, 4, len(office.servers))
    piece = scatter(plan, 300 * MB, 1.0, len(due)) * (12 if day.weekday == SATURDAY else 1)
    server, place = fan_out(plan.integers(2, 9, len(due)) * hour.holds(due))
    size = scatter(rng, piece[server], 0.5, len(server))
    time = due[server] + place * 2 * MINUTE + rng.uniform(0, 20, len(server))
    yield draft(rng, time, office.servers[server], vault, (TCP, 873), size, size / 500, size / (40 * MB))
    if (day.weekday, hour.of_day) == (SUNDAY, 2):
        time = hour.begin + np.arange(rng.integers(30, 50)) * 80.0
        store = outside(Crowd.CLOUD, 3300 + rng.integers(3, size=len(time)))
        yield draft(rng, time, vault, store, (TCP, 443), 1 * GB, 2 * MB, 75, spread=0.05)


def visitors(hour: Hour) -> Iterator[FlowColumns]:
    """Readers of the website, and incoming mail."""
    rng, office = hour.rng, hour.office
    came = hour.moments(0.6 * office.hosts * hour.daylight)
    visit, _ = fan_out(heavy_tail(rng, 2, 200, 1.3, len(came)))
    visitor = outside(Crowd.VISITORS, popular(rng, CROWD_SIZE, len(came)))[visit]
    time = came[visit] + rng.exponential(40, len(visit))
    website, ipv6 = office.server(Duty.WEBSITE), visitor % 8 == 0
    yield draft(rng, time, visitor, website, (TCP, 443), 1.8 * KB, 60 * KB, 6, spread=0.9, ipv6=ipv6)
    time = hour.moments(2.0 * office.hosts * hour.daylight)
    sender = outside(Crowd.MAIL_SERVERS, popular(rng, 2000, len(time)))
    yield draft(rng, time, sender, office.server(Duty.MAIL), (TCP, 25), 30 * KB, 700, 1, spread=1.5)


def background_scanning(hour: Hour) -> Iterator[FlowColumns]:
    """The website's address is probed day and night: most scanners try one port, a few try dozens."""
    rng = hour.rng
    came = hour.moments(120)
    scan, place = fan_out(heavy_tail(rng, 1, 100, 1.4, len(came)))
    scanner = outside(Crowd.SCANNERS, popular(rng, CROWD_SIZE, len(came)) + rng.integers(200, size=len(came)))
    time = came[scan] + place * np.minimum(scatter(rng, 3, 1.2, len(came)), 30)[scan]
    common = _SCANNED_PORTS[popular(rng, len(_SCANNED_PORTS), len(scan))]
    port = np.where(rng.random(len(scan)) < 0.6, common, rng.integers(1, 65536, len(scan)))
    yield draft(rng, time, scanner[scan], hour.office.server(Duty.WEBSITE), (TCP, port), 44, 0, 0)


def _fixtures(office: Office) -> np.ndarray:
    return np.r_[office.servers, office.printers]


ACTIVITIES = (housekeeping, scan_to_mail, monitoring, backups, visitors, background_scanning)
