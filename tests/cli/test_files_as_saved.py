"""Files as laboratories save them, through `fit` and `predict`."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from openpyxl import Workbook

import deap_conls as dc
from deap_conls.cli.main import main
from deap_conls.data.table_files import read_table

FIT = ["--target", "y", "--max-evaluations", "10", "--quiet", "--json"]


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def run(capsys, tmp_path):
    def command(text, *arguments, code=0):
        (tmp_path / "t.csv").write_text(text)
        assert main(list(arguments)) == code, capsys.readouterr().err
        return capsys.readouterr()

    return command


def workbook(rows, merged=()):
    book = Workbook()
    for row in rows:
        book.active.append(row)
    for cells in merged:
        book.active.merge_cells(cells)
    book.save("t.xlsx")
    return "t.xlsx"


def test_a_merged_cell_holds_its_value_in_every_row():
    rows = [["g", "y"], ["A", 1], [None, 2], [None, 3], ["B", 4], [None, 5]]
    assert list(read_table(workbook(rows, ["A2:A4", "A5:A6"])).frame["g"]) == list("AAABB")


def test_an_error_cell_is_named(capsys):
    assert main(["fit", workbook([["x", "y"], [1, 2], ["#DIV/0!", 4], [3, 6], [4, 8]]), *FIT]) == 2
    assert "'#DIV/0!' in row 3" in capsys.readouterr().err


@pytest.mark.parametrize("separator", [" ", ","])
def test_a_row_that_is_commented_out_is_skipped(separator, run):
    text = "x z y\n1 5 2\n#96 20 41.5\n2 3 4\n3 9 6\n4 1 8\n".replace(" ", separator)
    out, err = run(text, "fit", "t.csv", *FIT)
    assert json.loads(out)["formula"] == "2*x" and "(3): they are comments" in err


def test_row_names_are_no_input(run):
    assert "'rownames'" in run("rownames,x,y\n1,5,10\n2,3,6\n3,9,18\n4,1,2\n", "fit", "t.csv", *FIT).err


def test_commas_in_names_and_in_numbers(tmp_path):
    (tmp_path / "t.csv").write_text("x, m;y, s\n1,5;2,5\n2,5;3,5\n3,5;4,5\n")
    assert read_table("t.csv").frame.to_dict("list") == {"x, m": [1.5, 2.5, 3.5], "y, s": [2.5, 3.5, 4.5]}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("x,z\n,\n1,0\n2,0\n,\n", ['""', "2.0", "4.0", '""']),
        ("x,z\n050,0\n2,0\n", ["100.0", "4.0"]),
        ("name,x\na,1\nb,2\nTotal,3\n", ["2.0", "4.0"]),
        ("x,z\n-,-\n1,0\n2,0\n", ["2.0", "4.0"]),
    ],
    ids=["empty ends", "leading zero", "total", "no units"],
)
def test_predict_reads_a_file_as_fit_does(text, expected, run):
    dc.Model.parse("2*x").save("m.json")
    assert run(text, "predict", "m.json", "t.csv").out.split()[1:] == expected


@pytest.mark.parametrize("spelling", ["%Y-%m-%d", "%d.%m.%Y", "%m/%d/%Y", "%d %b %Y", "xlsx"])
def test_dates_are_inputs(spelling, run):
    frame = pd.DataFrame(
        {"day": pd.date_range("2023-03-05", periods=16, freq="3D"), "y": 2.5 * np.arange(4, 52, 3)}
    )
    text, file = frame.to_csv(index=False, date_format=spelling), "t.xlsx" if spelling == "xlsx" else "t.csv"
    frame.to_excel("t.xlsx", index=False)
    formula = json.loads(run(text, "fit", file, *FIT, "--output", "m.json").out)["formula"]
    assert formula == '2.5*(day in days since "2023-03-01")'
    np.testing.assert_allclose(
        np.array(run(text, "predict", "m.json", file).out.split()[1:], float), frame["y"]
    )


def test_an_ambiguous_order_of_day_and_month_gets_a_message(run):
    text = "day,y\n01/02/2023,0\n02/02/2023,2\n05/02/2023,8\n09/02/2023,16\n"
    assert "--dates day-first" in run(text, "fit", "t.csv", *FIT, code=2).err
    assert json.loads(run(text, "fit", "t.csv", *FIT, "--dates", "day-first").out)["formula"].startswith(
        "2*(day in days"
    )


def test_durations_are_inputs(run):
    text = "wait,y\n0:30:00,1\n1:00:00,2\n2:15:00,4.5\n4:00:00,8\n"
    assert json.loads(run(text, "fit", "t.csv", *FIT).out)["formula"] == "2*(wait in hours)"


def test_limits_are_censored_rows(run, rng):
    x = np.linspace(0.5, 9, 60)
    y = 0.73 * x + 0.2 * rng.normal(size=60)
    cells = np.select([y < 2.5, y > 6], ["<2,5", "> 6"], [f"{value:.3f}".replace(".", ",") for value in y])
    text = "x;y\n" + "".join(f"{a:.3f};{b}\n".replace(".", ",") for a, b in zip(x, cells, strict=True))
    model = dc.Model.parse(json.loads(run(text, "fit", "t.csv", *FIT, "--report", "r.html").out)["formula"])
    assert model.predict({"x": [1, 9]}) == pytest.approx([0.73, 6.57], abs=0.2)


def test_with_time_the_last_rows_are_held_out(run, rng):
    t = rng.permutation(30)
    text = pd.DataFrame({"t": t, "y": 2.0 * t + rng.normal(size=30)}).to_csv(index=False)
    result = json.loads(run(text, "fit", "t.csv", *FIT, "--time", "t", "--output", "m.json").out)
    last = pd.read_csv("t.csv").query("t >= 24")
    assert result["holdout_nmse"] == pytest.approx(
        dc.Model.parse(result["holdout_formula"]).nmse(last, last["y"])
    )
    assert dc.Model.load("m.json").ranges == {"t": (0, 29)}


def test_the_saved_constants_have_seen_every_row(run, rng):
    x = rng.uniform(0, 10, 200)
    y = 1.37 * x + 4.21 + 0.3 * rng.normal(size=200)
    text = pd.DataFrame({"x": x, "y": y}).to_csv(index=False)
    result = json.loads(run(text, "fit", "t.csv", *FIT, "--output", "m.json").out)
    expected = np.polyval(np.polyfit(x, y, 1), [0, 10])
    np.testing.assert_allclose(dc.Model.load("m.json").predict({"x": [0, 10]}), expected, rtol=1e-5)
    assert (result["final_rows"], result["holdout_rows"]) == (200, 40)
    assert result["holdout_formula"] != result["formula"]
    chosen = next(row for row in result["front"] if row["formula"] == result["formula"])
    assert chosen["validation_nmse"] == pytest.approx(result["holdout_nmse"])


def test_a_marker_of_gaps_does_not_spoil_the_scores(run, rng):
    x = rng.uniform(0, 10, 150)
    y = np.where(np.arange(150) % 12, 1.37 * x + 4.21 + 0.3 * rng.normal(size=150), -99.99)
    text = pd.DataFrame({"x": x, "y": y}).to_csv(index=False)
    result = json.loads(
        run(text, "fit", "t.csv", *FIT, "--max-evaluations", "600", "--not-missing", "-99.99").out
    )
    assert result["final_outliers"] == 13
    assert result["holdout_nmse"] < 0.02 < result["holdout_nmse_with_outliers"]
    result = json.loads(run(text, "fit", "t.csv", *FIT, "--missing", "-99.99").out)
    assert result["final_rows"] == 137 and result["holdout_nmse"] < 0.02


def test_classes_that_look_like_one_number_stay_apart(run):
    text = "x,y\n" + "".join(f"{x},{'1.1' if x < 5 else '1.10'}\n" for x in range(10))
    run(text, "fit", "t.csv", *FIT, "--classify", "--output", "m.json")
    assert "probability of 1.1,probability of 1.10" in run(text, "predict", "m.json", "t.csv").out


@pytest.mark.parametrize("header", ["A [mM]", "a", "a (mM)"])
def test_a_state_is_matched_as_other_columns_are(header, run):
    text = f"t,{header}\n" + "".join(f"{t},{5 * np.exp(-0.37 * t)}\n" for t in range(10))
    run(text, "dynamics", "t.csv", "--time", "t", "--equations", "A=-k*A", "--output", "s.json")
    assert f"{dc.System.load('s.json'):.3}".endswith("-0.37*A")


@pytest.mark.parametrize(
    "flag", ["--date-format=mixed", "--first-year=65", "--skip-rows=4-2", "--encoding=utf-9"]
)
def test_a_bad_flag_for_reading_is_named(flag, capsys):
    with pytest.raises(SystemExit):
        main(["fit", "t.csv", *FIT, flag])
    assert f"argument {flag.partition('=')[0]}" in capsys.readouterr().err


def test_predict_takes_the_flags_for_reading(run):
    dc.Model.parse('(day in days since "2024-03-01") + x').save("m.json")
    flags = ["--skip-rows", "2", "--missing", "-1", "--date-format", "%Y%m%d", "--keep-missing"]
    out = run('day,"x\n1,2\nday,x\n20240303,1\n20240304,-1.0\n', "predict", "m.json", "t.csv", *flags).out
    assert out.split()[1:] == ["3.0", '""']


@pytest.mark.skipif(not Path("/dev/stdout").exists(), reason="needs /dev/stdout")
def test_output_to_stdout_appends_to_a_file(tmp_path):
    (tmp_path / "all.csv").write_text("earlier\n")
    code = "from deap_conls.runtime.storage import write_atomically as write; print(1); write('/dev/stdout', '2')"
    with open("all.csv", "a") as file:
        subprocess.run([sys.executable, "-c", code], stdout=file, check=True)
    assert (tmp_path / "all.csv").read_text() == "earlier\n1\n2"


def test_a_saved_model_answers_further_questions(run, rng, tmp_path):
    x, groups = np.tile(np.geomspace(0.2, 9, 10), 4), np.repeat(list("ABCD"), 10)
    y = np.repeat([4.1, 5.2, 4.6, 5.7], 10) * x / (1.5 + x) + 0.03 * rng.normal(size=40)
    flags = [
        "--group",
        "g",
        "--template",
        "V*x/(K + x)",
        "--holdout",
        "0",
        "--output",
        "m.json",
        "--report",
        "r.html",
    ]
    flags += ["--compare", "line=a + b*x", "--suggest", "2"]
    result = json.loads(
        run(pd.DataFrame({"g": groups, "x": x, "y": y}).to_csv(index=False), "fit", "t.csv", *FIT, *flags).out
    )
    assert (
        list(result["comparison"]) == ["found", "line"]
        and len(result["suggestions"]) == 2
        and result["rivals"]
    )
    assert "Measure next" in (tmp_path / "r.html").read_text()
    model = dc.Model.load("m.json")
    out, err = run("g,x\nA,1\nB,30\n", "predict", "m.json", "t.csv", "--interval", "0.9")
    bounds = np.array([line.split(",")[1:] for line in out.split()[1:]], float).T
    np.testing.assert_allclose(bounds, model.predict_interval({"g": ["A", "B"], "x": [1, 30]}))
    assert "1 row(s) (3) lie outside the training range of x" in err
    assert float(run("x\n3\n", "predict", "m.json", "t.csv", "--population").out.split()[1]) == pytest.approx(
        4.9 * 2 / 3, abs=0.05
    )
    rows = [
        line.split(",")
        for line in run("g,y\nA,2.05\nB,9\n", "predict", "m.json", "t.csv", "--inverse").out.splitlines()
    ]
    assert float(rows[1][3]) < 1.5 < float(rows[1][4]) and "never reaches" in rows[2][5]


def test_an_older_file_says_why_it_has_no_interval(run):
    dc.Model.parse("2*x").save("m.json")
    assert (
        "no noise and no covariance"
        in run("x\n1\n", "predict", "m.json", "t.csv", "--interval", "0.9", code=2).err
    )


def test_a_word_before_a_number_is_no_date(run):
    assert "'about 1.25' in row 2" in run("x,y\nabout 1.25,2\n2,4\n3,6\n", "fit", "t.csv", *FIT, code=2).err


def test_levels_that_differ_only_in_case_get_a_warning(run):
    text = "kind,x,y\n" + "".join(
        f"{kind},{x},{2 * x}\n" for x, kind in enumerate(["RED", *["red", "blue"] * 4])
    )
    assert "both 'RED' and 'red'" in run(text, "fit", "t.csv", *FIT).err
