import json
import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import sympy
from helpers import SAMPLES, python, random_tree

import deap_conls as dc


def test_round_trips(tmp_path, x):
    for seed in range(30):
        model = dc.Model.from_individual(*random_tree(seed, columns=("pi", "a\n`b")))
        model.save(tmp_path / "m.json")
        loaded = dc.Model.load(tmp_path / "m.json")
        assert loaded == model and loaded.columns == model.columns
    front = dc.Front.from_models(
        [dc.Model.parse("log(x)"), dc.Model.parse("1")], {"x": x}, np.log(x)
    ).validate(-x, x)
    front.save(tmp_path / "f.json")
    assert dc.Front.load(tmp_path / "f.json") == front and len(front) == 2


def test_own_functions_open_where_they_were_never_defined(tmp_path):
    dc.define_function("kink", lambda u: sympy.Piecewise((sympy.erf(u) / 3, u > 0), (0.1 * u, True)))
    dc.Model.parse("kink(x)").save(tmp_path / "m.json")
    output = python(
        "import deap_conls as dc; print(*dc.Model.load('m.json').predict([-2, 30]))", cwd=tmp_path
    )
    assert list(map(float, output.split())) == pytest.approx([-0.2, 1 / 3])


def test_version_1_samples_open():
    model = dc.Model.load(SAMPLES / "model-v1.json")
    assert model.predict([[2.0, 0.0, 9.0]]) == pytest.approx(2.5 * 2 + np.pi) and model.ranges[
        "flow rate"
    ] == (1, 2)
    front = dc.Front.load(SAMPLES / "front-v1.json")
    assert front.pick() == model and list(front.to_frame()["length"]) == [1, 8]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda d: json.dumps(d)[:50], "damaged"),
        (lambda d: "[" * 100_000, "damaged"),
        (lambda d: "[]", "damaged"),
        (lambda d: json.dumps(d | {"version": 99}), "newer release"),
        (lambda d: json.dumps(d | {"format": "deap_conls.front"}), "holds a front"),
        (lambda d: json.dumps(d | {"formula": "__import__('os')"}), "damaged"),
        (lambda d: json.dumps(d | {"columns": 3}), "damaged"),
        (
            lambda d: json.dumps(d | {"functions": {"bell": {"arity": 1, "expression": ["sympify", "u0"]}}}),
            "damaged",
        ),
    ],
)
def test_bad_files(change, message, tmp_path):
    (tmp_path / "m.json").write_text(change(json.loads((SAMPLES / "model-v1.json").read_text())))
    with pytest.raises(ValueError, match=message):
        dc.Model.load(tmp_path / "m.json")


def test_later_samples_open():
    rows = {"t": [2.0, None], "kind": ["a", "b"]}
    model = dc.Model.load(SAMPLES / "model-v2.json")
    assert list(model.predict(rows)) == [5.0, 4.5] and model.loss == "relative_error"
    assert dc.Front.load(SAMPLES / "front-v2.json").pick() == model
    # Of the weights 0.75 and 0.25, trimming leaves 0.65 and 0.15.
    trimmed = [(0.65 * value + 0.15) / 0.8 for value in (5.0, 4.5)]
    assert dc.Ensemble.load(SAMPLES / "ensemble-v1.json").predict(rows) == pytest.approx(trimmed)
    assert list(dc.ClassFormulas.load(SAMPLES / "classes-v1.json").predict(rows)) == ["yes", "yes"]
    with pytest.raises(ValueError, match='level "c"'):
        model.predict({"t": [1], "kind": ["c"]})


def test_models_of_version_1_fill_no_gaps():
    with pytest.raises(ValueError, match="missing value"):
        dc.Model.load(SAMPLES / "model-v1.json").predict([[np.nan, np.nan, np.nan]])


def test_saving_keeps_the_mode_refuses_read_only_files_and_writes_to_streams(tmp_path):
    model, path = dc.Model.parse("x"), tmp_path / "m.json"
    path.touch(0o600)
    model.save(path)
    assert path.stat().st_mode & 0o777 == 0o600
    path.chmod(0o400)
    with pytest.raises(PermissionError, match="read-only"):
        dc.Model.parse("2*x").save(path)
    os.mkfifo(tmp_path / "pipe")
    with ThreadPoolExecutor(1) as pool:
        reading = pool.submit((tmp_path / "pipe").read_text)
        model.save(tmp_path / "pipe")
        assert reading.result() == path.read_text() and (tmp_path / "pipe").is_fifo()


def test_the_samples_with_intervals_open():
    rows, model = {"day": ["2024-01-01"]}, dc.Model.load(SAMPLES / "model-v3.json")
    np.testing.assert_allclose(model.predict_interval(rows), [[-1.91506551], [5.94839884]])
    assert (
        dc.Front.load(SAMPLES / "front-v3.json").pick()
        == model
        == dc.Ensemble.load(SAMPLES / "ensemble-v2.json").models[0]
    )
    assert list(dc.ClassFormulas.load(SAMPLES / "classes-v2.json").predict(rows)) == ["yes"]
    with pytest.raises(ValueError, match="no interval"):
        dc.Model.load(SAMPLES / "model-v2.json").predict_interval({"t": [2.0], "kind": ["a"]})


def test_the_samples_with_a_time_zone_open():
    model, ensemble = dc.Model.load(SAMPLES / "model-v4.json"), dc.Ensemble.load(SAMPLES / "ensemble-v3.json")
    for loaded in model, ensemble.models[0], dc.Front.load(SAMPLES / "front-v4.json").pick():
        assert [name.zone for name in loaded.schema.inputs] == ["Europe/Paris"]
    rows = {"day": ["2024-01-05T00:00+01:00"]}
    assert model.predict(rows) == pytest.approx(6, abs=0.1)
    assert list(dc.ClassFormulas.load(SAMPLES / "classes-v3.json").predict(rows)) == ["yes"]


def test_a_model_is_frozen(x):
    model = dc.fit_formula("a*x", x, 2 * x + np.cos(9 * x)).model
    for owner, name in (
        (model, "nodes"),
        (model, "loss"),
        (model.schema, "columns"),
        (model.training, "target"),
    ):
        with pytest.raises(AttributeError):
            setattr(owner, name, None)
    model.ranges.clear()
    assert model.ranges == {"x": (1, 2)}
