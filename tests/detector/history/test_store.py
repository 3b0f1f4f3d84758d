"""Tally, store and search against a slow count, and the store's limits."""

import errno
from ipaddress import ip_address, ip_network

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from detector.config.history import HistorySettings
from detector.history import answers, store, totals
from detector.history.files import Index
from detector.history.search import History
from detector.history.store import Store
from detector.history.tally import Tally
from detector.history.terms import Terms
from detector.history.totals import DAY, HOUR, Totals
from detector.records.times import to_micros
from detector.signals.batch import Batch
from stream_features.errors import UserError
from stream_features.formats import flow_batch
from stream_features.packing import Packer
from tests.support.history import assert_same_links, by_link, counted

BEGIN = 20_000 * DAY
# Some share their low half, by which the files are sorted.
ADDRESSES = ["10.0.0.1", "10.0.0.2", "10.0.1.9", "8.8.8.8", "2001:db8::1", "2001:db9::1", "64::ffff:a00:1"]
TERMS = [*ADDRESSES, "10.0.0.0/8", "10.0.0.0/24", "10.0.0.0/31", "2001:db8::/32", "2001::/16", "0.0.0.0/0"]
SIZES = st.none() | st.integers(0, 2**40)
FLOW = st.fixed_dictionaries(
    {
        "start": st.integers(BEGIN, BEGIN + 2 * DAY) | st.integers(BEGIN, BEGIN + 9),
        "host": st.sampled_from(ADDRESSES),
        "peer": st.sampled_from(ADDRESSES),
        "site": st.sampled_from([None, None, "lab"]),
        "proto": st.sampled_from([6, 6, None]),
        "port": st.sampled_from([0, 443, None]),
        "duration": st.none() | st.integers(0, 3 * HOUR),
        "bytes_sent": SIZES,
        "bytes_received": SIZES,
    }
)


class Folder:
    def __init__(self, path, **limits):
        self.path, self.saved, self.limits = path, None, HistorySettings().model_copy(update=limits)
        self.history = History(path, lambda: self.saved)
        self.restart()

    def restart(self):
        self.store = Store(self.path, self.limits, Index.decode(self.saved))

    def commit(self, *lots):
        self.store.add(lots)
        self.saved = self.store.prepare()
        self.store.sweep()

    def lookup(self, *terms):
        return self.history.ask(Terms(terms or ["::/0"]), answers.lookup)

    def size(self):
        return sum(file.stat().st_size for file in self.path.iterdir())


def batch_of(flows):
    starts = flows["start"].to_numpy()
    return Batch(flows, Packer([]).pack(flows, starts, starts), 0)


def lot(time, count=1, seed=0):
    """One flow of 10.0.0.1 to each of `count` peers."""
    peers = np.random.default_rng(seed).integers(2**24, 2**31, count) + (0xFFFF << 32)
    columns = dict.fromkeys(totals.SCHEMA, 0) | {"site": None, "peer_name": None, "flows": 1, "first": time}
    rows = pl.DataFrame(columns | {"host_lo": 0xFFFF0A000001, "peer_lo": peers})
    return Totals(rows.cast(totals.SCHEMA), time, time, time - BEGIN)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(
    st.lists(st.lists(FLOW, min_size=1, max_size=12), min_size=1, max_size=4),
    st.lists(st.sampled_from(TERMS), min_size=1, max_size=4),
    st.sampled_from([2, 64]),
)
def test_a_lookup_equals_a_slow_count(tmp_path_factory, batches, terms, capacity):
    folder, tally = Folder(tmp_path_factory.mktemp("[x]")), Tally(capacity)
    frames = [flow_batch(pl.DataFrame(batch).with_columns(id=pl.lit("x"))) for batch in batches]
    for number, flows in enumerate(frames):
        tally.add(batch_of(flows))
        if number % 2:
            folder.commit(*(totals.decode(totals.encode(each)) for each in tally.take()))
            folder.restart()
    folder.commit(*tally.take())

    def narrowest(address):
        around = [term for term in terms if ip_address(address) in ip_network(term)]
        return min(around, key=lambda term: ip_network(term).num_addresses, default=None)

    every = counted(pl.concat(frames))
    assert_same_links(by_link(folder.lookup().rows), every)
    rows = folder.lookup(*terms).rows
    assert by_link(rows) == {
        key: link for key, link in every.items() if narrowest(key[0]) or narrowest(key[2])
    }
    assert all(row.matched == (narrowest(row.host) or narrowest(row.peer)) for row in rows)


def test_old_days_go_and_the_period_says_so(tmp_path):
    folder = Folder(tmp_path, days=3)
    for day in range(6):
        folder.commit(lot(BEGIN + day * DAY + HOUR, seed=day))
    folder.commit(lot(BEGIN, seed=7)._replace(until=BEGIN + 5 * DAY))  # too late
    found = folder.lookup("10.0.0.1")
    assert sorted((to_micros(row.first_seen) - BEGIN) // DAY for row in found.rows) == [2, 3, 4, 5]
    assert to_micros(found.searched.since) == BEGIN + 2 * DAY + HOUR


def test_a_stray_flow_from_the_future_drops_nothing_and_does_not_stretch_the_period(tmp_path):
    folder = Folder(tmp_path)
    folder.commit(lot(BEGIN), lot(BEGIN + 200 * DAY, seed=1)._replace(since=BEGIN, until=BEGIN, clock=0))
    found = folder.lookup()
    assert found.total == 2 and to_micros(found.searched.until) == BEGIN


def test_the_disk_limit_holds_at_every_moment_and_the_period_stated_is_whole(tmp_path, monkeypatch):
    monkeypatch.setattr(store, "PART_ROWS", 8000)
    folder, sizes, write = Folder(tmp_path, disk_mb=1), [], store.write_durably
    monkeypatch.setattr(store, "write_durably", lambda *file: (write(*file), sizes.append(folder.size())))
    for hour in range(40):
        folder.store.add([lot(BEGIN + hour * HOUR, 3000, seed=hour)])
        if hour % 9 == 8:
            folder.commit()
    before = folder.history.ask(Terms(["10.0.0.1"]), answers.profile)  # while its oldest files are gone
    folder.commit()
    assert 0.7 * 2**20 < max(sizes) <= 2**20
    for found, last in (before, 35), (folder.history.ask(Terms(["10.0.0.1"]), answers.profile), 39):
        since = (to_micros(found.searched.since) - BEGIN) // HOUR
        whole = [hour.flows for hour in found.hours if hour.start > found.searched.since]
        assert since > 0 and whole == [3000] * (last - since)


def test_many_small_commits_leave_few_files(tmp_path):
    folder = Folder(tmp_path)
    for step in range(50):
        folder.commit(lot(BEGIN + step * HOUR, 5, seed=step % 3))
    assert [part.day - BEGIN // DAY for part in folder.store.index.parts] == [0, 1, 2]
    assert len(list(tmp_path.iterdir())) == 6 and sum(row.flows for row in folder.lookup().rows) == 250


def test_a_full_disk_loses_nothing(tmp_path, monkeypatch):
    def write_half(path, content):
        path.write_bytes(content[:10])
        raise OSError(errno.ENOSPC, "No space left on device")

    folder = Folder(tmp_path)
    folder.commit(lot(BEGIN))
    with monkeypatch.context() as full, pytest.raises(UserError, match="No space left"):
        full.setattr(store, "write_durably", write_half)
        folder.commit(lot(BEGIN), lot(BEGIN + DAY))
    assert folder.lookup().rows[0].flows == 1
    folder.commit()
    assert folder.lookup().rows[0].flows == 3


def test_a_reader_begins_again_when_the_writer_merges_its_files(tmp_path):
    folder, commits = Folder(tmp_path), [lot(BEGIN), lot(BEGIN)]
    folder.commit(commits.pop())

    def overtaken(found):
        if commits:
            folder.commit(commits.pop())
        return answers.lookup(found)

    assert folder.history.ask(Terms(["10.0.0.1"]), overtaken).rows[0].flows == 2


def test_a_damaged_file_is_named_and_a_newer_format_is_refused(tmp_path):
    folder = Folder(tmp_path)
    folder.commit(lot(BEGIN))
    (part,) = folder.store.index.parts
    part.totals(tmp_path).write_bytes(b"broken")
    with pytest.raises(UserError, match=f"{part.name}.parquet is damaged"):
        folder.lookup("10.0.0.1")
    folder.commit(lot(BEGIN + 1, seed=1))  # detection goes on
    part.totals(tmp_path).unlink(missing_ok=True)
    assert folder.lookup().total == 1
    folder.saved = b'{"version": 2, "parts": "otherwise"}'
    with pytest.raises(UserError, match="a newer rhowatch"):
        folder.lookup()
