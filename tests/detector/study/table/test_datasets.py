import zipfile
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import entropy

from detector.study.table.datasets import load_adfa, load_kyoto, load_unsw, trace_features
from stream_features.errors import UserError
from tests.support.needs import sample


def obvious_features(calls, window):
    rows = []
    for start in range(0, len(calls) - window + 1, window):
        part = calls[start : start + window]
        gaps = [part[n + 1 :].index(call) + 1 for n, call in enumerate(part) if call in part[n + 1 :]]
        bits, earlier = entropy(list(Counter(part).values()), base=2), [row[1] for row in rows]
        rows.append(
            [
                np.mean([part[n] != part[n + 1] for n in range(window - 1)]),
                bits,
                np.var(gaps, ddof=1) if len(gaps) > 1 else 0,
                len(set(part)),
                (bits - np.mean(earlier)) / max(np.std(earlier), 0.1) if earlier else 0,
            ]
        )
    return np.reshape(rows, (-1, 5))


@given(st.lists(st.integers(1, 6), max_size=60), st.integers(2, 12))
def test_trace_features_equal_the_obvious_ones(calls, window):
    np.testing.assert_allclose(
        trace_features(np.array(calls), window), obvious_features(calls, window), atol=1e-9
    )


def test_adfa_gives_the_same_windows_from_a_zip_and_a_folder(tmp_path):
    files = {
        "ADFA-LD/Training_Data_Master/UTD-1.txt": "1 2 " * 125,
        "ADFA-LD/Validation_Data_Master/UVD-1.txt": "3 " * 99,
        "ADFA-LD/Attack_Data_Master/Adduser_1/UAD-1.txt": "5 " * 100,
        "ADFA-LD/list of calls.txt": "#define read 3",
    }
    with zipfile.ZipFile(tmp_path / "adfa.zip", "w") as archive:
        for name, text in files.items():
            archive.writestr(name, text)
        archive.extractall(tmp_path)
    for data in (load_adfa(tmp_path / "adfa.zip"), load_adfa(tmp_path / "ADFA-LD")):
        assert data.anomalous.tolist() == [True, False, False]
        assert data.rows.tolist() == [[0, 0, 0, 1, 0], [1, 1, 0, 2, 0], [1, 1, 0, 2, 0]]


def kyoto_line(duration, label):
    return (
        f"{duration}\tssh\t520\t1745\t3\t1.00\t0.00\t0.00\t41\t97\t0.00\t0.00\t0.00\tSF\t0\t0\t0\t{label}\t"
        "fd00::1\t41001\tfd00::2\t22\t00:00:07\ttcp\n"
    )


def test_kyoto_days_are_joined_and_both_kinds_of_attack_count(tmp_path):
    (tmp_path / "20151201.txt").write_text(kyoto_line("2.500", 1) + kyoto_line(0, -1))
    (tmp_path / "20151202.txt").write_text(kyoto_line(7, -2))
    data = load_kyoto(tmp_path)
    assert data.rows.tolist() == [[duration, 520, 1745, 3, 41] for duration in (2.5, 0, 7)]
    assert data.anomalous.tolist() == [False, True, True]


@pytest.mark.parametrize(
    ("load", "text", "cause"),
    [
        (load_kyoto, "1\t2\n", "has 24"),
        (load_kyoto, kyoto_line(1, 0), "not a Kyoto 2006\\+ label"),
        (load_kyoto, kyoto_line(1, 1) + kyoto_line("", 1), "row 2 has no number"),
        (load_unsw, "a,b\n1,2\n", "no column 'rate'"),
        (load_adfa, "1 2 3", "not a zip file"),
    ],
)
def test_another_kind_of_file_is_not_taken_for_a_data_set(tmp_path, load, text, cause):
    (tmp_path / "data").write_text(text)
    with pytest.raises(UserError, match=cause):
        load(tmp_path / "data")


def test_no_row_of_unsw_is_lost():
    data = load_unsw(sample("data/unsw-nb15-table.csv.gz"))
    assert (data.rows.shape, (~data.anomalous).sum()) == ((82_332, 5), 37_000)
