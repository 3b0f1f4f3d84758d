import base64
import io
import re
import shlex
import subprocess
import sys
from datetime import date
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from matplotlib.image import imread
from scipy.spatial.distance import cdist
from typer.testing import CliRunner

from detector.cli import app
from detector.study.table.datasets import synthetic
from stream_features.errors import UserError

PAPER = ["--epsilon", "1", "--min-pts", "5", "--no-scale"]
ROWS = synthetic().rows


@pytest.fixture(autouse=True)
def data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    frame = pl.DataFrame(ROWS, schema=synthetic().columns).with_columns(
        label=synthetic().anomalous.astype(int)
    )
    frame.write_csv("data.csv")
    return frame


def table(*arguments, stdin=None):
    result = CliRunner().invoke(app, ["table", *arguments], input=stdin, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result


def said(*arguments):
    return re.sub(" +", " ", table(*arguments).stdout)


def test_the_summary_is_the_papers_table_3():
    summary = said("data.csv", *PAPER, "--label", "label")
    assert "label=0 152 248" in summary and "label=1 6 34" in summary
    assert re.search(r"label=0 400 \S+ 1 \S+ 3 6 18", summary)
    assert re.search(r"label=1 40 \S+ 1 \S+ 2 3 8", summary)


@pytest.mark.parametrize(("options", "known"), [([], 440), (["--normal", "LABEL=0.0"], 400)])
def test_each_row_gets_brute_forces_rho_flag_and_distance(data, options, known):
    table("data.csv", *PAPER, *options, "--out", "out.csv")
    out, pairs = pl.read_csv("out.csv"), cdist(ROWS, ROWS[:known])
    rho = (pairs <= 1).sum(axis=1)
    assert out.select(data.columns).equals(data)
    assert (out["rho"].to_list(), out["anomaly"].to_list()) == (rho.tolist(), (rho < 5).tolist())
    np.testing.assert_allclose(out["distance_to_normal"], pairs[:, rho[:known] >= 5].min(axis=1), atol=1e-5)


def test_scaling_makes_a_columns_unit_irrelevant(data):
    data.with_columns(pl.col("d1") * 1024 + 7).write_csv("other.csv")
    assert said("other.csv") == said("data.csv")
    assert said("other.csv", *PAPER) != said("data.csv", *PAPER)


def test_columns_that_measure_nothing_are_named_and_change_no_result(data):
    cluttered = data.with_row_index("ID").with_columns(
        same=7, blank=None, note=pl.lit("ok"), day=date(2027, 1, 1), rare=pl.when(pl.col("d1") > 2).then("d1")
    )
    cluttered.write_csv("more.csv")
    cluttered.write_parquet("more.parquet")
    for name in ("more.csv", "more.parquet"):
        summary = said(name, *PAPER)
        assert "flagged 282" in summary
        for note in ("constant: 'same'", "empty: 'blank'", "text: 'note', 'day'", "mostly empty: 'rare'"):
            assert f"Left out as {note}." in summary
        assert "labels: 'ID', 'label'." in summary


def test_columns_can_be_chosen_or_ignored():
    assert "columns d2, d1, label (" in said("data.csv", "--columns", "D2,d1", "--columns", "label")
    assert "columns d1, d4, d5 (" in said("data.csv", "--ignore", "d2,d3")


def test_a_row_with_a_gap_keeps_its_place_and_gets_no_result():
    Path("gaps.csv").write_text("a,b\n,1\n0,1\n1,n/a\n1,1\n1,about 2\ninf,1\n9,9\n")
    summary = said("gaps.csv", "--epsilon", "1", "--min-pts", "2", "--no-scale", "--out", "out.parquet")
    out = pl.read_parquet("out.parquet")
    assert out["rho"].to_list() == [None, 2, None, 2, None, None, 1]
    assert out["anomaly"].to_list() == [None, False, None, False, None, None, True]
    assert "4 row(s) lack a number" in summary and "'about 2' in row 5" in summary


def test_scoring_a_scored_table_neither_measures_nor_replaces_its_results():
    table("data.csv", *PAPER, "--out", "once.csv")
    table("once.csv", *PAPER, "--out", "twice.csv")
    twice = pl.read_csv("twice.csv")
    assert twice["rho"].to_list() == twice["rho_input"].to_list() == pl.read_csv("once.csv")["rho"].to_list()


def test_a_pipe_carries_the_table_and_nothing_else():
    result = table("-", *PAPER, "--out", "-", stdin=Path("data.csv").read_bytes())
    assert pl.read_csv(result.stdout_bytes)["anomaly"].sum() == 282
    assert "flagged" in result.stderr


def test_codes_keep_their_zeros_and_formulas_stay_text():
    Path("odd.csv").write_text("x,code,=note\n-1,007,=1+1\n+2,010,-\n3,011,@cmd\n")
    table("odd.csv", "--columns", "x", "--out", "out.csv")
    assert pl.read_csv("out.csv", infer_schema=False)[:, :3].to_dict(as_series=False) == {
        "x": ["-1", "+2", "3"],
        "code": ["007", "010", "011"],
        "'=note": ["'=1+1", "-", "'@cmd"],
    }
    table("odd.csv", "--columns", "x", "--out", "out.parquet")
    assert pl.read_parquet("out.parquet").row(0)[:3] == (-1, "007", "=1+1")


def test_the_sweep_agrees_with_separate_runs():
    flags = {(e, m): (cdist(ROWS, ROWS) <= e).sum(axis=1) < m for e, m in [(1, 5), (2, 10)]}
    overlap = (flags[1, 5] & flags[2, 10]).sum() / (flags[1, 5] | flags[2, 10]).sum()
    summary = said("data.csv", *PAPER, "--sweep")
    assert re.search(r"\n 5 (\S+ \S+ ){3}64.1% \(1.00\)", summary)
    assert re.search(rf"\n 10 .* {flags[2, 10].mean():.1%} \({overlap:.2f}\) \n", summary)


def pictures(page):
    found = re.findall(
        r'<img alt="([^"]+)" src="data:image/png;base64,([^"]+)"', Path(page).read_text("utf-8")
    )
    return {title: imread(io.BytesIO(base64.b64decode(content))) for title, content in found}


def test_the_report_has_every_figure_and_runs_nothing_from_the_table(data):
    data.rename({"d1": "<script>[/b]\x1b[2J$x^$"}).write_csv("marked.csv")
    summary = said("marked.csv", *PAPER, "--report", "report.html")
    assert "[/b]" in summary and "\x1b" not in summary
    page = Path("report.html").read_text("utf-8")
    assert "&lt;script&gt;" in page and "<script" not in page and "http:" not in page
    drawn = pictures("report.html")
    assert list(drawn) == ["PCA", "Density histogram", "Distance box plot", "Stability of the flags"]
    for title in ("PCA", "Density histogram"):
        warmth = drawn[title][..., 0] - drawn[title][..., 2]
        assert (warmth > 0.3).sum() > 1000 and (warmth < -0.3).sum() > 1000  # flagged and normal rows


@pytest.mark.long
def test_umap_joins_the_report_when_asked():
    table("data.csv", *PAPER, "--report", "report.html", "--umap")
    drawn = pictures("report.html")
    assert not np.array_equal(drawn["UMAP"], drawn["PCA"])


@pytest.mark.parametrize(
    ("text", "options", "note"),
    [
        ("x\n1\n2\n", ["--min-pts", "9"], "none is normal"),
        ("x\n" + "1\n" * 99 + "2\n", [], "Epsilon is 0"),
        ("x\n1\n", ["--columns", "x"], "flagged 0"),
        ("x\n" + "1\n2\n4\n" * 3, ["--false-alarm-rate", "0.01"], "too few to promise"),
        ("x\n0\n1e9\n2e9\n", ["--no-scale", "--epsilon", "1"], "rounding"),
    ],
)
@pytest.mark.filterwarnings("error")
def test_a_degenerate_table_gets_a_report_and_a_warning(text, options, note):
    Path("small.csv").write_text(text)
    assert note in said("small.csv", *options, "--report", "report.html")
    assert len(pictures("report.html")) == 4


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("absent.csv", "cannot read absent.csv: No such file"),
        (".", "cannot read"),
        ("data.csv --columns d9", "no column 'd9'; the table has 'd1'"),
        ("data.csv --normal label", "COLUMN=VALUE"),
        ("data.csv --normal label=benign", "the column holds '0', '1'"),
        ("data.csv --ignore d1,d2,d3,d4,d5", "no column to measure"),
        ("words.csv --columns a", "it is text, such as 'x'"),
        ("words.csv --columns b,c", "no row has a number in every column"),
        ("data.csv --out data.csv", "would overwrite an input"),
        ("data.csv --out out.xlsx", ".csv or .parquet"),
        ("data.csv --out nowhere/out.csv", "cannot write"),
        ("data.csv --umap", "--report"),
        ("data.csv --epsilon nan --out out.csv", "epsilon must"),
    ],
)
def test_a_mistake_names_its_cause_and_leaves_no_file(arguments, cause):
    Path("words.csv").write_text("a,b,c\nx,1,\ny,,2\n")
    with pytest.raises(UserError, match=re.escape(cause)):
        table(*arguments.split())
    assert sorted(path.name for path in Path().iterdir()) == ["data.csv", "words.csv"]


def test_only_figures_need_an_extra():
    program = """
import sys
class NoExtras:
    def find_spec(name, path=None, target=None):
        if name in ("sklearn", "scipy", "matplotlib", "pandas", "pynndescent", "umap"):
            raise ModuleNotFoundError(name)
sys.meta_path.insert(0, NoExtras)
from detector.cli import main
main()
"""

    def run(*options):
        command = [sys.executable, "-c", program, "table", "data.csv", *PAPER, *options]
        return subprocess.run(command, capture_output=True, text=True)

    assert "282" in run("--sweep", "--out", "out.parquet").stdout
    refused = run("--report", "report.html")
    assert (refused.returncode, refused.stderr.count("\n")) == (2, 1)
    assert "rhowatch[study]" in refused.stderr


def test_the_commands_and_the_code_on_the_page_run():
    page = (Path(__file__).parents[3] / "docs/method.md").read_text("utf-8")
    commands = re.findall(r"^rhowatch table (.+)$", page, re.MULTILINE)
    assert len(commands) >= 3
    for command in commands:
        assert "flagged" in said(*shlex.split(command, comments=True))
    names = {}
    exec(re.search(r"```python\n(.+?)```", page, re.DOTALL)[1], names)
    assert names["flags"].tolist() == [1, -1]
