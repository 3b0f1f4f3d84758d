"""Zip and tar archives are folders."""

import gzip
import io
import tarfile
import zipfile

import polars as pl
import pyarrow as pa
import pytest

from detector.files.seen import Seen
from stream_features.errors import UserError
from stream_features.formats import NoFlows, ReadOptions, archives, find_inputs
from tests.stream_features.formats.test_order import seconds_of, table
from tests.support.reading import read_paths, read_text


def zipped(files):
    with zipfile.ZipFile(packed := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return packed.getvalue()


def tarred(files):
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w") as archive:
        for name, content in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    return packed.getvalue()


def parquet(text):
    pl.read_csv(text).write_parquet(packed := io.BytesIO())
    return packed.getvalue()


PACKERS = {
    "zip": zipped,
    "tar": tarred,
    "tar.gz": lambda files: gzip.compress(tarred(files)),
    "tar.zst": lambda files: pa.compress(tarred(files), "zstd", asbytes=True),
}
FILES = {
    "./a/conn.log.gz": gzip.compress(table(range(0, 90, 3))),
    "../b/conn.log": table(range(1, 90, 3)),
    "/c/flows.parquet": parquet(table(range(2, 90, 3))),
    "a/README": b"Logs of Monday\n",
    "__MACOSX/a/._conn.log": table([5]),
}


@pytest.mark.parametrize("kind", PACKERS)
def test_an_archive_is_read_as_its_folder_would_be(tmp_path, kind):
    decoded = read_text(tmp_path, PACKERS[kind](FILES), f"logs.{kind}")
    assert seconds_of(decoded) == list(range(90)) and decoded.flows["id"][0].startswith("conn.log.gz@")
    assert [note for note in decoded.notes if "README" not in note] == []
    assert [path.name for path in tmp_path.iterdir()] == [f"logs.{kind}"]


def test_several_archives_are_merged_and_not_read_twice(tmp_path):
    for number, pack in enumerate(PACKERS.values()):
        (tmp_path / f"tap{number}").write_bytes(pack({"conn.log": table(range(number, 80, 4)), "x": b""}))
    assert seconds_of(read_paths(tmp_path)) == list(range(80))
    seen, inputs = Seen({}.get), find_inputs([tmp_path], ReadOptions())
    assert not any([seen.untouched(each.path) for each in inputs])
    list(seen.read(inputs, ReadOptions(), may_be_empty=False))
    assert all(seen.untouched(each.path) for each in inputs)


@pytest.mark.parametrize("cut", [1100, 1536 + 130])
def test_a_tar_that_is_cut_short_gives_its_good_flows_and_says_so(tmp_path, cut):
    decoded = read_text(tmp_path, tarred({"a": table(range(10)), "b": table(range(10, 20))})[:cut])
    assert seconds_of(decoded)[:10] == list(range(10))
    assert any("cut short" in note for note in decoded.notes)


@pytest.mark.parametrize(
    "files",
    [
        {"good": table([1]), "a\x1b[2J\n": b"Logs of Monday\n"},
        {"good": table([1]), "a\x1b[2J\n": gzip.compress(table([2]))[:-4]},
        {"a\x1b[2J\n": b"ts,host,peer\nsoon,::1,::2\n"},
        {"a\x1b[2J\n": b"ts,host,peer\n01/02/2026 10:00:00,::1,::2\n"},
    ],
)
def test_a_members_name_cannot_steer_a_terminal(tmp_path, files):
    try:
        (message,) = read_text(tmp_path, zipped(files)).notes
    except UserError as error:
        message = str(error)
    assert r"a\x1b[2J\n" in message and message.isprintable()


def test_a_member_that_needs_a_password_costs_no_other(tmp_path):
    packed = bytearray(zipped({"secret": table([1]), "open": table([2])}))
    packed[packed.index(b"PK\x01\x02") + 8] |= 1
    decoded = read_text(tmp_path, bytes(packed))
    assert seconds_of(decoded) == [2] and "secret was not read: it needs a password" in decoded.notes[0]


@pytest.mark.parametrize(
    ("pack", "cause"),
    [
        (lambda: zipped({"zeros": bytes(30 << 20)}), "unpacks to more than"),
        (lambda: gzip.compress(tarred({".hidden": bytes(30 << 20)})), "unpacks to more than"),
        (lambda: zipped({str(number): b"" for number in range(11)}), "more than 10 entries"),
        (lambda: zipped({"inner.zip": zipped(FILES)}), "inner.zip is an archive"),
        (lambda: zipped({"[Content_Types].xml": b""}), "workbook"),
        (lambda: zipped(FILES)[:-30], "damaged or cut short"),
    ],
)
def test_an_archive_past_a_limit_is_refused_with_the_cause(tmp_path, monkeypatch, pack, cause):
    monkeypatch.setattr(archives, "MAX_ARCHIVE_FILES", 10)
    with pytest.raises(NoFlows, match=cause):
        read_text(tmp_path, pack())
