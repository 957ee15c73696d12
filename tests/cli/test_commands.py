import json
import signal
import subprocess
import sys
import time

import numpy as np
import pandas as pd
import pytest
from helpers import SAMPLES, noisy_rows, python

import deap_conls as dc
from deap_conls.cli.main import FORMATS, main
from deap_conls.search.schedule.running import DEFAULT_EVALUATIONS

FIT = ["fit", "t.csv", "--target", "Y", "--max-evaluations", "20", "--quiet"]


@pytest.fixture(autouse=True)
def table(tmp_path, monkeypatch, rng):
    monkeypatch.chdir(tmp_path)
    frame = pd.DataFrame(
        {"ID": range(30), "day": "2024-01-01", "<b>$a": rng.uniform(1, 2, 30), "b": rng.uniform(1, 2, 30)}
    )
    frame["y"] = 3 * frame["<b>$a"] / frame["b"]
    frame.to_csv("t.csv", index=False)
    return frame


def test_fit_predict_show(table, capsys, tmp_path):
    assert main([*FIT, "--output", "m.json", "--front", "f.json", "--report", "r.html"]) == 0
    out, err = capsys.readouterr()
    assert "y = 3*`<b>$a`/b" in out and "held-out: NMSE" in out and "'ID'" in err and "'day'" in err
    report = (tmp_path / "r.html").read_text()
    assert "<b>" not in report and "http" not in report and report.count("<img") == 8
    assert dc.Front.load("f.json").pick() == dc.Model.load("m.json")
    assert main(["predict", "m.json", "t.csv", "--output", "p.csv"]) == 0
    np.testing.assert_allclose(pd.read_csv("p.csv")["prediction"], table["y"])
    for name in FORMATS:
        assert main(["show", "f.json", "--format", name]) == 0 and "3" in capsys.readouterr().out


def test_json_has_the_fields_of_version_1(capsys):
    assert main([*FIT, "--json"]) == 0
    result, sample = json.loads(capsys.readouterr().out), json.loads((SAMPLES / "fit-v1.json").read_text())
    assert result.keys() >= sample.keys() and result["front"][0].keys() >= sample["front"][0].keys()
    assert (result["train_rows"], result["holdout_rows"], len(result["notes"])) == (24, 6, 2)


def test_a_bad_cell_is_named(table, capsys):
    table.assign(b=table["b"].astype(object).where(table.index != 3, "1.5 kg")).to_csv("t.csv", index=False)
    assert main(FIT) == 2 and "'b' holds '1.5 kg' in row 5" in capsys.readouterr().err


def test_gaps_are_filled_unless_their_rows_are_dropped(table, capsys):
    table.assign(b=table["b"].where(table.index != 3)).to_csv("t.csv", index=False)
    assert (
        main([*FIT, "--output", "m.json"]) == 0 and "1 gap(s), the first in row 5" in capsys.readouterr().err
    )
    assert main(["predict", "m.json", "t.csv"]) == 0 and '""' not in capsys.readouterr().out
    assert (
        main(["predict", "m.json", "t.csv", "--keep-missing"]) == 0
        and capsys.readouterr().out.splitlines()[4] == '""'
    )
    assert (
        main([*FIT, "--drop-missing", "--output", "m.json"]) == 0
        and "1 of 30 rows" in capsys.readouterr().err
    )
    assert main(["predict", "m.json", "t.csv"]) == 2 and "no rule for its gaps" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["fit", "absent.csv", "--target", "y"], "absent.csv: No such file"),
        ([*FIT, "--target", "z"], "no column 'z'"),
        ([*FIT, "--target", "day"], "not a number"),
        ([*FIT, "--output", "t.csv"], "overwrite"),
        ([*FIT, "--output", "nowhere/m.json"], "folder"),
        ([*FIT, "--functions", "add,sine"], "'sine'"),
        ([*FIT, "--max-time", "-1"], "max_time"),
        (["show", "t.csv"], "damaged"),
    ],
)
def test_errors(arguments, message, capsys):
    assert main(arguments) == 2 and message in capsys.readouterr().err


def test_help_loads_nothing_heavy():
    code = "import sys; from deap_conls.cli.main import build_parser; build_parser().format_help(); print('numpy' in sys.modules)"
    assert python(code).strip() == "False"


def test_ctrl_c_still_writes_the_model(tmp_path):
    X, y = noisy_rows()
    pd.DataFrame(X).add_prefix("x").assign(y=y).to_csv("t.csv", index=False)
    command = [
        sys.executable,
        "-m",
        "deap_conls",
        *FIT,
        "--max-evaluations",
        "20000",
        "--checkpoint",
        "c",
        "--output",
        "m.json",
    ]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        while not (tmp_path / "c").exists() and process.poll() is None:
            time.sleep(0.01)
        process.send_signal(signal.SIGINT)
    assert process.returncode == 130 and dc.Model.load("m.json").nmse(X, y) < 0.1


def test_a_row_of_totals_is_left_out(table, capsys):
    table = table.astype({"ID": object})
    table.loc[30] = ["Total", None, *table.iloc[:, 2:].sum()]
    table.to_csv("t.csv", index=False)
    assert main(FIT) == 0
    out, err = capsys.readouterr()
    assert "y = 3*`<b>$a`/b" in out and "row 32" in err and "'ID'" in err


def test_last_rows_rated_average_are_kept_and_a_row_of_means_is_not(table, capsys):
    table = table.assign(rating=["good", "poor"] * 14 + ["average"] * 2)
    table.to_csv("t.csv", index=False)
    assert main([*FIT, "--json"]) == 0 and "summary" not in capsys.readouterr().err
    table.loc[30] = [None, "Mean", *table.iloc[:, 2:5].mean().round(3), None]
    table.to_csv("t.csv", index=False)
    assert main(FIT) == 0 and "row 32: it is a summary" in capsys.readouterr().err


@pytest.mark.parametrize("flags", [[], ["--keep-missing"]])
def test_predict_writes_a_line_for_an_empty_row(flags, tmp_path, capsys):
    dc.Model.parse("a + b").save("m.json")
    (tmp_path / "t.csv").write_text("a,b\n1,2\n,\n3,4\n")
    assert main(["predict", "m.json", "t.csv", *flags]) == 0
    assert capsys.readouterr().out == 'prediction\n3.0\n""\n7.0\n'


def test_a_spreadsheet_formula_uses_the_columns_of_the_file(table, capsys):
    table.iloc[:, [4, 2, 3]].to_csv("t.csv", index=False)
    assert main([*FIT, "--output", "m.json"]) == 0 and capsys.readouterr()
    assert main(["show", "m.json", "--format", "spreadsheet"]) == 0
    out, err = capsys.readouterr()
    assert (
        out == "=3.0*B2/C2\n"
        and "C2 is 'b'" in err
        and dc.Model.load("m.json").to_spreadsheet() == "=3.0*A2/B2"
    )


def test_help_gives_the_true_default_budget(capsys):
    with pytest.raises(SystemExit):
        main(["fit", "--help"])
    assert str(DEFAULT_EVALUATIONS) in capsys.readouterr().out


def test_the_answer_fits_one_screen(rng, capsys):
    frame = pd.DataFrame(rng.normal(size=(200, 25))).add_prefix("a rather long name of a column ")
    frame.assign(y=frame.sum(axis=1) + rng.normal(size=200)).to_csv("t.csv", index=False)
    assert main([*FIT, "--max-length", "120"]) == 0
    lines = capsys.readouterr().out.splitlines()
    assert len(lines) <= 35 and max(map(len, lines)) <= 100 and any("+/-" in line for line in lines)


def test_classes_from_file_to_probabilities(table, capsys):
    table.assign(y=np.where(table["b"] > 1.5, "=big", "small")).to_csv("t.csv", index=False)
    assert main(FIT) == 2 and "--classify" in capsys.readouterr().err
    assert main([*FIT, "--classify", "--output", "m.json", "--report", "r.html"]) == 0
    assert main(["predict", "m.json", "t.csv", "--output", "p.csv"]) == 0
    predicted = pd.read_csv("p.csv")
    assert ((predicted["prediction"] == "'=big") == (table["b"] > 1.5)).mean() > 0.9
    np.testing.assert_allclose(predicted.iloc[:, 1:].sum(axis=1), 1)


def test_groups_and_an_ensemble(table, rng, capsys):
    y = np.tile([2.3, 3.9, 5.1], 10) * table["b"] + 0.01 * rng.normal(size=30)
    table.assign(ID=[7, 8, 9] * 10, y=y).to_csv("t.csv", index=False)
    assert main([*FIT, "--group", "id", "--ensemble", "e.json", "--report", "r.html"]) == 0
    assert "k0[ID]*b" in capsys.readouterr().out
    assert main(["predict", "e.json", "t.csv", "--output", "p.csv"]) == 0
    np.testing.assert_allclose(pd.read_csv("p.csv")["prediction"], y, atol=0.1)


@pytest.mark.parametrize("header", ["m [g],v [km/h],E [J]\n", "m,v,E\ng,km/h,J\n"])
def test_knowledge_from_flags_and_from_the_file(header, rng, tmp_path, capsys):
    rows = [f"{m},{v},{m / 2000 * (v / 3.6) ** 2}" for m, v in rng.uniform(1, 9, (12, 2))]
    (tmp_path / "t.csv").write_text(header + "\n".join(rows))
    known = [
        "--units",
        "--monotonic",
        "v=up",
        "--target-bounds",
        "0:",
        "--domain",
        "v=0:90",
        "--known-point",
        "v=0:0",
    ]
    assert main([*FIT, "--target", "E", *known, "--required", "m"]) == 0
    assert "3.858e-05 is in h**2*J/g/km**2" in capsys.readouterr().out
