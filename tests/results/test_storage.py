import json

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
