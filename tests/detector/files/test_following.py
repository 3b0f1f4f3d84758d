"""What a follower reads, against what was written. No engine runs here."""

import gzip
import io
import os
import random
import subprocess
import tarfile
import time
import zipfile

import polars as pl
import pytest

from detector.files.follow import identity, reading, tails, watch
from detector.files.follow.reading import Reader
from detector.files.follow.watch import Watch
from detector.files.seen import Seen
from stream_features.formats import ReadOptions, find_inputs, flow_batch
from tests.support import sensors
from tests.support.needs import program
from tests.support.reading import read_paths
from tests.support.rotation import WRITERS

START = 1_772_528_400_000_000


def numbered(count, first=0, step=1):
    """Flows a second apart, each known by the bytes that it sent."""
    number = pl.int_range(first, first + count * step, step, eager=True)
    constants = {"host": "10.0.0.1", "peer": "192.0.2.1", "proto": 6, "port": 443, "bytes_received": 90}
    frame = pl.DataFrame({"start": START + number * 10**6, "bytes_sent": number + 100, **constants})
    return flow_batch(frame.with_columns(src_port=40000, duration=10**6)).with_row_index()


def split(text):
    """The header, and the records."""
    lines = text.splitlines(keepends=True)
    records = [line for line in lines if b"10.0.0.1" in line]
    return b"".join(lines[: lines.index(records[0])]), records


class Following:
    """A reader, and what it has committed."""

    def __init__(self, *paths):
        self.paths, self.stored, self.batches, self.watch = paths, {}, [], None
        self.restart()

    def restart(self):
        if self.watch:
            self.watch.close()
        self.watch = Watch(self.paths, ReadOptions(), Seen(self.stored.get))
        self.reader = Reader(self.watch)

    def round(self, crash=False):
        batch = self.reader.read()
        if crash:
            return self.restart()
        self.batches.append(batch)
        self.stored.update(self.watch.seen.marks)
        self.watch.seen.marks.clear()

    def drain(self):
        for _ in range(3):
            self.round()
            while self.reader.is_behind:
                self.round()
        return self.numbers

    @property
    def flows(self):
        return pl.concat(batch.flows for batch in self.batches)

    @property
    def numbers(self):
        return (self.flows["bytes_sent"] - 100).drop_nulls().to_list()

    @property
    def rejected(self):
        return [reason for batch in self.batches for reason in batch.rejected["reason"]]


@pytest.fixture(autouse=True)
def hurried(monkeypatch):
    for module, name in (
        (watch, "_SHARE"),
        (watch, "_RETRY"),
        (identity, "_SETTLED"),
        (identity, "_COMPRESSING"),
    ):
        monkeypatch.setattr(module, name, 0)
    monkeypatch.setattr(reading, "_PIECE_BYTES", 3000)
    monkeypatch.setattr(reading, "_LEAST_PIECE", 3000)


@pytest.mark.parametrize("seed", [0, *(pytest.param(n, marks=pytest.mark.long) for n in range(1, 16))])
@pytest.mark.parametrize("kind", WRITERS)
def test_rotations_and_crashes_lose_and_repeat_no_flow(tmp_path, kind, seed):
    chance = random.Random(f"{kind.__name__} {seed}")
    sensor = chance.choice([sensors.zeek_tsv, sensors.zeek_json, sensors.suricata, sensors.argus])
    header, records = split(sensor(numbered(300)))
    writer = kind(tmp_path / "sensor", header)
    writer.write([])
    following = Following(writer.followed)
    following.round()

    def perhaps_look():
        if chance.random() < 0.6:
            following.round(crash=chance.random() < 0.25)

    while records:
        size = chance.choice([1, 2, 10, 40])
        writer.write(records[:size], cut=chance.choice([0, 1, 2, 30]))
        del records[:size]
        perhaps_look()
        for _ in writer.rotate() if chance.random() < 0.3 else ():
            perhaps_look()
    writer.write([])
    assert following.drain() == list(range(300))
    assert following.flows["id"].n_unique() == 300 and not following.rejected
    following.restart()
    assert len(following.drain()) == 300


@pytest.mark.long
@pytest.mark.parametrize("how", ["create", "copytruncate"])
def test_the_real_logrotate(tmp_path, how):
    (tmp_path / "logs").mkdir()
    log, config = tmp_path / "logs" / "eve.json", tmp_path / "logrotate.conf"
    config.write_text(f"{log} {{\nrotate 9\ncompress\n{how}\n}}\n")
    config.chmod(0o644)
    _, records = split(sensors.suricata(numbered(60)))
    following = Following(log)
    for at in range(0, 60, 10):
        with log.open("ab") as file:
            file.write(b"".join(records[at : at + 10]))
        if at % 20:
            following.round(crash=at == 30)
        subprocess.run([program("logrotate"), "-f", "-s", tmp_path / "status", config], check=True)
    assert following.drain() == list(range(60))


def test_a_growing_log_gives_the_flows_and_ids_of_one_reading(tmp_path):
    text, following = sensors.zeek_tsv(numbered(50)), Following(tmp_path)
    text = text.replace(b"\t192.0.2.1", b"\tprinter", 2)
    for size in (*range(0, len(text), 333), len(text)):
        (tmp_path / "conn.log").write_bytes(text[:size])
        following.drain()
    whole = read_paths(tmp_path)
    assert following.flows.drop("file_code").equals(whole.flows.drop("file_code"))
    assert pl.concat(batch.rejected for batch in following.batches).equals(whole.rejected)


def test_a_backlog_of_two_sensors_comes_in_the_order_of_time_across_restarts(tmp_path):
    for first, name in enumerate(["core", "dmz"]):
        (tmp_path / name).mkdir()
        (tmp_path / name / "conn.log.gz").write_bytes(
            gzip.compress(sensors.zeek_tsv(numbered(150, first, 2)))
        )
    following = Following(tmp_path)
    for _ in range(4):
        following.round()
        following.restart()
    assert 0 < len(following.numbers) < 300
    numbers = following.drain()
    assert sorted(numbers) == list(range(300))
    assert max(abs(number - at) for at, number in enumerate(numbers)) <= 10
    assert following.flows["sensor"].to_list() == [("core", "dmz")[number % 2] for number in numbers]


def test_a_name_comes_before_the_flow_that_it_names(tmp_path):
    (tmp_path / "conn.log").write_bytes(sensors.zeek_json(numbered(20)))
    lookup = '{"ts":%d,"uid":"C1","id.orig_h":"10.0.0.1","id.orig_p":5,"id.resp_h":"10.0.0.2","id.resp_p":53,"proto":"udp","trans_id":1,"query":"a.example","qtype_name":"A","rcode_name":"NOERROR","answers":["192.0.2.1"],"TTLs":[60]}\n'  # noqa: E501
    (tmp_path / "dns.log").write_text(lookup % (START // 10**6 + 1))
    following = Following(tmp_path)
    following.drain()
    assert following.flows["peer_name"].to_list() == ["a.example"] + [None] * 20


def test_files_that_are_not_lines_are_read_whole_and_once(tmp_path):
    following = Following(tmp_path)
    (tmp_path / "a.parquet").write_bytes(sensors.parquet(numbered(10))[:-20])
    assert following.drain() == [] and following.watch.unreadable == 1
    (tmp_path / "a.parquet").write_bytes(sensors.parquet(numbered(10)))
    for count in (5, 10):  # as Azure adds to the hour's document
        records = sensors.zeek_json(numbered(count, 10)).splitlines()
        (tmp_path / "b.json").write_bytes(b"[\n" + b",\n".join(records) + b"\n]")
        following.drain()
    (tmp_path / "a.parquet").rename(tmp_path / "c.parquet")
    following.restart()
    assert following.drain() == list(range(20)) and not following.watch.unreadable


def test_a_last_line_without_its_end_is_taken_only_when_it_must_be_whole(tmp_path, monkeypatch):
    (tmp_path / "eve.json").write_bytes(sensors.suricata(numbered(2)).rstrip())
    (tmp_path / "flows-1.csv").write_bytes(sensors.plain_csv(numbered(2, 2)).rstrip())
    following = Following(tmp_path)
    monkeypatch.setattr(tails, "_LINGER", 0)
    assert sorted(following.drain()) == [0, 1, 2]
    (tmp_path / "flows-2.csv").write_bytes(sensors.plain_csv(numbered(1, 4)))
    os.utime(tmp_path / "flows-2.csv", (time.time() + 1,) * 2)
    assert sorted(following.drain()) == [0, 1, 2, 3, 4]


def test_a_log_cut_under_a_writer_that_does_not_append(tmp_path):
    _, records = split(sensors.suricata(numbered(6)))
    following = Following(tmp_path)
    with (tmp_path / "eve.json").open("wb", buffering=0) as file:
        for at in (0, 3):
            file.truncate(0)
            file.write(b"".join(records[at : at + 3]))
            following.drain()
    assert following.numbers == list(range(6)) and not following.rejected


def test_runs_with_and_without_follow_take_over_from_each_other(tmp_path):
    header, records = split(sensors.zeek_tsv(numbered(40)))
    following, log = Following(tmp_path), tmp_path / "conn.log"

    def one_run(count):
        log.write_bytes(header + b"".join(records[:count]))
        seen, options = Seen(following.stored.get), ReadOptions()
        following.batches += seen.read(find_inputs([log], options), options, may_be_empty=True)
        following.stored.update(seen.marks)

    for count in (10, 30):
        one_run(count)
        log.write_bytes(header + b"".join(records[: count + 10]))
        following.restart()
        following.drain()
    assert following.numbers == list(range(40))


def test_a_new_log_whose_first_flows_run_backwards_is_no_export(tmp_path):
    following, flows = Following(tmp_path), numbered(10)[[3, 2, 1, 0, *range(4, 10)]]
    for count in (4, 10):
        (tmp_path / "conn.log").write_bytes(sensors.zeek_json(flows.head(count)))
        following.drain()
    assert following.numbers == [3, 2, 1, 0, *range(4, 10)]


def test_files_with_one_title_are_not_taken_for_copies(tmp_path):
    following = Following(tmp_path)
    for first, count in ((0, 20), (20, 3)):
        title = b"Exported by FlowBox 2.1.7\n"
        (tmp_path / f"{first}.csv").write_bytes(title + sensors.plain_csv(numbered(count, first)))
        following.drain()
    assert following.numbers == list(range(23))


def test_a_document_that_is_renamed_or_replaced_while_it_waits_is_read_once(tmp_path):
    (tmp_path / "old.log").write_bytes(sensors.zeek_json(numbered(40)))
    (tmp_path / "new.parquet").write_bytes(sensors.parquet(numbered(5, 1000)))
    following = Following(tmp_path)
    following.round()
    assert following.watch.documents
    (tmp_path / "new.parquet").rename(tmp_path / "newer.parquet")
    (tmp_path / "new.parquet").write_bytes(sensors.parquet(numbered(5, 1005)))
    assert sorted(following.drain()) == [*range(40), *range(1000, 1010)]


def test_an_archive_is_read(tmp_path):
    with zipfile.ZipFile(tmp_path / "logs.zip", "w") as archive:
        for first in (0, 5):
            archive.writestr(f"conn.{first}.log", sensors.zeek_tsv(numbered(5, first)))
    with tarfile.open(tmp_path / "logs.tar.gz", "w:gz") as archive:
        text = sensors.zeek_tsv(numbered(5, 10))
        (member := tarfile.TarInfo("conn.log")).size = len(text)
        archive.addfile(member, io.BytesIO(text))
    following = Following(tmp_path)
    following.drain()
    (tmp_path / "logs.zip").rename(tmp_path / "old.zip")
    assert following.drain() == list(range(15))


def test_the_past_of_a_log_that_is_given_by_name_is_left_alone(tmp_path):
    (tmp_path / "eve.json.1").write_bytes(sensors.suricata(numbered(3)))
    os.utime(tmp_path / "eve.json.1", (time.time() - 60,) * 2)
    (tmp_path / "eve.json").write_bytes(sensors.suricata(numbered(3, 3)))
    assert Following(tmp_path / "eve.json").drain() == [3, 4, 5]
