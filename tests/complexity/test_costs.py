import numpy as np
import pytest

import deap_conls as dc


def test_costs_count_on_a_toolboxs_front(x):
    toolbox = dc.make_toolbox({"x": x}, x, ["+", "*", "exp"], complexity={"exp": 4, "+": 0.5})
    assert toolbox.evaluate(dc.Model.parse("exp(x) + x").to_individual(toolbox))[1] == 6.5
    with pytest.raises(ValueError, match="cost of 'exp'"):
        dc.make_toolbox({"x": x}, x, complexity={"exp": -1})


def test_a_costly_function_is_left_out_of_the_chosen_formula(rng):
    x = np.linspace(0, 2, 60)
    y = np.exp(x) + rng.normal(0, 0.02, 60)
    cheap, costly = (
        dc.SymbolicRegressor(functions=["+", "*", "exp"], complexity={"exp": cost}, max_evaluations=500).fit(
            x[:, None], y
        )
        for cost in (1, 50)
    )
    assert (
        "exp" in str(cheap.model_) and "exp" not in str(costly.model_) and costly.score(x[:, None], y) > 0.999
    )
