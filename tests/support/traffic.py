"""A small simulated office, and what an undisturbed engine makes of it."""

import json
from datetime import UTC, datetime, timedelta
from functools import cache

import polars as pl

from detector import feed
from detector.study.simulator import Attack, Office, overlay, simulate
from stream_features.formats import MessageDecoder, write_records
from tests.support.records import one_way, seen_twice

START = datetime(2026, 3, 3, 9, tzinfo=UTC)
HOSTS = 30
SWEEPER, SCANNER = Office(1, HOSTS).workstations[:2]


@cache
def office_flows(hours=2.5):
    """Learning ends in the first hour. The sweep's incident closes; the scan's is still open at the end."""
    attacks = [
        Attack("sweep", SWEEPER, START + timedelta(minutes=65)),
        Attack("port_scan", SCANNER, START + timedelta(hours=hours, minutes=-15)),
    ]
    return pl.concat(simulate(1, HOSTS, START, hours, attacks))


@cache
def one_way_office(hours=2.5):
    """The office as two exporters log it. Two-way flows hours later leave nothing waiting."""
    flows = office_flows(hours)
    later = flows.tail(20).with_columns(pl.col("start") + 2 * 3600 * 10**6, src_port=pl.lit(1, pl.UInt16))
    return pl.concat([seen_twice(one_way(flows)), later.with_columns(sensor=pl.lit("192.0.2.1"))])


def records(flows):
    return write_records(flows).cast(pl.Binary).to_list()


def decoded(service, values, first=0):
    """The flows in these messages, with the ids that they get in a topic of one partition."""
    ids = pl.Series([f"{service.topic('flows')}:0:{first + offset}" for offset in range(len(values))])
    return MessageDecoder(service.settings.input.options()).decode(values, ids).flows


def undisturbed(service, values):
    """The events by id, and the SOC feed in order of incident and revision."""
    from detector.engine import Engine

    result = Engine(service.settings.detection).process(decoded(service, values))
    return events_of(result), feed_of(result.changes)


def events_of(result):
    from detector.engine.events import to_ndjson

    return by_id(map(json.loads, to_ndjson(result.events).splitlines()))


def feed_of(changes):
    return in_order(json.loads(feed.encode(change.incident)) for change in changes if change.announce)


def by_id(events):
    events = list(events)
    unique = {event["id"]: event for event in events}
    assert len(unique) == len(events), f"{len(events) - len(unique)} events are repeated"
    return unique


def in_order(incidents):
    return sorted(incidents, key=lambda incident: (incident["id"], incident["revision"]))


def assert_same_events(got, expected):
    assert len(got.keys() ^ expected.keys()) == 0, "events are lost or made up"
    differing = [(got[key], event) for key, event in expected.items() if got[key] != event]
    assert not differing[:1], f"{len(differing)} events differ"


def assert_undisturbed(service, values):
    events, incidents = undisturbed(service, values)
    assert any(event["anomaly"] for event in events.values()) and incidents, "the traffic proves nothing"
    assert_same_events(by_id(service.read_json("alerts", len(events))), events)
    assert in_order(service.read_json("incidents")) == incidents


def with_worm(flows):
    """Five more hosts sweep one service in turn: two make a story, and the others open in it."""
    hosts = Office(1, HOSTS).workstations[2:7]
    attacks = [
        Attack("sweep", host, START + timedelta(minutes=70 + 9 * turn), size=0.15, service=(6, 3389)).flows(1)
        for turn, host in enumerate(hosts)
    ]
    return pl.concat(overlay([flows], attacks)), hosts
