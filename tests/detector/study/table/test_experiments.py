import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from sklearn.decomposition import PCA

from detector.study.table.datasets import Dataset, synthetic
from detector.study.table.experiments import compare, draw_rows, table_3
from detector.study.table.figures import principal_plane
from stream_features.errors import UserError
from tests.support.needs import sample

PAGE = Path(__file__).parents[4] / "docs/method.md"


def labelled(normal, anomalous):
    truth = np.arange(normal + anomalous) >= normal
    rows = np.random.default_rng(0).normal(size=(len(truth), 5)) * np.where(truth, 30, 1)[:, None]
    return Dataset("toy", list("abcde"), rows, truth)


def published(lines):
    """The table rows that start with these names, as lists of numbers."""
    rows = (re.split(r"\s*\|\s*|\s{2,}", line.strip("| ")) for line in lines)
    return [
        [float(n) for n in re.findall(r"[\d.]+", " ".join(row[1:]))]
        for row in rows
        if "±" in "".join(row[1:])
    ]


def test_table_3_and_the_calibrated_results_are_those_on_the_page():
    rows = table_3().rows
    assert [row[2:] for row in rows] == [
        ["248 of 400", "34 of 40"],
        ["2 of 400", "40 of 40"],
        ["17 of 400", "40 of 40"],
    ]
    for row in rows:
        assert " | ".join(row) in PAGE.read_text(encoding="utf-8")


def test_pca_equals_scikit_learns():
    plane, shares = principal_plane(synthetic().rows)
    theirs = PCA(2)
    np.testing.assert_allclose(abs(plane), abs(theirs.fit_transform(synthetic().rows)), atol=1e-9)
    np.testing.assert_allclose(shares, theirs.explained_variance_ratio_)
    assert shares.round(3).tolist() == [0.551, 0.131]


@pytest.mark.parametrize(
    ("sizes", "drawn"), [((25_000, 900), [10_000, 800, 10_000]), ((301, 7), [150, 7, 150])]
)
def test_no_row_is_both_fitted_on_and_tested(sizes, drawn):
    data = labelled(*sizes)
    parts = draw_rows(data, seed=1)
    assert [len(part) for part in parts] == drawn
    assert len(np.unique(np.concatenate(parts))) == sum(drawn)
    assert [data.anomalous[part].mean() for part in parts] == [0, 1, 0]


def test_no_methods_score_is_upside_down():
    results = [row for sheet in compare(labelled(800, 10), seeds=1) for row in sheet.rows]
    assert len(results) == 7
    assert all(float(row[1].split()[0]) > 0.95 and float(row[3].split()[0]) > 0.8 for row in results)


def test_a_data_set_with_one_class_is_refused():
    with pytest.raises(UserError, match="0 anomalous"):
        compare(labelled(500, 0), seeds=1)


def test_the_published_comparison_is_what_the_command_gives():
    data = ["--unsw", sample("data/unsw-nb15-table.csv.gz"), "--adfa", sample("data/adfa-ld.zip")]
    run = subprocess.run(
        [sys.executable, "-m", "rhowatch", "reproduce", *data], capture_output=True, text=True
    )
    assert run.stdout.count("10,000 normal and 800 anomalous rows") == 4, run.stderr
    on_page = published(PAGE.read_text(encoding="utf-8").splitlines())
    assert len(on_page) == 14
    # The rivals' random draws may change with scikit-learn's version.
    np.testing.assert_allclose(published(run.stdout.splitlines()), on_page, atol=0.03)
