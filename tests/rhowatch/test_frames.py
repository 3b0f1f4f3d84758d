import io
from pathlib import Path

import msgspec
import polars as pl
import pytest

import rhowatch
from tests.support.office_log import (  # noqa: F401
    SCANNER,
    SWEEPER,
    cli,
    examples,
    office_lines,
    read_lines,
    write_log,
)

FRAME = pl.read_ndjson(io.StringIO("\n".join(office_lines())), infer_schema_length=None)


@pytest.fixture(scope="module")
def whole():
    return rhowatch.detect(FRAME)


def test_the_library_does_not_differ_from_the_command(cli, whole):  # noqa: F811
    cli("detect", write_log("flows.log", office_lines()), "--events", "e.parquet", "--incidents", "i.json")
    assert whole.events.drop("id").equals(pl.read_parquet("e.parquet").drop("id"))
    assert [each.summary for each in whole.incidents] == [each["summary"] for each in read_lines("i.json")]
    assert {each.host for each in whole.incidents} >= {SWEEPER, SCANNER}
    assert not whole.learning


def test_pandas_does_not_differ_from_polars(whole):
    assert rhowatch.detect(FRAME.to_pandas()).events.equals(whole.events)


def test_cutting_and_saving_a_stream_changes_nothing(tmp_path, whole):
    detector, events, incidents = rhowatch.Detector(), [], {}
    for frame in [FRAME.clear(), *FRAME.iter_slices(FRAME.height // 4 + 1)]:
        events.append(detector.process(frame).events)
        incidents |= {each.id: each for each in detector.incidents()}
        detector.save(tmp_path / "saved")
        detector = rhowatch.Detector.load(tmp_path / "saved")
    assert pl.concat(events).equals(whole.events)
    assert msgspec.to_builtins(incidents) == {each.id: msgspec.to_builtins(each) for each in whole.incidents}


def test_a_bad_row_costs_only_itself():
    frame = FRAME.head(100).with_columns(FRAME["host"].head(100).scatter(7, "printer"))
    result = rhowatch.detect(frame, home="10.0.0.0/16")
    assert result.rejected.select("id", "reason").rows() == [("7", "bad_address")]
    assert result.events["id"].cast(int).to_list() == [row for row in range(100) if row != 7]
    assert result.learning


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: rhowatch.detect(FRAME, sensitivty=2), "unknown setting detection.sensitivty"),
        (lambda: rhowatch.detect(FRAME.head(9).drop("peer")), "destination address"),
        (lambda: rhowatch.detect(FRAME.head(9).with_columns(host=pl.lit("x"))), "9 rejected as bad_address"),
        (lambda: rhowatch.detect("conn.log"), "DataFrame"),
        (lambda: rhowatch.Detector.load(__file__), "was not saved by"),
    ],
)
def test_a_mistake_is_named(call, cause):
    with pytest.raises(rhowatch.UserError, match=cause):
        call()


def test_no_public_name_is_missing():
    assert [getattr(rhowatch, name).__name__ for name in dir(rhowatch)] == rhowatch.__all__
    assert not hasattr(rhowatch, "nonsense")


def test_the_manual_does_not_mislead(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    write_log(Path("flows.ndjson"), office_lines())
    exec("\n".join(examples("python.md", "python")), names := {})
    assert names["flagged"].height > 1000
    assert names["final"] == names["result"].incidents
    assert f"open {SWEEPER}" in capsys.readouterr().out


def test_a_frame_whose_dates_could_be_either_is_read_as_earlier_frames_were():
    def frame(day):
        return pl.DataFrame({"ts": [f"{day} 23:00:00"], "host": "10.0.0.1", "peer": "10.9.9.9"})

    with pytest.raises(rhowatch.UserError, match="day or month"):
        rhowatch.Detector().process(frame("01/04/2026"))
    detector = rhowatch.Detector()
    detector.process(frame("31/03/2026"))
    assert str(detector.process(frame("01/04/2026")).events["ts"][0].date()) == "2026-04-01"
