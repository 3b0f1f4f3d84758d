import csv
import io

import pytest

from detector.records.incident import Asset
from detector.triage.export import csv_lines
from tests.detector.triage.examples import incident


def exported(text):
    lines = csv_lines([incident(site=text, summary=text, asset=Asset(name=text))])
    (row,) = csv.DictReader(io.StringIO("".join(lines), newline=""))
    return {row["site"], row["summary"], row["name"]}


@pytest.mark.parametrize("text", ["=1+1", "+1", "-1", "@SUM(A1)", "\t=1", "\r=1", " =1"])
def test_a_formula_is_exported_as_text(text):
    assert exported(text) == {f"'{text}"}


@pytest.mark.parametrize("text", ['a,"b";=1\n=2', "Büro"])
def test_other_text_stays_in_its_cell_unchanged(text):
    assert exported(text) == {text}
