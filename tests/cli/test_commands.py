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

FIT = ["fit", "t.csv", "--target", "Y", "--max-evaluations", "500", "--quiet"]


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
    assert "<b>" not in report and "http" not in report and report.count("<img") == 6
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


@pytest.mark.parametrize(
    ("cell", "message"),
    [(None, "'b' has a missing value in row 5"), ("1.5 kg", "'b' holds '1.5 kg' in row 5")],
)
def test_a_bad_cell_is_named(cell, message, table, capsys):
    table.assign(b=table["b"].astype(object).where(table.index != 3, cell)).to_csv("t.csv", index=False)
    assert main(FIT) == 2 and message in capsys.readouterr().err
    if cell is None:
        assert main([*FIT, "--drop-missing"]) == 0 and "1 of 30 rows" in capsys.readouterr().err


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
    with subprocess.Popen(
        command, stdout=subprocess.DEVNULL, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    ) as process:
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
