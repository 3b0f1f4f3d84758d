"""The kernels, on one shard's tables, against plain counting."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from detector.config.detection import DetectionSettings
from detector.signals.base import Context, Stage
from detector.signals.batch import Batch
from detector.signals.links.hunt import hunt
from detector.signals.links.recording import LONG
from detector.signals.links.signal import Exchange, Links
from detector.signals.links.tables import DAY, HOUR
from detector.signals.naming.naming import Naming
from stream_features.flows import ANSWERED, SECOND, UNANSWERED
from stream_features.formats import flow_batch
from stream_features.packing import Packer
from stream_features.table import Table, size

BEGIN = 1_800_000_000
BUDGET = 2 << 20
CONTEXT = Context(Exchange(), Stage(0, False, False, False), {}, False)
PEER = "203.0.113.9"


class Memory:
    def __init__(self):
        self.links = Links(DetectionSettings(), 0, BUDGET)
        self.end_epoch(0)

    def take(self, seconds, host="10.0.0.1", peer=PEER, marks=None, **more):
        starts = (BEGIN + np.asarray(seconds, np.int64)) * SECOND
        columns = {"start": starts, "host": host, "peer": peer, "proto": 6, "port": 443} | more
        flows = flow_batch(pl.DataFrame(columns))
        nows = starts + flows["duration"].fill_null(0).to_numpy()
        records = Packer(()).pack(flows, nows - BEGIN * SECOND, nows)
        for name, values in (marks or {}).items():
            records[name] = values
        self.links.update(Batch(flows, records, 1), np.arange(len(records)), CONTEXT)

    def end_epoch(self, second):
        self.links.end_epoch(second * SECOND, np.zeros(0, np.uint64), CONTEXT)

    def hunt(self):
        return list(hunt([self.links.for_hunt({}, 0, Naming(0))]))

    def link(self):
        return self.links.stored()["links"].rows[1]


def addresses(first, count, step=1):
    numbers = (11 << 24) + step * np.arange(first, first + count)
    return [f"{n >> 24}.{n >> 16 & 255}.{n >> 8 & 255}.{n & 255}" for n in numbers.tolist()]


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.integers(0, 5000), st.integers(0, 10**9)), max_size=60))
def test_a_link_counts_as_plain_sums_do(later):
    gaps, sizes = np.array([(0, 1), (60, 2), (60, 3), *later]).T
    starts, memory = np.cumsum(gaps), Memory()
    memory.take(starts, bytes_sent=sizes, bytes_received=sizes)
    (row,), link = memory.hunt(), memory.link()
    assert (row.flows, row.bytes_sent, row.bytes_received) == (len(starts), sizes.sum(), sizes.sum())
    assert (row.first_seen.timestamp(), row.last_seen.timestamp()) == (BEGIN, BEGIN + starts[-1])
    assert link["beats"] == pytest.approx(1 + np.minimum(gaps, 60).sum() / 60, rel=1e-4)
    hours = (BEGIN + starts) // HOUR
    for hour in range(hours[-1] - 23, hours[-1] + 1):
        assert link["hourly"][hour % 24] == np.count_nonzero(hours == hour)


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.integers(0, 9000), st.integers(LONG, 9000)), min_size=1, max_size=12))
def test_overlapping_sessions_count_once(sessions):
    gaps, durations = np.array(sessions).T
    starts, memory = np.cumsum(gaps), Memory()
    memory.take(starts, duration=durations * SECOND)
    open_seconds = {
        s for start, length in zip(starts, durations, strict=True) for s in range(start, start + length)
    }
    assert memory.link()["held"] == len(open_seconds)


def test_running_totals_are_one_flow():
    memory, parts = Memory(), np.arange(1, 181)
    marks = {"interim": parts < 180, "continued": parts > 1, "sent": 100}
    memory.take(0 * parts, duration=parts * 60 * SECOND, marks=marks)
    (row,) = memory.hunt()
    assert (row.flows, row.bytes_sent) == (1, 18_000)
    assert row.why.startswith(f"has held a session open to {PEER} on tcp/443 for 3 h")


@pytest.mark.parametrize("peer", ["224.0.0.251", "255.255.255.255", "ff02::fb", "0.0.0.0", "10.0.0.2"])
def test_only_outside_peers_make_links(peer):
    memory = Memory()
    memory.take(range(0, HOUR, 60), peer=peer)
    assert not memory.hunt()


@pytest.mark.parametrize(
    ("peer", "near", "far"),
    [(PEER, "203.0.113.200", "203.0.112.9"), ("2001:db8:1:2::9", "2001:db8:1:ff::1", "2001:db8:2:2::9")],
)
def test_only_answered_flows_to_the_same_network_vouch_for_it(peer, near, far):
    memory = Memory()
    memory.take(range(0, HOUR, 60), peer=peer)
    hosts, outcomes = ["10.0.0.2", "10.0.0.3", "10.0.0.4"], {"outcome": [ANSWERED, ANSWERED, UNANSWERED]}
    memory.take([HOUR] * 3, hosts, [near, far, peer], outcomes)
    assert "; 1 other host uses that network" in memory.hunt()[0].why


@pytest.mark.parametrize("ports", [443, np.arange(60_000)], ids=["one port", "every port"])
def test_a_scan_pushes_out_no_link(ports):
    memory, peers = Memory(), addresses(0, 100, 256)
    memory.take(np.repeat([0, 60, 120], 100), peer=peers * 3)
    before = memory.hunt()
    memory.take([200] * 60_000, peer=addresses(10**6, 60_000, 97), port=ports)
    assert len(before) == 100 and [row.flows for row in memory.hunt()] == [3] * 100
    assert {row.peer for row in memory.hunt()} == set(peers)


def test_a_plain_scan_leaves_the_memory_of_single_flows():
    memory = Memory()
    memory.take([0])
    memory.take([30] * 60_000, peer=addresses(0, 60_000, 97), port=23)
    memory.take([HOUR, 2 * HOUR])
    assert [(row.peer, row.flows) for row in memory.hunt()] == [(PEER, 3)]


def test_a_flood_of_spoofed_hosts_leaves_the_memory_of_single_flows():
    memory, spoofed = Memory(), ["10" + address[2:] for address in addresses(500, 20_000)]
    memory.take([0])
    memory.take([HOUR] * len(spoofed), spoofed, "10.0.0.9")
    memory.take([HOUR, 2 * HOUR])
    assert [(row.peer, row.flows) for row in memory.hunt()] == [(PEER, 3)]


def test_a_month_of_more_links_than_fit_keeps_the_strongest_within_the_budget():
    memory = Memory()
    for day in range(30):
        memory.take(day * DAY + np.arange(0, HOUR, 60))
        hosts = [f"10.{day}.{n // 250}.{n % 250}" for n in range(600)]
        times = day * DAY + HOUR + np.repeat([0, 60, 120], 600)
        memory.take(times, hosts * 3, addresses(day * 600, 600, 256) * 3)
        memory.end_epoch((day + 1) * DAY)
    rows = memory.hunt()
    assert (rows[0].peer, rows[0].flows) == (PEER, 30 * 60) and 500 < len(rows) < 30 * 600
    parts = memory.links.stored().values()
    assert (
        sum(p.rows.nbytes + p.buckets.nbytes if isinstance(p, Table) else p.nbytes for p in parts) <= BUDGET
    )


def test_a_link_is_remembered_for_a_month_and_no_longer():
    memory = Memory()
    memory.take(range(0, HOUR, 60))
    memory.end_epoch(30 * DAY)
    assert len(memory.hunt()) == 1
    memory.end_epoch(33 * DAY)
    assert not any(size(part) for part in memory.links.stored().values() if isinstance(part, Table))
