from decimal import Decimal
from zipfile import ZipFile

import numpy as np
import pandas as pd
import pyarrow
import pytest
from pyarrow import parquet

from deap_conls.data.table_files import read_table

CLEAN = pd.DataFrame({"T °C": [1.5, -2.25, 1234.5], "y": [10.0, 0.125, 3e-7]})
PLAIN = "T °C,y\n1.5,10\n-2.25,0.125\n1234.5,3e-7\n"
EUROPEAN = PLAIN.replace(",", ";").replace(".", ",")


def read(tmp_path, content, **options):
    (tmp_path / "t.csv").write_bytes(content.encode() if isinstance(content, str) else content)
    return read_table(tmp_path / "t.csv", **options).frame.reset_index(drop=True)


@pytest.mark.parametrize(
    "content",
    [
        PLAIN,
        EUROPEAN,
        PLAIN.replace(",", "\t").encode("utf-16"),
        PLAIN.encode("utf-8-sig"),
        EUROPEAN.replace("\n", "\r\n").encode("cp1252"),
        PLAIN.replace("\n", "\r"),
        PLAIN.replace(",", "  ,  "),
        PLAIN.replace("\n", "\n\n,\n"),
        PLAIN.replace("\n", ",,\n"),
        "Run 7, second batch; 2024\n\n" + EUROPEAN,
        "# Tc y\n1.5 10\n-2.25 0.125\n1234.5 3e-7\n".replace("Tc", '"T °C"'),
        "# " + PLAIN,
        "setting,on\n" * 26 + PLAIN,
        PLAIN.replace("y\n", "y\ndegC,kg\n"),
        PLAIN.replace("0.125", "12.5%"),
        "Measurements,\n,\n" + PLAIN,
        "sep=;\n" + EUROPEAN.replace("1234", "1.234"),
        PLAIN.replace("1234.5", '"1,234.5"').replace("-2", "\u22122"),
    ],
)
def test_files_as_people_save_them(content, tmp_path):
    pd.testing.assert_frame_equal(read(tmp_path, content, wanted=["y"]), CLEAN)


def test_spreadsheets_and_parquet(tmp_path):
    CLEAN.to_excel(tmp_path / "t.XLSX", startrow=2, startcol=1, index=False, engine="openpyxl")
    CLEAN.to_parquet(tmp_path / "t.parquet")
    for name in ("t.XLSX", "t.parquet"):
        pd.testing.assert_frame_equal(read_table(tmp_path / name).frame.reset_index(drop=True), CLEAN)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "empty"),
        ("a,b\n", "no rows"),
        ("1,2\n3,4\n", "no header"),
        ("a,a\n1,2\n", "2 columns named 'a'"),
        ("a,b\n1,2\n3,4\n5,6\n1,5,2\n", "Line 5 has 3 cells"),
        ("a;b\n1,234;2\n5,678;3\n", "line 2.*--decimal"),
        ('a,b,c\n1,2,x\n3,6,"big pipe\n4,8,y\n', "quotation mark in line 3"),
        ('a,b,c\n1,2,x\n3,6,"big\n4,8,y\n5,10,12"\n', "quotation mark in line 3"),
        (b"PK\x03\x04\x00\x00", "not a text table"),
    ],
)
def test_ambiguous_or_broken_files(content, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        read(tmp_path, content)


def test_text_dates_and_codes_stay_text(tmp_path):
    frame = read(tmp_path, "day;code;a\n01.02.2024;007;1,234\n02.02.2024;010;\n", decimal=",")
    assert frame.iloc[0].tolist() == ["01.02.2024", "007", 1.234] and frame["a"].isna()[1]


def test_a_file_from_savetxt_keeps_its_names(tmp_path):
    np.savetxt(tmp_path / "t.txt", [[1.5, 2], [3, 4.5]], header="a b")
    assert read_table(tmp_path / "t.txt").frame.to_dict("list") == {"a": [1.5, 3], "b": [2, 4.5]}


@pytest.mark.parametrize("rows", [3, 60_000])
def test_a_column_has_one_reading_at_every_size(rows, tmp_path):
    frame = read(tmp_path, "code,ok,share,x\n" + "12345,TRUE,76%,1.5\n" * rows + "00417,false,5%,2\n")
    assert frame.iloc[[0, -1]].to_numpy().tolist() == [["12345", 1, 0.76, 1.5], ["00417", 0, 0.05, 2]]


def test_parquet_decimals_are_numbers(tmp_path):
    pd.DataFrame({"price": [Decimal("1.25"), None]}).to_parquet(tmp_path / "t.parquet")
    assert read_table(tmp_path / "t.parquet").frame["price"].sum() == 1.25


def test_a_note_may_run_over_several_lines(tmp_path):
    assert len(read(tmp_path, 'a,note\n1,"first\nand, second"\n2,x\n')) == 2


def test_every_row_that_is_left_out_is_counted(tmp_path):
    (tmp_path / "t.csv").write_text("a,b\nm,s\n1,2\n# pause\na,b\n,\n3,4\n")
    table = read_table(tmp_path / "t.csv")
    assert (
        list(table.frame.index) == [3, 7] and table.empty_rows == [6] and table.units == {"a": "m", "b": "s"}
    )
    assert [note.split(":")[0][-3:] for note in table.notes] == ["(5)", "(4)", "(2)"]


def test_accents_stored_apart_and_lines_of_spaces_change_nothing(tmp_path):
    (tmp_path / "t.csv").write_text("x,kind\n1,cafe\u0301\n   \n2,caf\u00e9\n", encoding="utf-8")
    table = read_table(tmp_path / "t.csv")
    assert table.frame["kind"].tolist() == ["caf\u00e9"] * 2 and table.empty_rows == []


@pytest.mark.filterwarnings("error")
def test_an_ods_file_is_read(tmp_path):
    CLEAN.to_excel(tmp_path / "t.ods", index=False, engine="odf")
    pd.testing.assert_frame_equal(read_table(tmp_path / "t.ods").frame.reset_index(drop=True), CLEAN)


@pytest.mark.parametrize(
    "changes",
    [
        {b'<dimension ref="A1:B4"': b'<dimension ref="A1:A1"'},
        {
            b"http://schemas.openxmlformats.org/spreadsheetml/2006": b"http://purl.oclc.org/ooxml/spreadsheetml",
            b"http://schemas.openxmlformats.org/officeDocument/2006": b"http://purl.oclc.org/ooxml/officeDocument",
        },
    ],
    ids=["wrong size", "strict"],
)
def test_an_error_cell_is_kept_in_any_workbook(changes, tmp_path):
    pd.DataFrame({"x": [1, None, 3], "y": [2, 4, "#DIV/0!"]}).to_excel(tmp_path / "a.xlsx", index=False)
    with ZipFile(tmp_path / "a.xlsx") as source, ZipFile(tmp_path / "b.xlsx", "w") as changed:
        parts = {name: source.read(name) for name in source.namelist()}
        for old, new in changes.items():
            assert any(old in content for content in parts.values())
            parts = {name: content.replace(old, new) for name, content in parts.items()}
        for name, content in parts.items():
            changed.writestr(name, content)
    assert list(read_table(tmp_path / "b.xlsx").frame["y"]) == [2, 4, "#DIV/0!"]


@pytest.mark.parametrize(
    "content",
    [
        "Data:  y  x\n 1.5 2\n 3.5 4\n",
        "T (K) y\n1.5 2\n3.5 4\n",
        "x, m,y\n1,2\n3,4\n",
        "x z y\n1 2 3\n4   6\n7 8 9\n",
    ],
)
def test_cells_that_may_stand_under_the_wrong_names_are_refused(content, tmp_path):
    with pytest.raises(ValueError, match="header, in line 1"):
        read(tmp_path, content, wanted=["y"])


@pytest.mark.parametrize("wanted", [[], ["y"]])
@pytest.mark.parametrize("rows", [2, 30])
def test_a_loggers_rows_of_words_are_left_out(wanted, rows, tmp_path):
    head = (
        '"TOA5","hill","CR1000","4021"\n"TIMESTAMP","RECORD","x","y"\n"TS","RN","V","C"\n"","","Min","Avg"\n'
    )
    (tmp_path / "t.dat").write_text(head + '"2024-03-01 12:00:00",1,12.5,3.5\n' * rows)
    table = read_table(tmp_path / "t.dat", wanted=wanted)
    assert list(table.frame["y"]) == [3.5] * rows and table.units["x"] == "V"


@pytest.mark.parametrize("content", ["flow rate\n1.5\n2.5\n", "flow rate\n1,5\n2,5\n"])
def test_a_single_column_is_not_split(content, tmp_path):
    assert read(tmp_path, content).to_dict("list") == {"flow rate": [1.5, 2.5]}


def test_rows_are_skipped_and_markers_are_gaps(tmp_path):
    content = "a;b\n0;0\n-99,990;1,5\n2,5;-99.99\nerr;3\n"
    frame = read(tmp_path, content, skip_rows=range(2, 3), missing=["-99.99", "err"])
    np.testing.assert_array_equal(frame, [[np.nan, 1.5], [2.5, np.nan], [np.nan, 3]])


@pytest.mark.parametrize(
    "levels", [["1.50", "2.50", "A"], ["0.12345678901234567891", "2", "3"], ["9007199254740993", "1"]]
)
def test_a_level_is_not_rounded(levels, tmp_path):
    content = "g,y\n" + "".join(f"{level},1\n" for level in levels)
    assert list(read(tmp_path, content, roles={"g": "group"})["g"]) == levels


def test_a_long_whole_level_in_parquet_is_not_rounded(tmp_path):
    parquet.write_table(pyarrow.table({"g": [2**53 + 1, None], "x": [1, None]}), tmp_path / "t.parquet")
    frame = read_table(tmp_path / "t.parquet", roles={"g": "group"}).frame
    assert frame["g"][1] == str(2**53 + 1) and frame["x"].dtype == float
