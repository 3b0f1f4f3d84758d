"""Several files, and files that run backwards, as one stream in the order of time."""

import json
import os
import threading
from pathlib import Path, PurePath

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from detector.files.seen import ALREADY_PROCESSED, Seen
from stream_features.flows import SECOND
from stream_features.formats import (
    Decoded,
    Input,
    ReadOptions,
    find_inputs,
    flow_batch,
    order,
    read_flows,
    streams,
)
from stream_features.formats.decoded import join
from stream_features.formats.folders import sensors_of
from stream_features.formats.limits import LATEST
from stream_features.formats.spool import Spool
from tests.stream_features.formats.invariants import FLOWS
from tests.support.reading import joined, read_paths
from tests.support.sensors import zeek_json, zeek_tsv

START = 1_773_500_000
ROWS = flow_batch(pl.DataFrame({"start": np.zeros(64, np.int64), "host": "10.0.0.1", "peer": "10.0.0.2"}))


def table(seconds, host="10.0.0.1"):
    return ("ts,host,peer\n" + "".join(f"{START + each},{host},10.9.9.9\n" for each in seconds)).encode()


def write(path, seconds, host="10.0.0.1"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(table(seconds, host))


def seconds_of(decoded):
    return (decoded.flows["start"] // SECOND - START).to_list()


def slow_merge(files):
    """The ids of all rows, sorted by the greatest median of nine so far."""
    rows = []
    for rank, starts in enumerate(files):
        padded, time = [0] * 4 + starts + [LATEST] * 4, starts[0]
        for row in range(len(starts)):
            time = max(time, sorted(padded[row : row + 9])[4])
            rows.append((time, rank, row))
    return [f"{rank}:{row}" for _, rank, row in sorted(rows)]


@settings(max_examples=40)
@given(
    st.lists(st.lists(st.integers(1, 40), min_size=1, max_size=30), min_size=1, max_size=6),
    st.sampled_from([1, 3, 7, 64]),
    st.sampled_from([(2, 5, 4), (32, 1000, 1000), (3, 1000, 2)]),
)
def test_the_merge_equals_a_sort_wherever_batches_are_cut_and_whatever_is_spilled(files, cut, limits):
    files = sorted(files, key=lambda starts: starts[0])
    inputs = [Input(Path(str(rank)), 0, sensor=str(rank), start=each[0]) for rank, each in enumerate(files)]

    def read(source):
        starts = files[int(source.sensor)]
        ids = [f"{source.sensor}:{row}" for row in range(len(starts))]
        flows = ROWS.head(len(starts)).with_columns(start=pl.Series(starts), id=pl.Series(ids))
        for part in flows.iter_slices(cut):
            assert merge.open_files() <= limits[0] + 1
            yield Decoded(part, np.zeros(part.height, np.int64), skipped={"header": 1})

    with pytest.MonkeyPatch.context() as patch:
        for name, value in zip(("MOST_OPEN", "POOL_ROWS", "BATCH_ROWS"), limits, strict=True):
            patch.setattr(order, name, value)
        merge = order.Merge(inputs, Spool())
        merged = join(list(merge.batches(read)))
    assert merged.flows["id"].to_list() == slow_merge(files)
    assert merged.skipped == {"header": sum(-(-len(starts) // cut) for starts in files)}


def test_hourly_files_of_several_sensors_run_the_clock_once(tmp_path):
    for sensor in range(3):
        for hour in range(3):
            seconds = range(hour * 3600 + sensor, hour * 3600 + 3600, 30)
            write(tmp_path / f"tap{sensor}" / "2026-03-02" / f"conn.{hour}.log", seconds, f"10.0.{sensor}.1")
    decoded = read_paths(tmp_path)
    assert decoded.flows.height == 1080 and decoded.flows["start"].is_sorted() and decoded.files == 9
    assert decoded.flows["sensor"].head(3).to_list() == ["tap0", "tap1", "tap2"]


def test_rotated_logs_follow_each_other_as_they_were_written(tmp_path):
    seconds = (np.arange(900) * 10 - np.random.default_rng(1).integers(0, 120, 900)).tolist()
    seconds[300] -= 7200  # a long flow opens the second file
    for part in range(3):
        write(tmp_path / f"conn.{part}.log", seconds[part * 300 : part * 300 + 300])
    assert seconds_of(read_paths(tmp_path)) == seconds


def test_files_of_one_folder_that_overlap_are_merged_from_their_first_flow(tmp_path):
    write(tmp_path / "a.log", range(0, 3600, 10))
    write(tmp_path / "b.log", range(1005, 3600, 10))
    assert seconds_of(read_paths(tmp_path)) == sorted([*range(0, 3600, 10), *range(1005, 3600, 10)])


@pytest.mark.parametrize("cut", [300, 1 << 20])
@pytest.mark.parametrize("year", [60, 946_684_800])
@pytest.mark.parametrize("wrong", [(0, 4), (0, 2), (1, 3), (1.5, 3), (1.5, 3.5), (2, 4)], ids=str)
@pytest.mark.parametrize("others", [0, 2])
def test_a_reset_clocks_records_keep_their_places(tmp_path, monkeypatch, others, wrong, year, cut):
    """Each record's port is the second at which it really began."""
    monkeypatch.setattr(streams, "HEAD_BYTES", cut * 8)
    monkeypatch.setattr(streams, "BLOCK_BYTES", cut)
    for sensor in range(1 + others):
        (tmp_path / f"tap{sensor}").mkdir()
        for hour in range(4):
            true = np.arange(hour * 3600, hour * 3600 + 3600, 10)
            is_reset = (true >= wrong[0] * 3600) & (true < wrong[1] * 3600) & (sensor == 0)
            logged = np.where(is_reset, year + 86400 + true, START + true)
            rows = pl.DataFrame({"ts": logged, "host": "10.0.0.1", "peer": "10.9.9.9", "port": true})
            rows.write_ndjson(tmp_path / f"tap{sensor}" / f"{hour * 7 % 4}.json")
    true = read_paths(tmp_path).flows["port"].to_numpy().astype(int)
    assert len(true) == 1440 * (1 + others)
    if not others and wrong == (0, 2):  # nothing shows that they came first, so they come after learning
        true = np.roll(true, 720)
    assert (np.maximum.accumulate(true) - true).max() <= 90  # nine records


def write_arrivals(folder, *sensors):
    for name, first, error in sensors:
        times = range(START + first, START + 3600, 10)
        records = (
            {"ts": at + error, "arrived": at + 1, "host": "10.0.0.1", "peer": "10.9.9.9"} for at in times
        )
        (folder / f"{name}.json").write_text("\n".join(map(json.dumps, records)))


@pytest.mark.parametrize("wrong_by", [3 * 3600, -30 * 86400, 946_684_800 - START, 400 * 86400])
def test_files_are_merged_by_arrival_where_a_sensors_clock_is_wrong(tmp_path, wrong_by):
    write_arrivals(tmp_path, ("a", 0, 0), ("b", 1005, wrong_by))
    assert read_paths(tmp_path).flows["arrived"].is_sorted()


def test_captures_that_were_played_to_a_collector_are_merged_by_their_own_times(tmp_path):
    write_arrivals(tmp_path, ("a", 0, -30 * 86400), ("b", 1005, -30 * 86400 - 1000))
    assert read_paths(tmp_path).flows["start"].is_sorted()


@pytest.mark.parametrize("files", [1, 12])
@pytest.mark.parametrize("pool_rows", [50, order.POOL_ROWS])
@pytest.mark.parametrize("key", ["shuffled", "host"])
def test_a_clouds_files_are_sorted(tmp_path, monkeypatch, files, pool_rows, key):
    monkeypatch.setattr(order, "POOL_ROWS", pool_rows)
    monkeypatch.setattr(order, "BATCH_ROWS", 16)
    monkeypatch.setattr(streams, "HEAD_BYTES", 2000)
    monkeypatch.setattr(streams, "BLOCK_BYTES", 2000)
    for number, seconds in enumerate(np.split(np.arange(0, 24_000, 20), files)):
        mixed = np.random.default_rng(1).permutation(seconds).tolist()
        lines = (
            f"2 1 eni-1 10.0.0.{at % 7} 10.9.9.9 40000 443 6 1 60 {START + at} {START + at} ACCEPT OK\n"
            for at in (mixed if key == "shuffled" else sorted(mixed, key=lambda at: (at % 7, at)))
        )
        (tmp_path / f"{number}.log").write_text("".join(lines))
    assert seconds_of(read_paths(tmp_path)) == list(range(0, 24_000, 20))


def test_a_stray_time_does_not_hold_back_its_file(tmp_path):
    write(tmp_path / "a" / "conn.log", [10**8, *range(0, 500, 10), 10**8, *range(500, 1000, 10)])
    write(tmp_path / "b" / "conn.log", range(5, 1000, 10))
    seconds = np.array([each for each in seconds_of(read_paths(tmp_path)) if each < 10**8])
    assert len(seconds) == 200 and (np.maximum.accumulate(seconds) - seconds).max() <= 50


def test_hundreds_of_overlapping_files_need_few_descriptors(tmp_path, monkeypatch):
    monkeypatch.setattr(streams, "HEAD_BYTES", 200)
    for number in range(200):
        write(tmp_path / f"{number}.log", range(number, 2000, 200))
    before, most, read = len(os.listdir("/dev/fd")), 0, Input._open

    def counted(source):
        nonlocal most
        most = max(most, len(os.listdir("/dev/fd")) - before)
        return read(source)

    monkeypatch.setattr(Input, "_open", counted)
    assert seconds_of(read_paths(tmp_path)) == list(range(2000))
    assert 0 < most <= order.MOST_OPEN + 2


def test_an_export_with_the_newest_row_first_is_read_backwards(tmp_path, monkeypatch):
    monkeypatch.setattr(streams, "HEAD_BYTES", 500)
    monkeypatch.setattr(streams, "BLOCK_BYTES", 700)
    write(tmp_path / "a" / "export.csv", range(198, -1, -2))
    decoded = read_paths(tmp_path)
    assert seconds_of(decoded) == list(range(0, 200, 2)) and decoded.index.tolist() == list(range(101, 1, -1))
    write(tmp_path / "b" / "conn.log", range(1, 200, 2))
    assert seconds_of(read_paths(tmp_path)) == list(range(200))


def test_an_export_sorted_by_the_time_of_logging_is_read_backwards_too(tmp_path):
    seconds = (np.arange(2000) - np.random.default_rng(1).integers(0, 60, 2000)).tolist()
    write(tmp_path / "export.csv", seconds[::-1])
    assert seconds_of(read_paths(tmp_path)) == seconds


def test_an_export_of_long_records_is_read_backwards_too(tmp_path):
    seconds = (np.arange(2000) - np.random.default_rng(1).integers(0, 60, 2000)).tolist()
    wide = {"host": "10.0.0.1", "peer": "10.9.9.9", "note": "x" * (streams.HEAD_BYTES // 100)}
    (tmp_path / "export.json").write_text(
        json.dumps([{"ts": START + at} | wide for at in seconds[::-1]], indent=2)
    )
    assert seconds_of(read_paths(tmp_path)) == seconds


def test_a_log_that_only_begins_backwards_is_read_forwards(tmp_path, monkeypatch):
    monkeypatch.setattr(streams, "HEAD_BYTES", 500)
    write(tmp_path / "flows.csv", seconds := [*range(30, 0, -1), *range(31, 300)])
    assert with_state({}, tmp_path) == (seconds, 0)


def test_a_piped_export_is_read_backwards(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    sender = threading.Thread(target=(tmp_path / "pipe").write_bytes, args=[table(range(999, -1, -1))])
    sender.start()
    assert seconds_of(read_paths(tmp_path / "pipe")) == list(range(1000))
    sender.join()


def with_state(marks, folder):
    seen = Seen(marks.get)
    unread = [each for each in find_inputs([folder], ReadOptions()) if not seen.untouched(each.path)]
    decoded = join(list(seen.read(unread, ReadOptions(), may_be_empty=True)))
    marks |= seen.marks
    return seconds_of(decoded), decoded.skipped.get(ALREADY_PROCESSED, 0)


def test_merged_files_that_grow_give_only_their_new_flows(tmp_path):
    marks = {}
    for end, old in ((3000, 0), (5000, 3000)):
        for sensor in range(2):
            write(tmp_path / f"tap{sensor}" / "conn.log", range(sensor, end, 2))
        assert with_state(marks, tmp_path) == (list(range(old, end)), old)
    assert with_state(marks, tmp_path) == ([], 0)


@pytest.mark.parametrize("kept", [False, True])
def test_zeeks_twin_logs_give_each_flow_once(tmp_path, kept):
    flows = pl.concat([FLOWS.head(1)] * 9000).with_columns(pl.col("start") + pl.int_range(9000) * 400_000)
    (tmp_path / "conn.log").write_bytes(zeek_tsv(flows))
    for number, part in enumerate(flows.iter_slices(2250)):
        (tmp_path / f"json_streaming_conn.{4 - number}.log").write_bytes(zeek_json(part))
    inputs = find_inputs([tmp_path], ReadOptions())
    batches = Seen({}.get).read(inputs, ReadOptions(), False) if kept else read_flows(inputs, ReadOptions())
    assert joined(join(list(batches))).flows["start"].equals(flows["start"])


def test_running_totals_are_merged_by_how_far_they_reach(tmp_path):
    write(tmp_path / "a.csv", range(5, 1000, 10))
    totals = "".join(f"{START},10.0.0.2,10.9.9.9,{lasted},interim\n" for lasted in range(100, 1000, 100))
    (tmp_path / "b.csv").write_text("ts,host,peer,duration,extent\n" + totals)
    flows = read_paths(tmp_path).flows
    assert flows["extent"].count() == 9 and (flows["start"] + flows["duration"].fill_null(0)).is_sorted()


@pytest.mark.parametrize("src_port", [40000, ""])
def test_exports_that_overlap_give_each_flow_once_if_it_can_be_known(tmp_path, src_port):
    marks, runs = {}, []
    (folder := tmp_path / "all").mkdir()
    for first in (0, 3480, 6960):
        rows = "".join(
            f"{START + at},10.0.0.1,10.9.9.9,6,{src_port},443\n" for at in range(first, first + 3600)
        )
        (export := folder / f"{first}.csv").write_text("ts,host,peer,proto,src_port,port\n" + rows)
        old = 120 if first and src_port else 0
        runs += (new := list(range(first + old, first + 3600)))
        assert with_state(marks, export) == (new, old)
    at_once = read_paths(folder)
    assert seconds_of(at_once) == runs and at_once.skipped.get("copy", 0) == 10_800 - len(runs)


def test_a_later_export_gives_only_the_rows_on_top(tmp_path):
    write(tmp_path / "monday.csv", range(1999, -1, -1))
    assert with_state(marks := {}, tmp_path) == (list(range(2000)), 0)
    write(tmp_path / "tuesday.csv", range(2999, -1, -1))
    assert with_state(marks, tmp_path) == (list(range(2000, 3000)), 2000)


@pytest.mark.parametrize(
    ("files", "sensors"),
    [
        ("/a/conn.log", [None]),
        ("/logs/9-march/a /logs/2026/03/02/a /logs/2026-03-02/a /logs/day2/a", [None] * 4),
        ("/s/dmz/logs/current/a /s/core/logs/2026-03-02/a", ["dmz/logs", "core/logs"]),
        (
            "/nf/192.0.2.1/2026/a /nf/192.0.2.2/2026/a /nf/marketing/a",
            ["192.0.2.1", "192.0.2.2", "marketing"],
        ),
        ("/b/y=2026/m=03/d=02/h=09/mac=A/a /b/y=2026/m=03/d=02/h=10/mac=B/a", ["mac=A", "mac=B"]),
        ("/in/tap1-20260302.tar.gz/a /in/tap1-20260303.zip/a /in/tap2.tgz/a", ["tap1", "tap1", "tap2"]),
    ],
)
def test_a_folder_names_a_sensor_unless_it_is_a_date(files, sensors):
    assert sensors_of([PurePath(file) for file in files.split()]) == sensors
