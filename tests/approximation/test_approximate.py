import math
import shutil
from functools import cache

import numpy as np
import pandas as pd
import pytest
from compiled import LANGUAGES, compiled
from helpers import ROOT
from scipy import special
from sklearn.linear_model import LinearRegression

import deap_conls as dc
from deap_conls.approximation import rounds
from deap_conls.approximation.climbs import PricedClimbs
from deap_conls.approximation.savings import cheapest_form
from deap_conls.cli.main import main
from deap_conls.search.lanes import marks
from deap_conls.trees.graphs import graph_of

ARITHMETIC = ["add", "sub", "mul", "div"]
QUICK = {"max_evaluations": 1, "max_calls": 600}
pytestmark = pytest.mark.filterwarnings("ignore:No formula was found")


@cache
def error_function(dtype):
    return dc.approximate(special.erf, {"x": (0.001, 4)}, max_error=3e-6, dtype=dtype, max_evaluations=1)


@pytest.mark.parametrize("language", LANGUAGES)
@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_compiled_code_keeps_the_stated_error(language, dtype):
    result = error_function(dtype)
    x = np.linspace(0.001, 4, 20_000).astype(dtype).astype(float)
    (function,) = compiled(language, [result.model], dtype)
    largest = np.abs(function({"x": x}) / special.erf(x) - 1).max()
    assert result.is_met and 0.5 * result.max_error < largest <= 1.001 * result.max_error <= 3e-6
    code = getattr(result.model, f"to_{language}")()
    assert "0.001 <= x <= 4.0" in code and "largest relative error" in code and f"{dtype} arithmetic" in code


def test_the_result_agrees_with_its_formula_and_its_front(tmp_path):
    result = error_function("float64")
    worst = result.worst_point["x"]
    assert abs(result.model.predict({"x": [worst]})[0] / math.erf(worst) - 1) == pytest.approx(
        result.max_error, 1e-3
    )
    frame = result.front.to_frame()
    assert frame["cost"].is_monotonic_increasing and frame["max_error"].is_monotonic_decreasing
    assert result.cost == frame["cost"][frame["max_error"] <= 3e-6].min()
    assert "measured, not proved" in result.summary() and "noise" not in result.summary()
    assert result.plot().get_ylabel() == "relative error" and result.plot_front().lines
    result.front.save(tmp_path / "front.json")
    assert dc.Front.load(tmp_path / "front.json").pick().to_c() == result.model.to_c()
    assert "error" not in result.model.derivative("x").to_c()
    with pytest.warns(UserWarning, match="measured in float64"):
        assert "was not measured" in result.model.to_c(dtype="float32")


def test_a_stored_approximation_opens():
    model = dc.Model.load(ROOT / "tests" / "samples" / "model-approximation-v4.json")
    assert "float model(float x)" in model.to_c() and "0.0 <= x <= 1.0" in model.to_c()
    assert model.predict({"x": [0.5]})[0] == pytest.approx(math.exp(0.5), model.training.accuracy.value)


@pytest.mark.parametrize(
    ("functions", "cost", "least"), [(ARITHMETIC[:3], 6, 5.5284e-3), (ARITHMETIC, 8, 8.69e-5)]
)
def test_arithmetic_is_no_worse_than_the_minimax_polynomial_and_ratio(functions, cost, least):
    """The least errors of exp on [-1, 1], for a cubic and for a ratio of two quadratics, are those of the textbooks."""
    settings = {"error": "absolute", "costs": "count", "functions": functions}
    result = dc.approximate(np.exp, {"x": (-1, 1)}, max_cost=cost, **settings, **QUICK)
    assert result.cost <= cost and result.max_error <= 1.003 * least


def test_a_formula_pays_for_no_scale_or_offset_that_it_does_not_need():
    result = dc.approximate(
        special.erf, {"x": (0.001, 5)}, max_error=0.03, costs="count", max_evaluations=2000, max_calls=600
    )
    assert result.cost == 2


@pytest.mark.parametrize("costs", ["count", "time"])
def test_the_local_search_prices_its_formulas_as_their_code_costs(costs, monkeypatch):
    """A price that is too low would let a formula block the cheaper ones that the answer needs."""
    found, absorb = [], PricedClimbs.absorb
    monkeypatch.setattr(
        PricedClimbs, "absorb", lambda *own: found.extend(own[3].trees.items()) or absorb(*own)
    )
    result = dc.approximate(special.erf, {"x": (0.001, 5)}, max_cost=6, costs=costs, **QUICK)
    goal, X = result._goal, np.linspace(0.5, 2, 9)[:, None]
    with np.errstate(all="ignore"):
        excesses = [goal.costs(cheapest_form(graph_of(tree), goal, X)) - size for size, tree in found]
    assert len(found) > 5 and max(excesses) <= 0


def test_a_part_is_used_twice():
    def function(x):
        return np.log(1 + x) * (2 + np.log(1 + x))

    result = dc.approximate(
        function, {"x": (0.1, 1e3)}, max_error=1e-9, max_cost=25, max_evaluations=25_000, max_calls=600
    )
    assert result.is_met and result.model.to_c().count("log(") == 1


@pytest.mark.parametrize(
    "text", ["x*x if x < 1.2345 else 3 - x", "exp(x) if x <= 0.7 else 1/x", "1 + abs(x*x - 2)"]
)
def test_pieces_compete_and_find_their_place(text):
    result = dc.approximate(text, {"x": (0.1, 2)}, max_error=1e-6, max_cost=24, **QUICK)
    x = {"x": np.concatenate([np.linspace(0.1, 2, 100_000), [0.7, 1.2345, 1.2344999999]])}
    assert result.is_met
    np.testing.assert_allclose(result.model.predict(x), dc.Model.parse(text).predict(x), 1.01e-6)


@pytest.mark.parametrize("language", LANGUAGES[:1])
def test_single_precision_keeps_huge_inputs_and_rounded_rows_within_the_error(language):
    star = dc.approximate(
        "3.8e26*(m/2e30)**3.5", {"m": (1e30, 4e31, "log")}, max_error=1e-5, dtype="float32", **QUICK
    )
    rows = {"nm": np.linspace(1549, 1551, 201).round(2)}
    line = dc.approximate(rows["nm"] / 2 - 773.5, rows, max_cost=2, dtype="float32", **QUICK)
    of_star, of_line = compiled(language, [star.model, line.model], "float32")
    m = np.geomspace(1e30, 4e31, 99).astype(np.float32).astype(float)
    assert (
        star.is_met and np.abs(of_star({"m": m}) / (3.8e26 * (m / 2e30) ** 3.5) - 1).max() <= star.max_error
    )
    assert 1e-5 < np.abs(of_line(rows) / (rows["nm"] / 2 - 773.5) - 1).max() <= line.max_error


def test_an_input_that_the_formula_does_not_need_stays_an_argument():
    result = dc.approximate("T*T*(1 + 1e-8*p)", {"p": (1e5, 2e5), "T": (300, 400)}, max_error=0.01, **QUICK)
    model, X = result.model, {"p": [1e5, 2e5], "T": [300, 400]}
    assert "p" not in str(model) and "model(double p, double T)" in model.to_c() and "<= p <=" in model.to_c()
    assert "model(p, T)" in model.to_numpy() and "model(p, T)" in model.to_fortran()
    assert model.variable_impacts(X, model.predict(X))["p"] == 0 and model.to_spreadsheet()


def test_the_hunt_finds_a_narrow_bump_and_the_worst_corner():
    def function(a, b, c, d, e):
        return 1 + a + 0.02 * (b * c * d * e) ** 8

    result = dc.approximate(
        function,
        dict.fromkeys("abcde", (0, 1)),
        max_cost=1,
        error="absolute",
        max_evaluations=1,
        max_calls=3000,
    )
    assert 0.01 <= result.max_error < 0.0105
    bump = dc.approximate(
        "1 + exp(-((x - 0.3712)/0.001)**2)", {"x": (0, 1)}, max_cost=0.5, error="absolute", max_evaluations=1
    )
    assert bump.max_error == pytest.approx(0.5, 0.01)


def test_the_root_mean_square_is_that_of_the_domain():
    settings = {"norm": "rms", "error": "absolute", "costs": "count", "functions": ["add", "mul"]}
    result = dc.approximate(np.exp, {"x": (0, 1)}, max_cost=2, **settings, max_evaluations=1)
    x = np.linspace(0, 1, 100_001)
    assert result.max_error == pytest.approx(
        np.sqrt(np.mean((result.model.predict({"x": x}) - np.exp(x)) ** 2)), 0.01
    )
    assert result.largest_error > 1.5 * result.max_error


def test_calls_are_bounded_and_never_repeated_even_after_a_crash(tmp_path):
    points = []

    def slow(x, y):
        if len(points) == crash:
            raise MemoryError("full")
        x, y = float(x), float(y)  # which refuses arrays
        points.append((x, y))
        return math.hypot(x, y)

    def run(**more):
        return dc.approximate(
            slow, {"y": (1, 2), "x": (1, 2)}, max_error=1e-3, max_calls=120, max_evaluations=1, **more
        )

    crash = None
    whole = run()
    assert whole.is_met and whole.calls == len(set(points)) == len(points) <= 120
    points.clear()
    crash = 70
    with pytest.raises(ValueError, match=r"fails at y = [\d.]+, x = [\d.]+: MemoryError: full"):
        run(checkpoint=tmp_path / "run.json")
    crash = None
    assert run(checkpoint=tmp_path / "run.json").model == whole.model
    assert len(set(points)) == len(points) <= 121


def test_a_stored_checkpoint_resumes_and_refuses_another_function(tmp_path):
    path = shutil.copy(ROOT / "tests" / "samples" / "checkpoint-approximation-v4.json", tmp_path)
    points = []
    settings = {
        "max_error": 1e-3,
        "dtype": "float32",
        "max_calls": 60,
        "max_evaluations": 1,
        "checkpoint": path,
    }
    result = dc.approximate(lambda x: points.extend(x) or np.exp(x), {"x": (0, 1)}, **settings)
    assert result.is_met and len(points) < 10
    with pytest.raises(ValueError, match="is from another function"):
        dc.approximate(np.cosh, {"x": (0, 1)}, **settings)


def test_workers_and_an_interruption_change_nothing(monkeypatch, tmp_path):
    monkeypatch.setattr(marks, "_BUDGETS", (1,))
    monkeypatch.setattr(marks, "OPENING", 0.1)

    def run(**more):
        return dc.approximate(
            "log(1 + x)/x", {"x": (0.1, 9)}, max_cost=8, max_calls=300, max_evaluations=2000, **more
        ).front

    def interrupt(problem, root, deadline):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(rounds, "last_pool", interrupt)
        run(checkpoint=tmp_path / "run.json")
    assert run(checkpoint=tmp_path / "run.json") == run(n_jobs=2)


def test_a_table_keeps_the_error_on_every_row_in_any_order():
    table = pd.DataFrame({"T": np.arange(300.0, 700.0)}).eval("p = exp(12 - 3800/(T - 46))")
    result = dc.approximate(table, "p", max_error=1e-4, max_evaluations=1)
    assert result.is_met and result.calls == 0 and result.summary().startswith("p = ")
    assert result.max_error == pytest.approx((result.model.predict(table) / table["p"] - 1).abs().max(), 1e-4)
    assert (
        dc.approximate(table[::-1], {"T": (0, 800)}, max_error=1e-4, max_evaluations=1).model == result.model
    )


def test_a_fitted_model_is_imitated_on_rows_and_on_ranges():
    X = pd.DataFrame(np.random.default_rng(0).uniform(1, 2, (60, 2)), columns=["a", "b"])
    teacher = LinearRegression().fit(X, 2 * X["a"] + 5 * X["b"])
    for where in (X, {"b": (1, 2), "a": (1, 2)}):
        result = dc.approximate(teacher, where, max_error=1e-9, **QUICK)
        assert result.cost == 3 and result.model.predict(X) == pytest.approx(teacher.predict(X))


@pytest.mark.parametrize(
    ("function", "domain", "arguments", "message"),
    [
        (np.log, {"x": (0, 1)}, {"error": "absolute"}, "gives -inf at x = 0"),
        (
            math.log,
            {"x": (-1, 1)},
            {},
            "fails at x = -1: ValueError: (math domain error|expected a positive)",
        ),
        (lambda x: np.where(x > 0.9, np.nan, 1.0), {"x": (0, 1)}, {}, "gives nan at x = 1"),
        (np.sin, {"x": (0, 1)}, {}, "is 0 at x = 0"),
        (np.cos, {"x": (0, 2)}, {}, r"changes its sign between x = 1\.5\d+, .* and x = 1\.5"),
        ("1e-38*exp(-x)", {"x": (1, 2)}, {"dtype": "float32"}, "at x = .*beyond the range of float32"),
        (np.exp, {"x": (1, 1)}, {}, "range of 'x' is empty"),
        (np.exp, {"x": (0, math.inf)}, {}, "range of 'x' must be finite"),
        (np.exp, {"x": (0, 1, "log")}, {}, "must be positive"),
        (np.exp, {}, {}, "domain is empty"),
        (np.exp, (0, 1), {}, "must name each input"),
        (np.exp, {f"x{k}": (0, 1) for k in range(11)}, {}, "up to 10 inputs"),
        (lambda Re, ed: Re, {"eD": (1, 2), "Re": (1, 2)}, {}, "Give them the same names"),
        (np.exp, {"x": (0, 1)}, {"max_error": None}, "Give max_error"),
        (np.exp, {"x": (0, 1)}, {"costs": {"power": 3}}, "Unknown operation in costs 'power'"),
        (np.exp, {"x": (0, 1)}, {"functions": ["add", "mul", "protected_div"]}, "cannot use 'protected_div'"),
        ({"x": range(9), "y": [1.0] * 8 + [np.nan]}, "y", {}, "row 8"),
        ({"x": range(3), "y": [1, 2, 3]}, "y", {}, "at least 8 rows"),
    ],
)
def test_bad_input_is_refused_with_its_cause(function, domain, arguments, message):
    with pytest.raises(ValueError, match=message):
        dc.approximate(function, domain, **{"max_error": 1e-3} | arguments)


def test_the_command_writes_code_and_a_report_from_a_file(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = "\n".join(f"{t};{math.sqrt(t):.6f}".replace(".", ",") for t in range(1, 200))
    (tmp_path / "table.csv").write_text(f"A title\n\n<b>T</b> [K];Speed\n{rows}\n")
    outputs = "--code f.c f.f90 --report r.html --output m.json --quiet --jobs 1 --max-evaluations 1"
    assert main(f"approximate table.csv --target speed --max-error 0.01% {outputs}".split()) == 0
    assert "Largest relative error" in capsys.readouterr().out
    assert (tmp_path / "f.c").read_text() == dc.Model.load("m.json").to_c("approximation")
    assert "pure function approximation" in (tmp_path / "f.f90").read_text()
    report = (tmp_path / "r.html").read_text()
    assert report.count("<img") == 2 and "<b>" not in report


def test_a_tolerance_that_is_missed_gives_the_best_formula_and_fails(capsys):
    flags = "--domain x=0:pi/2 --max-error 1e-9 --max-cost 4 --quiet --jobs 1 --max-evaluations 1"
    assert main(["approximate", "exp(x)", *flags.split()]) == 1
    printed = capsys.readouterr().out
    assert "NOT MET" in printed and "double approximation(double x)" in printed
