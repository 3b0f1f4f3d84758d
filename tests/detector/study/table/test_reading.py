import gzip

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from detector.study.table.columns import measure
from detector.study.table.reading import Dialect, read_table
from detector.study.table.spelling import respell
from stream_features.errors import UserError

CLEAN = "name,size,load\nab,1200,0.5\ncd,-7,1500.25\nef,30,2\n"
VALUES = [[1200, 0.5], [-7, 1500.25], [30, 2]]


@pytest.fixture
def read(tmp_path):
    def read(content, name="table.csv", **dialect):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_table(path, Dialect(**dialect))

    return read


def measured(table):
    return measure(table.cells, [], [])


SAME_TABLE = {
    "byte-order mark": "\ufeff" + CLEAN,
    "Windows line ends": CLEAN.replace("\n", "\r\n"),
    "old Mac line ends": CLEAN.replace("\n", "\r"),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "spaces after separators": CLEAN.replace(",", ", "),
    "decimal comma": CLEAN.replace(",", ";").replace(".", ","),
    "thousands points": "name;size;load\nab;1.200;0,5\ncd;-7;1.500,25\nef;30;2\n",
    "thousands commas": 'name,size,load\nab,"1,200",0.5\ncd,-7,"1,500.25"\nef,30,2\n',
    "thousands spaces": "name;size;load\nab;1\xa0200;0,5\ncd;−7;1 500,25\nef;30;2\n",
    "accounts": "name,size,load\nab,$1200,0.5%\ncd,($7),1500.25%\nef,$30,2%\n",
    "title": "Export of 2024, week 3\n\n" + CLEAN,
    "padded title": "Export,,\nRows,3,\n,,\n" + CLEAN,
    "comments": "# made by hand\n" + CLEAN + "# the end\n",
    "empty rows": CLEAN.replace("\ncd", "\n\n  \n,,\ncd") + ",,\n\n",
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "repeated header": CLEAN.replace("\ncd", "\nname,size,load\ncd"),
    "totals": CLEAN + "Total,1223,1502.75\n",
    "quoted line break": CLEAN.replace("cd", '"c,\n""d"'),
    "stray quote": CLEAN.replace("cd", 'a 5" disk'),
}


@pytest.mark.parametrize("form", SAME_TABLE)
def test_a_file_as_people_save_it_gives_the_same_numbers(read, form):
    table = read(SAME_TABLE[form])
    assert table.cells.columns == ["name", "size", "load"]
    assert measured(table).values.tolist() == VALUES


def test_gzip_and_parquet_give_the_same_numbers(read, tmp_path):
    assert measured(read(gzip.compress(CLEAN.encode()), "table.CSV.GZ")).values.tolist() == VALUES
    pl.read_csv(CLEAN.encode()).write_parquet(tmp_path / "any name [1]")
    assert measured(read_table(tmp_path / "any name [1]")).values.tolist() == VALUES


@pytest.mark.parametrize(
    ("text", "dialect", "names", "rows"),
    [
        ("1.5,2\n3,4\n", {}, ["column_1", "column_2"], 2),
        ("a,1.5\nb,4\n", {}, ["column_1", "column_2"], 2),
        ("n/a,2\n3,4\n5,6\n", {}, ["column_1", "column_2"], 3),
        ("# x y\n1.5 2\n3 4\n5 6\n", {"separator": " "}, ["column_1", "column_2"], 3),
        ("0,1\n3.5,4\n5,6\n", {}, ["0", "1"], 2),
        (",0,1\n0,3.5,4\n1,5,6\n", {}, ["column_1", "0", "1"], 2),
        ("size,2020\n3,4\n5,6\n", {}, ["size", "2020"], 2),
        ("2019,2020\n3,4\n", {"header": True}, ["2019", "2020"], 1),
        ("a,a,a_2,*,^a$\n1,2,3,4,5\n", {}, ["a", "a_2", "a_2_2", "column_4", "a$"], 1),
        ("x\n1\n2\n", {}, ["x"], 2),
        ("x\n1,5\n2,5\n", {"separator": ";"}, ["x"], 2),
    ],
)
def test_no_row_is_lost_to_the_header_and_no_header_becomes_a_row(read, text, dialect, names, rows):
    cells = read(text, **dialect).cells
    assert (cells.columns, len(cells)) == (names, rows)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "it is empty"),
        ("a,b\n", "no rows"),
        ("a,b\n,\n", "no rows"),
        ("a,b\n1,2\n3,4,5\n6,7\n", r"row 2 has 3 field\(s\), not 2: '3,4,5'"),
        ("a,b\n1,2\n3,4\n5", "row 3 has 1 field"),
        ('a,b\n1,x\n2,"y\n3,z\n', "quote opens in row 2"),
        ("a;b\n1.200;5\n7;6\n", "'1.200' could hold a decimal mark or a thousands mark"),
        ('a,b\n"1,200",5\n7,6\n', "--decimal"),
        ("x\n1,5\n2,5\n", "--separator"),
        ("a,b\n1,2\né,4\n".encode("latin-1"), "line 3 is not UTF-8"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        (b"PAR1 cut short", "cannot read"),
    ],
)
def test_a_broken_or_ambiguous_file_names_its_fault(read, content, cause):
    with pytest.raises(UserError, match=cause):
        read(content)


@pytest.mark.parametrize(("decimal", "value"), [(".", 1.2), (",", 1200)])
def test_the_decimal_mark_can_be_given(read, decimal, value):
    assert measured(read("a;b\n1.200;5\n7;6\n", decimal=decimal)).values[0, 0] == value


@given(
    st.lists(st.floats(-1e12, 1e12), min_size=1, max_size=8),
    st.sampled_from([("", "."), (",", "."), ("'", "."), ("", ","), (".", ","), ("\u202f", ",")]),
    st.sampled_from([",.2f", ",.4f", ".6e"]),
)
def test_no_spelling_changes_a_number(numbers, marks, form):
    english = [format(number, form) for number in numbers]
    local = [text.translate({ord(","): marks[0], ord("."): marks[1]}) for text in english]
    read = respell(pl.DataFrame({"a": local}), None, usual=".")["a"].cast(pl.Float64)
    assert read.to_list() == [float(text.replace(",", "")) for text in english]


@given(text=st.text(alphabet='ab12,;."\n\r\t -#*\0é', max_size=60))
def test_no_text_causes_a_crash(tmp_path, text):
    (tmp_path / "any.csv").write_bytes(text.encode())
    try:
        table = read_table(tmp_path / "any.csv")
        values = measured(table).values
    except UserError as error:
        assert "\n" not in str(error)
    else:
        assert len(values) == len(table.cells) and not np.isinf(values).any()
