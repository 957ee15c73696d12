import math

import numpy as np
import pytest

import deap_conls as dc
from deap_conls.results.exports.autodiff import NAMES, TrainableFormula
from deap_conls.trees.functions import find_function


@pytest.mark.parametrize("name", ["asinh", "acosh", "atanh", "erfc", "log1p"])
def test_a_function_has_its_values_is_fitted_and_is_exported(name):
    x = np.linspace(0.1, 0.6, 9) + (name == "acosh")
    y = np.array([getattr(math, name)(1.3 * value) for value in x])
    assert dc.fit_formula(f"{name}(k*x)", {"x": x}, y).parameters["k"] == pytest.approx(1.3)
    model, namespace = dc.Model.parse(f"{name}(1.3*x)"), {}
    exec(model.to_numpy(), namespace)
    trainable = TrainableFormula(model.nodes, model.columns)
    arrays = {key: np.vectorize(getattr(math, own)) for key, own in NAMES.items() if hasattr(math, own)}
    arrays |= {"array": np.asarray, "where": np.where, "zeros_like": np.zeros_like}
    for values in (
        model.predict(x),
        namespace["model"](x),
        trainable(np.array(trainable.numbers), x[:, None], arrays),
    ):
        np.testing.assert_allclose(values, y, rtol=1e-12)
    call = "log" if name == "log1p" else name
    assert f"{call}(" in model.to_c() and f"{call.replace('log', 'ln').upper()}(" in model.to_spreadsheet()
    assert {"log1p": "ln", "erfc": "erfc"}.get(name, "ar" + name[1:]) in model.to_latex()


def test_the_names_of_two_arguments_mean_what_they_do_in_pysr():
    expected = {"plus": [1, 4, 5], "mult": [-2, 4, 6], "cond": [0, 2, 2], ">=": [0, 1, 1], "<=": [1, 1, 0]}
    expected |= dict.fromkeys(("greater", ">"), [0, 0, 1]) | dict.fromkeys(("less", "<"), [1, 0, 0])
    for name, values in expected.items():
        assert find_function(name)([-1, 2, 3], 2).tolist() == values
    dc.primitive_set(["x"], ["plus", "greater", "cond"], frequencies={"plus": 2})
