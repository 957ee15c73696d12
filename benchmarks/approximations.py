"""Cheap formulas beside the published and the classical ones. Finished runs are kept, so it resumes.

python benchmarks/approximations.py published --data-dir DIR [--seconds 60 | --evaluations N] [--names erf ...]
python benchmarks/approximations.py classical few_calls ablation speed --data-dir DIR --evaluations N
python benchmarks/approximations.py times
"""

import argparse
import ast
import json
import subprocess
import tempfile
import time
import warnings
from itertools import product
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
import scipy.optimize
import scipy.special

import deap_conls as dc
from deap_conls.approximation import climbs, front, part_ratios, strands
from deap_conls.approximation.approximating import FUNCTIONS
from deap_conls.approximation.costs import Costs
from deap_conls.trees.graphs import graph_of

MOST_COSTS = {"count": 12, "time": 60}  # in the ablation


def problems(options):
    found = json.loads(Path(options.data_dir, "approximations.json").read_text())
    return {name: found[name] for name in options.names or found}


def truth_of(problem):
    """The file is the benchmark's own, and holds Python expressions."""
    code, modules = (
        compile(problem["truth"], "truth", "eval"),
        {"np": np, "sp": scipy.special, "so": scipy.optimize},
    )
    return lambda **inputs: eval(code, modules | inputs)


def domain_of(problem):
    return {own["name"]: (own["low"], own["high"], own["scale"]) for own in problem["variables"]}


def fresh_errors(model, problem, count):
    rng, largest = np.random.default_rng(12345), 0.0
    for _ in range(count // 10_000):
        X = {
            name: np.exp(rng.uniform(np.log(low), np.log(high), 10_000))
            if scale == "log"
            else rng.uniform(low, high, 10_000)
            for name, (low, high, scale) in domain_of(problem).items()
        }
        y = truth_of(problem)(**X)
        errors = np.abs(model.predict(X) - y) / (np.abs(y) if problem["error"] == "relative" else 1.0)
        largest = np.maximum(largest, errors.max())
    return float(largest)


def operations(text):
    """Counted from the text alone. Signs and numbers are free, and a repeated part counts once."""
    kinds = (ast.BinOp, ast.Call, ast.Compare, ast.IfExp)
    parts = [part for part in ast.walk(ast.parse(text)) if isinstance(part, kinds)]
    return len(
        {ast.dump(part) for part in parts if any(isinstance(inner, ast.Name) for inner in ast.walk(part))}
    )


def budget(options):
    return {"max_evaluations": options.evaluations} if options.evaluations else {"max_time": options.seconds}


def kept(options, name, measure, *arguments):
    path = Path(options.results, f"{name}.{options.evaluations or options.seconds}.{options.seed}.json")
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(measure(*arguments, options)))
    return json.loads(path.read_text())


def _race(name, problem, options):
    started, used = time.monotonic(), time.process_time()
    result = dc.approximate(
        truth_of(problem),
        domain_of(problem),
        max_error=problem["published_error"],
        error=problem["error"],
        costs="count",
        functions=[own for own in FUNCTIONS if name != "sine" or own not in ("sin", "cos")],
        random_state=options.seed,
        **budget(options),
    )
    seconds, used = time.monotonic() - started, time.process_time() - used
    within = [model for model in result.front if operations(str(model)) <= problem["operations"]]
    return {
        "formula": str(result.model),
        "operations": operations(str(result.model)),
        "reported": result.max_error,
        "error": fresh_errors(result.model, problem, 20_000),
        "error_of_a_million": fresh_errors(result.model, problem, options.points),
        "error_at_published_cost": within[-1].training.accuracy.value,
        "seconds": seconds,
        "processor_seconds": used,
    }


def published(options):
    wins = 0
    for name, problem in (chosen := problems(options)).items():
        run = kept(options, f"published.{name}", _race, name, problem)
        is_won = (
            run["error"] <= 1.01 * problem["published_error"] and run["operations"] <= problem["operations"]
        )
        wins += is_won
        print(
            f"{name:20} {'won ' if is_won else 'LOST'} {run['operations']:2} operations ({problem['operations']:2}), "
            f"error {run['error']:.3g} ({problem['published_error']:.3g}; "
            f"{run['error_at_published_cost']:.3g} within its operations), "
            f"reported {run['reported'] / run['error_of_a_million']:.4f} of that on {options.points:,} points, "
            f"{run['processor_seconds']:.1f} of {run['seconds']:.1f} s\n    {run['formula']}",
            flush=True,
        )
    print(f"Won {wins} of {len(chosen)}")


def _differential_correction(x, y, scales, above, below):
    """The least largest error of a ratio of these degrees on these points, by linear programs (Cheney and Loeb)."""
    P, Q = (np.vander(x, degree + 1, increasing=True) for degree in (above, below))
    if x.min() > 0 and x.max() > 100 * x.min():
        sizes = (1 + x / np.sqrt(x.min() * x.max()))[:, None]
        P, Q = (V / sizes**below for V in (P, Q))
        P, Q = P / np.abs(P * scales[:, None]).max(axis=0), Q / Q.max(axis=0)
    else:
        P, Q = (
            np.polynomial.chebyshev.chebvander(2 * (x - x.min()) / np.ptp(x) - 1, d) for d in (above, below)
        )
    a, b = np.zeros(above + 1), np.ones(below + 1) if Q.min() >= 0 else np.eye(below + 1)[0]
    least = np.abs(y * scales).max()
    for _ in range(60):
        # The unknowns are changes of the coefficients, whitened and in units of the error. So the solver's tolerance is no limit.
        q, residuals = Q @ b, (P @ a / (Q @ b) - y) * scales / least
        sides = [
            np.column_stack([s * P * scales[:, None], (-s * y * scales - least)[:, None] * Q]) / q[:, None]
            for s in (1, -1)
        ]
        of_b = least * np.eye(len(a) + len(b))[len(a) :]
        rows, triangle = np.linalg.qr(np.vstack([*sides, of_b, -of_b]))
        slack = np.concatenate([-np.ones(2 * len(x)), np.zeros(2 * len(b))])
        limits = np.concatenate([1 - residuals, 1 + residuals, 1 - b, 1 + b])
        program = np.eye(rows.shape[1] + 1)[-1], np.column_stack([rows, slack]), limits
        solution = scipy.optimize.linprog(*program, bounds=(None, None), options={"maxiter": 2000}).x
        if solution is None:
            break
        changes = np.linalg.lstsq(triangle, solution[:-1], rcond=0)[0]
        a, b = a + least * changes[: len(a)], b + least * changes[len(a) :]
        error = np.abs((P @ a / (Q @ b) - y) * scales).max() if (Q @ b).min() > 0 else np.inf
        least, gain = min(least, error), least / error
        if gain < 1.0001:
            break
    return float(least)


def _beside_the_classical(problem, cost, options):
    ((name, (low, high, scale)),) = domain_of(problem).items()
    units = np.sin(np.linspace(0, np.pi / 2, 800)) ** 2
    x = low * (high / low) ** units if scale == "log" else low + (high - low) * units
    y = truth_of(problem)(**{name: x})
    scales = 1 / np.abs(y) if problem["error"] == "relative" else np.ones(len(y))
    # In Horner's form, with one coefficient of 1, each degree takes two operations.
    theirs = min(
        _differential_correction(x, y, scales, cost // 2 - below, below) for below in range(cost // 2 + 1)
    )
    settings = {"error": problem["error"], "costs": "count", "functions": ["add", "sub", "mul", "div"]}
    ours = dc.approximate(truth_of(problem), domain_of(problem), max_cost=cost, **settings, **budget(options))
    return {"ours": ours.max_error, "theirs": theirs, "operations": operations(str(ours.model))}


def classical(options):
    """With arithmetic only, beside the best of all minimax polynomials and ratios of the same cost."""
    ratios = []
    for name, problem in problems(options).items():
        for cost in options.costs if len(problem["variables"]) == 1 else ():
            run = kept(options, f"classical.{name}.{cost}", _beside_the_classical, problem, cost)
            ratios.append(run["ours"] / run["theirs"])
            print(
                f"{name:20} {cost:2} operations: {run['ours']:.4g} with {run['operations']}, against {run['theirs']:.4g}",
                flush=True,
            )
    print(
        f"Our error over theirs: at most {max(ratios):.4f}, and {np.median(ratios):.3g} in the median of {len(ratios)}"
    )


FEW_CALLS = {
    "exp(-x)*sqrt(x + 0.1)": "x",
    "log(1 + x*x + 3*y)*sqrt(1 + y) + 1": "xy",
    "1/sqrt(1 + a*a + 2*b*c) + c": "abc",
    "exp(-a*b) + c*d/(1 + e) + 1": "abcde",
    "(2 + a)*(3 + b - c)/(log(5 + 9*d)*(1 + (1 + e)/(1 + f)**2 + g/(2 + h)))": "abcdefgh",
}


def _true_over_stated(text, norm, calls, seed, options):
    model, domain = dc.Model.parse(text), dict.fromkeys(FEW_CALLS[text], (0, 1))
    settings = {"max_error": 0.002 if len(domain) < 3 else 0.02, "norm": norm, "max_calls": calls}
    result = dc.approximate(model, domain, **settings, random_state=seed, **budget(options))
    X = dict(zip(domain, np.random.default_rng(1).random((len(domain), options.points)), strict=True))
    errors = np.abs(result.model.predict(X) / model.predict(X) - 1)
    return (errors.max() if norm == "max" else np.sqrt(np.mean(errors**2))) / result.max_error


def few_calls(options):
    """The error on fresh points over the stated one, for functions of 1 to 8 inputs."""
    for norm, calls in product(("max", "rms"), (60, 200)):
        ratios = np.array(
            [
                [
                    kept(
                        options,
                        f"few.{names}.{norm}.{calls}.{seed}",
                        _true_over_stated,
                        text,
                        norm,
                        calls,
                        seed,
                    )
                    for seed in range(3)
                ]
                for text, names in FEW_CALLS.items()
            ]
        )
        print(
            f"{norm}, {calls} calls: within 1% in {np.sum(ratios <= 1.01)} of {ratios.size}; median {np.median(ratios):.2f};",
            f"the largest by function {ratios.max(axis=1).round(2)}",
            flush=True,
        )


WITHOUT = {
    "nothing": (strands, "plan", strands.plan),
    "priced climbs": (climbs, "_SHARE", 0.0),
    "ratios of parts": (part_ratios, "_SHARE", 0.0),
    "parts as columns": (climbs, "_MOST_PARTS", 0),
    "neighbours": (front, "_FITTED_NEIGHBOURS", 0),
    "cheapest forms": (front, "cheapest_form", lambda graph, *_: graph),
}


def _error_without(piece, problem, costs, options):
    """Within the published formula's own cost, and without the classical ratios, which would hide differences."""
    published_cost = Costs.of(costs)(graph_of(dc.Model.parse(problem["published"]).nodes))
    settings = {"max_cost": min(published_cost, MOST_COSTS[costs]), "error": problem["error"], "costs": costs}
    with patch.object(*WITHOUT[piece]), patch.object(front, "bases_for", lambda goal: []):
        arguments = truth_of(problem), domain_of(problem)
        return dc.approximate(
            *arguments, **settings, max_calls=3000, random_state=options.seed, **budget(options)
        ).max_error


def ablation(options):
    errors = {
        piece: {
            (name, costs): kept(
                options, f"without.{piece}.{name}.{costs}", _error_without, piece, problem, costs
            )
            for name, problem in problems(options).items()
            for costs in MOST_COSTS
        }
        for piece in WITHOUT
    }
    ratios = pd.DataFrame(errors).div(pd.Series(errors["nothing"]), axis=0)
    print(ratios.round(2).to_string(), "\nGeometric means:", np.exp(np.log(ratios).mean()).round(2).to_dict())
    print("Medians:", ratios.median().round(2).to_dict())


TIMER = """
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
%(declarations)s
int main(void) {
    static double a[4096], b[4096];
    double (*volatile functions[])(double, double) = {%(names)s};
    enum { COUNT = sizeof functions / sizeof *functions };
    double best[COUNT], sum = 0;
    for (int i = 0; i < 4096; i++) a[i] = %(a)s, b[i] = %(b)s;
    for (int turn = 0; turn < 200; turn++)
        for (int k = 0; k < COUNT; k++) {
            double (*f)(double, double) = functions[k];
            struct timespec start, end;
            sum = 0;
            clock_gettime(CLOCK_MONOTONIC, &start);
            for (int i = 0; i < 4096; i++) { double value = f(a[i] + %(chain)s, b[i] + %(chain)s); sum = %(next)s; }
            clock_gettime(CLOCK_MONOTONIC, &end);
            double ns = ((end.tv_sec - start.tv_sec) * 1e9 + (end.tv_nsec - start.tv_nsec)) / 4096;
            if (!turn || ns < best[k]) best[k] = ns;
        }
    for (int k = 0; k < COUNT; k++) printf("%%g ", best[k]);
    return sum == 0.123;
}
"""
# On x = 1/sqrt(f), from the middle of its range.
NEWTON = """
double newton(double Re, double eD) {
    const double a = eD*(1/3.7), b = 2.51/Re, k = 0.8685889638065036;
    double x = 7;
    for (int i = 0; i < 3; i++) {
        const double u = a + b*x;
        x -= (x + k*log(u))*u/(u + k*b);
    }
    return 1/(x*x);
}
"""


def _nanoseconds(sources, a, b, is_chained):
    """For each C function of two numbers: the least time of a call, from alternating runs. Chained calls wait for each other."""
    fields = {"declarations": "\n".join(sources.values()), "names": ", ".join(sources), "a": a, "b": b}
    fields |= {"chain": "0*sum", "next": "value"} if is_chained else {"chain": "0", "next": "sum + value"}
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "t.c").write_text(TIMER % fields)
        subprocess.run(["cc", "-O2", "t.c", "-o", "t", "-lm"], cwd=folder, check=True)
        times = subprocess.run(["./t"], cwd=folder, capture_output=True, text=True).stdout.split()
    return dict(zip(sources, map(float, times), strict=True))


def _colebrook(problem, options):
    result = dc.approximate(
        truth_of(problem), domain_of(problem), max_error=1e-4, random_state=options.seed, **budget(options)
    )
    return {"summary": result.summary(), "code": result.model.to_c("ours")}


def speed(options):
    """Colebrook's equation at 0.01%, against three of Newton's steps."""
    options.names = ["colebrook"]
    run = kept(options, "speed", _colebrook, problems(options)["colebrook"])
    print(run["summary"])
    inputs = "4e3*pow(2.5e4, drand48())", "1e-6*pow(5e4, drand48())"
    for is_chained in (False, True):
        times = _nanoseconds({"ours": run["code"], "newton": NEWTON}, *inputs, is_chained)
        print(
            f"{'Chained' if is_chained else 'Independent'} calls: "
            f"{times['ours']:.1f} ns, against {times['newton']:.1f} for Newton's steps"
        )


def times(options):
    """What one operation takes in C, in additions. Each is timed in a chain of four, less the chain without it."""
    calls = "sqrt exp log log2 log10 log1p sin cos tan atan asin acos tanh sinh cosh asinh atanh cbrt erf erfc".split()
    codes = {"nothing": "x", "add": "x + b", "mul": "x*b", "div": "b/x", "pow": "pow(x, b)"} | {
        name: f"{name}(x)" for name in calls
    }
    sources = {
        f"time_{name}": f"double time_{name}(double a, double b) {{ double x = a; {f'x = 0.1*({code}) + a; ' * 4} return x; }}"
        for name, code in codes.items()
    }
    for is_chained in (False, True):
        found = _nanoseconds(sources, "0.4 + 0.3*drand48()", "0.1 + 0.1*drand48()", is_chained)
        unit = found["time_nothing"] / 8
        print(
            ", ".join(
                f"{name} {(found[f'time_{name}'] - found['time_nothing']) / 4 / unit:.1f}" for name in codes
            ),
            f"; unit {unit:.2f} ns",
        )


def main():
    parts = {part.__name__: part for part in (published, classical, few_calls, ablation, speed, times)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=list(parts))
    parser.add_argument("--data-dir")
    parser.add_argument("--results", default="results/approximations")
    parser.add_argument("--names", nargs="+")
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--evaluations", type=int)
    parser.add_argument(
        "--points", type=int, default=1_000_000, help="on which the reported error is checked"
    )
    parser.add_argument("--costs", type=int, nargs="+", default=(6, 10, 16), help="for the part classical")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    warnings.filterwarnings("ignore", "No formula was found")
    for name in options.parts:
        parts[name](options)


if __name__ == "__main__":
    main()
