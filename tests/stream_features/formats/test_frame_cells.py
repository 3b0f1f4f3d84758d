"""A frame gives what the same table gives as a file."""

import polars as pl
from hypothesis import given
from hypothesis import strategies as st

from tests.support.reading import read_paths, read_whole

COUNT = st.none() | st.integers(0, 70_000) | st.sampled_from([-1, 10**15, 10**15 + 1])
TEXT = st.none() | st.sampled_from(["", "-", " ", " x ", 'a""b', '"', "é\t"])
ROW = st.fixed_dictionaries(
    {
        "ts": st.none() | st.floats(1.7e9, 1.8e9) | st.sampled_from([0.0, 45000.5, 1.7e12, 1.7e15, 4e9]),
        "uid": TEXT,
        "id.orig_h": st.sampled_from([None, "10.0.0.1", " 10.0.0.1 ", "::1", "nobody"]),
        "id.resp_h": st.just("10.0.0.2"),
        "id.resp_p": COUNT,
        "ip_proto": st.none() | st.sampled_from([1, 17, 300]),
        "proto": st.sampled_from([None, "tcp", "-"]),
        "duration": st.none()
        | st.floats(-1, 1e3)
        | st.sampled_from([float("nan"), float("inf"), 5e-7, 1e12]),
        "orig_ip_bytes": COUNT,
        "conn_state": st.sampled_from(["SF", "S0", None]),
        "note": TEXT,
    }
)
GOOD = {
    "ts": 1.7e9,
    "uid": "C",
    "id.orig_h": "10.0.0.1",
    "id.resp_h": "10.0.0.2",
    "id.resp_p": 1,
    "ip_proto": 6,
}
GOOD |= {"proto": "tcp", "duration": 0.5, "orig_ip_bytes": 1, "conn_state": "SF", "note": ""}


@given(st.lists(ROW, max_size=4), st.sampled_from([pl.Int64, pl.Int8, pl.UInt16, pl.Int32, pl.UInt64]))
def test_a_frame_is_read_as_its_parquet_file_is(tmp_path, rows, whole):
    frame = pl.DataFrame([GOOD, *rows]).with_columns(pl.col(pl.Int64).cast(whole, strict=False))
    frame.write_parquet(tmp_path / "flows.parquet")
    direct, by_text = read_whole(frame), read_paths(tmp_path / "flows.parquet")
    assert direct.flows.drop("id").equals(by_text.flows.drop("id"))
    assert direct.rejected["reason", "detail"].equals(by_text.rejected["reason", "detail"])
    assert direct.skipped == by_text.skipped


def test_a_repeated_header_is_skipped():
    frame = pl.DataFrame([{name: str(value) for name, value in GOOD.items()}, {name: name for name in GOOD}])
    decoded = read_whole(frame)
    assert (decoded.flows.height, decoded.rejected.height, decoded.skipped) == (1, 0, {"header": 1})
