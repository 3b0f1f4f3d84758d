"""The slow count that the history must equal."""

import time
from datetime import datetime

import msgspec
import polars as pl

from detector.records.times import to_micros
from rhowatch import History
from stream_features.formats import ReadOptions, find_inputs, read_flows
from stream_features.services import protocol_name
from tests.support.broker import wait_until


def counted(flows):
    """By link: flows, bytes sent, bytes received, the first start and the last end."""
    links = {}
    columns = ("host", "site", "peer", "proto", "port", "start", "duration", "bytes_sent", "bytes_received")
    for host, site, peer, proto, port, start, duration, sent, received in flows.select(columns).iter_rows():
        key = host, site, peer, None if proto is None else protocol_name(proto), port
        end = start + (duration or 0)
        count, all_sent, all_received, first, last = links.get(key, (0, None, None, start, end))
        links[key] = (
            count + 1,
            _plus(all_sent, sent),
            _plus(all_received, received),
            min(first, start),
            max(last, end),
        )
    return links


def _plus(total, count):
    return total if count is None else (total or 0) + count


def by_link(rows):
    """Rows of `lookup`, or their JSON, in the form that `counted` gives."""
    rows = msgspec.to_builtins(list(rows))
    links = {
        (row["host"], row["site"], row["peer"], row["proto"], row["port"]): (
            *(row[name] for name in ("flows", "bytes_sent", "bytes_received")),
            *(to_micros(datetime.fromisoformat(row[name])) for name in ("first_seen", "last_seen")),
        )
        for row in rows
    }
    assert len(links) == len(rows), "a link is listed twice"
    return links


def assert_same_links(got, expected):
    assert expected, "there is nothing to compare"
    wrong = [
        (key, got.get(key), expected.get(key))
        for key in {*got, *expected}
        if got.get(key) != expected.get(key)
    ]
    assert not wrong[:3], f"{len(wrong)} of {len(expected)} links differ"


def assert_history(service, flows):
    """Waits until the service's history has as many flows, which takes some seconds after the last."""
    history = History(config=service.config)

    def whole():
        rows = history.lookup("::/0").rows
        return rows if sum(row.flows for row in rows) >= flows.height else time.sleep(1)

    assert_same_links(by_link(wait_until(whole, "the totals")), counted(flows))


def flows_in(*paths):
    options = ReadOptions()
    return pl.concat(batch.flows for batch in read_flows(find_inputs(paths, options), options))
