"""Cells that could be misread in silence: each is read rightly, or refused for its cause."""

import datetime

import numpy as np
import pandas as pd
import pytest
from openpyxl import Workbook
from openpyxl.utils.datetime import MAC_EPOCH, WINDOWS_EPOCH

import deap_conls as dc
from deap_conls.cli.columns import read
from deap_conls.cli.knowledge import with_column_names
from deap_conls.cli.main import build_parser, main
from deap_conls.cli.selection import select
from deap_conls.data.encoding import encoded_table
from deap_conls.data.gap_codes import find_gap_code

POINTS = ["1.125", "2.375", "3.625", "4.875"]
COMMAS = [cell.replace(".", ",") for cell in POINTS]
VALUES = [1.125, 2.375, 3.625, 4.875]


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def saved(separator=",", file="t.csv", **columns):
    frame = pd.DataFrame(columns)
    if "y" not in frame:
        frame["y"] = range(10, 10 + len(frame))
    if file == "t.csv":
        frame.to_csv(file, sep=separator, index=False)
    else:
        frame.to_excel(file, index=False)
    return file


def workbook(rows, epoch=WINDOWS_EPOCH):
    book = Workbook()
    book.epoch = epoch
    for row in rows:
        book.active.append(row)
    book.save("t.xlsx")
    return "t.xlsx"


def rows_to_fit(file, *flags):
    options = build_parser().parse_args(["fit", file, "--target", "y", *flags])
    data = select(read(options, ["y"], ["y"]), options, [])
    return data.X.assign(y=data.y)


@pytest.mark.parametrize(
    ("separator", "columns", "expected"),
    [
        (",", {"x": POINTS, "wells": ["A", "A", "1,2", "A"]}, VALUES),
        (",", {"x": POINTS, "wells": ["1,2", "3,4", "1,2", "3,4"]}, VALUES),
        (";", {"x": COMMAS, "z": ["0,5", "1,5", "2", "3"]}, VALUES),
        (";", {"x": COMMAS, "version": ["2.1"] * 4, "y": ["1,5", "2", "3", "4"]}, VALUES),
        (";", {"x": POINTS, "y": ["1.5", "2", "3", "4"]}, VALUES),
        ("\t", {"x": COMMAS, "z": ["-0,5", "1,5", "2", "3"]}, VALUES),
        (",", {"x": COMMAS, "y": ["1.5", "2", "3", "4"]}, [1125, 2375, 3625, 4875]),
    ],
)
def test_measurements_settle_the_decimal_mark(separator, columns, expected):
    assert list(rows_to_fit(saved(separator, **columns))["x"]) == expected


@pytest.mark.parametrize(("separator", "file"), [(";", "t.csv"), ("\t", "t.csv"), (None, "t.xlsx")])
@pytest.mark.parametrize(
    ("x", "other"),
    [(COMMAS, "2.1"), (COMMAS, "13.05"), (COMMAS, "06.2021"), (POINTS, "1,2"), (POINTS, "13.05")],
)
def test_a_version_a_day_or_a_list_settles_no_decimal_mark(separator, file, x, other):
    with pytest.raises(ValueError, match=r"line 2, column 'x'.*--decimal"):
        rows_to_fit(saved(separator, file, x=x, other=[other] * 4))


@pytest.mark.parametrize("epoch", [WINDOWS_EPOCH, MAC_EPOCH])
def test_date_cells_before_1900_keep_their_dates(epoch):
    days = [datetime.datetime(year, 5, 3, 6, 30) for year in (1750, 1881, 1899, 1950)]
    assert list(rows_to_fit(workbook([["t", "y"], *([day, 1] for day in days)], epoch))["t"]) == days


def test_a_formula_without_a_value_is_refused_only_where_it_is_used():
    file = workbook([["x", "z", "y"], *([x, f"=2*A{x + 2}", x] for x in range(4))])
    with pytest.raises(ValueError, match=r"'z'.*row 2, a formula whose value was not saved"):
        rows_to_fit(file)
    assert list(rows_to_fit(file, "--exclude", "z")["x"]) == [0, 1, 2, 3]


def test_a_hidden_sheet_is_passed_over_and_numbers_name_columns_in_full():
    book = Workbook()
    book.create_sheet("lookup").sheet_state = "veryHidden"
    for sheet in book:
        for row in ([1234567, 1234568, "y"], [1, 2, 3], [4, 5, 6]):
            sheet.append(row)
    book.save("t.xlsx")
    assert list(rows_to_fit("t.xlsx")) == ["1234567", "1234568", "y"]


@pytest.mark.parametrize(
    ("values", "code"),
    [
        ([-9999, 3, 20], -9999),
        ([-999.9, -999.9, -999.9, -20, 35], -999.9),
        ([-99, -99, 150, 5000], -99),
        ([999, 999, 18, 65], 999),
        ([-9999, -999, 1, 2], -9999),
        ([99, 99, 18, 65], None),
        ([999, 999, 1013, 1020], None),
        ([9, 9, 1, 3], None),
        ([999, 1, 3], None),
        ([-9998, -9998, 1, 3], None),
    ],
)
def test_nines_are_a_code_only_far_from_the_rest(values, code):
    assert find_gap_code(np.array(values, float)) == code


@pytest.mark.parametrize("column", ["x", "y"])
def test_an_undeclared_code_is_refused_until_a_flag_settles_it(column):
    file = saved(**{"x": range(5), column: [1.5, -999.9, 2.5, -999.9, 4]})
    with pytest.raises(ValueError, match=r"-999.9 in 2 row.*row 3.*--missing=-999.9.*--not-missing=-999.9"):
        rows_to_fit(file)
    assert rows_to_fit(file, "--missing=-999.9")[column].min() == 1.5
    assert rows_to_fit(file, "--not-missing=-999.9")[column].min() == -999.9


def test_a_code_in_a_table_from_python_is_named():
    with pytest.warns(UserWarning, match="'x' holds -9999, far.*NaN"):
        encoded_table({"x": [1, -9999, None, -9999, 3]}, [1, 2, 3, 4, 5])
    with pytest.warns(UserWarning, match="target holds 999.9, far"):
        encoded_table({"x": [1, 2, 3, 4]}, np.array([1, 999.9, 999.9, 4], np.float32))


@pytest.mark.parametrize("output", ["--output", "--front", "--ensemble"])
def test_a_saved_model_keeps_its_markers_of_gaps(output, capsys):
    saved(x=[0, 1, 2, -77, 4, 5, 6, 7], y=[10, 13, 16, 22, 22, 25, 28, 31])
    flags = ["--target", "y", "--max-evaluations", "60", "--jobs", "1", "--quiet", "--missing", "-77"]
    assert main(["fit", "t.csv", *flags, output, "m.json"]) == 0
    capsys.readouterr()
    assert main(["predict", "m.json", "t.csv"]) == 0
    assert float(capsys.readouterr().out.split()[4]) == pytest.approx(22)
    assert main(["predict", "m.json", saved(x=[-9999])]) == 2
    assert "--missing=-9999" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("formula", "at_a_gap"), [("3*(x if known else 4) + (x is missing)", 13), ("3*x", np.nan)]
)
def test_a_spreadsheet_takes_a_marker_as_a_gap(formula, at_a_gap):
    dc.Model.parse(formula).with_training(gap_markers=("-99,5", "ND")).save("m.json")
    code = dc.Model.load("m.json").to_spreadsheet()[1:].replace("=", "==")
    functions = {
        "IF": lambda condition, then, otherwise: then if condition else otherwise,
        "OR": lambda *conditions: any(conditions),
        "EXACT": lambda cell, text: cell == text,
        "ISNUMBER": np.isfinite,
        "ISLOGICAL": lambda _: False,
        "NA": lambda: np.nan,
    }
    values = [eval(code, functions | {"A2": cell}) for cell in (2, -99.5, "ND")]
    np.testing.assert_array_equal(values, [6, at_a_gap, at_a_gap])


@pytest.mark.parametrize(
    "columns",
    [
        {"x": ["2022-05-05", "2022-05-06", "2022-05-07", "2022-05-08"], "y": ["lost", 1, 2, 3]},
        {"x": ["a", "b", "a", "b"], "z": ["broken", 1, 2, 3], "y": ["lost", 1, 2, 3]},
        {"name": ["Ann", "Bob", "Cy", "Di"], "x": ["", 1, 2, 3], "y": ["lost", 1, 2, 3]},
        {"x": ["n.d.", 1, 2, 3], "y": ["BDL", 1, 2, 3]},
    ],
)
def test_a_first_row_with_a_word_is_no_row_of_units(columns):
    with pytest.raises(ValueError, match="in row 2, which is not a number"):
        rows_to_fit(saved(**columns))


def test_predict_writes_a_line_for_a_first_row_that_is_a_gap(capsys):
    dc.Model.parse("2*x").save("m.json")
    file = saved(x=["lost", 1, 2], y=["", "", ""])
    assert main(["predict", "m.json", file, "--missing", "lost", "--keep-missing"]) == 0
    assert capsys.readouterr().out.split()[1:] == ['""', "2.0", "4.0"]


@pytest.mark.parametrize(
    ("footer", "kept"),
    [
        ([["Mean", 3.5, 7], ["SD", 1.9, 3.7], ["Max", 6, 12]], 6),
        ([["n", 6, 6], ["Std. dev.", 1.87, 3.74], ["CV (%)", 53, 53]], 6),
        ([["Median", 3.5, 7]], 6),
        ([["", 21, 42]], 6),
        ([["Max", 7, 14]], 7),
        ([["SD", 7, 14], ["Mean", 4, 8]], 7),
    ],
)
def test_statistics_under_a_table_are_no_data(footer, kept):
    names, x, y = zip(*([f"s{x}", x, 2 * x] for x in range(1, 7)), *footer, strict=True)
    assert list(rows_to_fit(saved(name=names, x=x, y=y))["x"]) == list(range(1, kept + 1))


@pytest.mark.parametrize(
    ("footer", "kept"), [(["Mittelwert", 3.5, 10.5], 6), (["Summe", 21, 63], 6), (["Probe", 3.5, 12.5], 7)]
)
def test_a_summary_in_another_language_is_told_by_its_numbers(footer, kept):
    number, x, y = zip(*([x, x, 3 * x] for x in range(1, 7)), footer, strict=True)
    assert len(rows_to_fit(saved(number=number, x=x, y=y), "--exclude", "number")) == kept


@pytest.mark.parametrize(
    ("cells", "flags", "expected"),
    [
        (["09.2020", "10.2020", "01.2021"], [], pd.to_datetime(["2020-09", "2020-10", "2021-01"])),
        (["Jan-21", "Feb-21"], ["--date-format", "%b-%y"], pd.to_datetime(["2021-01", "2021-02"])),
        (["22.05.13", "22.05.14"], ["--dates", "year-first"], pd.to_datetime(["2022-05-13", "2022-05-14"])),
        (["13.05.22", "14.05.22"], [], pd.to_datetime(["2022-05-13", "2022-05-14"])),
        (["11:00 AM", "12:30 PM", "1:00 pm"], [], pd.to_timedelta(["11h", "12.5h", "13h"])),
        (["00:30.5", "01:00", "75:30.5"], [], pd.to_timedelta(["30.5s", "60s", "4530.5s"])),
        (["20:00:00", "PT125H30M00S"], [], pd.to_timedelta(["20h", "125.5h"])),
        (["1.0D+02", "2.5d-01"], [], [100, 0.25]),
        (["1.2001", "1.2034", "1.1999"], [], [1.2001, 1.2034, 1.1999]),
        (["000", "030", "120"], ["--columns", "x"], [0, 30, 120]),
        (["0", "25%", "35%"], [], [0, 0.25, 0.35]),
    ],
)
def test_other_spellings_are_read(cells, flags, expected):
    assert list(rows_to_fit(saved(x=cells), *flags)["x"]) == list(expected)


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["22.05.13", "22.05.14"], "two ways.*year-first"),
        (["Jan-21", "Feb-21", "Mar-21"], "'Jan-21' in row 2.*--date-format"),
        (["000", "030", "120"], "leading zeros.*--columns"),
        (["25%", "30", "35%"], "'30' in row 3.*percent sign"),
        (["5%", "10", "15"], "'5%' in row 2.*percent sign"),
        (["00:00:00"] * 3, "before 1900"),
    ],
)
def test_a_refusal_names_its_cause(cells, message):
    with pytest.raises(ValueError, match=message):
        rows_to_fit(saved(x=cells))


def test_a_named_encoding_is_not_overridden(tmp_path):
    (tmp_path / "t.csv").write_bytes("T °C,y\n1,2\n3,4\n".encode("cp1252"))
    with pytest.raises(ValueError, match="not in utf-8"):
        rows_to_fit("t.csv", "--encoding", "utf-8")
    (tmp_path / "t.csv").write_bytes("T °C,y\n1,2\n3,4\n".encode("utf-8-sig"))
    assert list(rows_to_fit("t.csv", "--encoding", "utf-8")) == ["T °C", "y"]


def test_an_empty_file_gets_one_message(tmp_path, caplog):
    (tmp_path / "t.csv").touch()
    with pytest.raises(ValueError, match="empty"):
        rows_to_fit("t.csv")
    assert not caplog.records


@pytest.mark.parametrize(
    ("formula", "columns", "expected"),
    [
        ("a*x + 1e3*f(z)", ["X", "Z", "E3", "F"], "a*X + 1e3*f(Z)"),
        ("c*temp + p", ["Temp [K]", "p"], "c*`Temp [K]` + p"),
        ('K*k + (kind == "x")', ["k", "kind", "X"], 'K*k + (kind == "x")'),
    ],
)
def test_a_template_names_columns_in_any_case(formula, columns, expected):
    assert with_column_names(formula, columns) == expected


def test_a_letter_that_may_be_a_constant_or_a_column_is_refused():
    with pytest.raises(ValueError, match="constant or the column 'k'"):
        with_column_names("V*S/(K + S)", ["S", "k"])
