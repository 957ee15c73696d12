"""Fits of known systems without start values, and the coverage of their intervals. Finished runs are kept, so it resumes.

python benchmarks/known_systems.py --data-dir DIR [--runs 200] [odebench] [theophylline] [coverage]
"""

import argparse
import json
import re
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import sympy
from scipy.integrate import odeint
from scipy.optimize import least_squares

import deap_conls as dc

# A number with a decimal point. Whole numbers, as in 1 - x and x**2, are part of the form.
NUMBER = re.compile(r"(\(-)?\d+\.\d+(?(1)\))")


def kept(options, name, compute, *arguments):
    path = Path(options.results) / f"{name}.json"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(compute(*arguments)))
    return json.loads(path.read_text())


def with_parameters(entry):
    truth = {}

    def named(number):
        truth[name := f"p{len(truth)}"] = float(number[0].strip("()"))
        return name

    texts = [NUMBER.sub(named, text.replace("cot(", "1/tan(")) for text in entry["equations"]]
    return dict(zip(entry["states"], texts, strict=True)), truth


def one_system(entry, seed, is_rescaled):
    """Rescaled, each state and the time get a unit of their own, and the equations the factors that convert them."""
    rng, states = np.random.default_rng(seed), entry["states"]
    rates = sympy.lambdify(
        [sympy.symbols(states), sympy.Symbol("t")], list(map(sympy.parse_expr, entry["equations"]))
    )
    times = np.linspace(*entry["t_span"], 150)
    values = odeint(rates, entry["initial"][0], times, rtol=1e-11, atol=1e-12, mxstep=10**5)
    values = values * (1 + 0.02 * rng.normal(size=values.shape))
    equations, truth = with_parameters(entry)
    if is_rescaled:
        *units, tick = (10 ** rng.uniform(-9, 9, len(states) + 1)).tolist()
        values, times, by_state = values * units, times * tick, dict(zip(states, units, strict=True))
        equations = {
            state: f"{by_state[state] / tick!r}*({re.sub(r'x_[0-9]', lambda x: f'({x[0]}/{by_state[x[0]]!r})', text)})"
            for state, text in equations.items()
        }
    table = pd.DataFrame(values, columns=states).assign(t=times)
    started = time.process_time()
    try:
        fit = dc.fit_dynamics(equations, table, loss="by_state")
    except ValueError as error:
        return {
            "reached": False,
            "error": str(error),
            "seconds": time.process_time() - started,
            "converged": False,
        }
    seconds = time.process_time() - started
    # The yardstick is the nearest optimum downhill from the truth, with no search for starts.
    shooting = fit._shooting
    true_start = np.array(entry["initial"][:1]) * (units if is_rescaled else 1)
    start = shooting.unknowns(np.array([truth[name] for name in shooting.equations.parameters]), true_start)
    with np.errstate(all="ignore"):
        best = shooting.regression.descend(start, 30, 1e-6)[0]
        excess = shooting.regression.nats(fit._values) - shooting.regression.nats(best)
    return {"reached": bool(excess < 0.5), "excess": excess, "seconds": seconds, "converged": fit.converged}


def odebench(options):
    entries = json.loads((Path(options.data_dir) / "odebench.json").read_text())
    for kind in options.kinds:
        found = {
            name[-2:]: kept(options, f"{name}.{kind}", one_system, entry, seed, kind == "rescaled")
            for seed, (name, entry) in enumerate(entries.items())
        }
        missed = [
            name + "(called converged)" * own["converged"]
            for name, own in found.items()
            if not own["reached"]
        ]
        seconds = [own["seconds"] for own in found.values()]
        print(
            f"{kind}: {len(found) - len(missed)} of {len(found)}, in a median of {np.median(seconds):.2f} s",
            f"and at most {max(seconds):.1f} s; missed",
            *missed,
            flush=True,
        )


def theophylline(options):
    table = pd.read_csv(Path(options.data_dir) / "series" / "theophylline.csv")
    doses = table.groupby("subject", as_index=False)["dose"].first().rename(columns={"dose": "amount"})
    for by_run in (["ka", "ke", "V"], ["ka"]):
        started = time.process_time()
        fit = dc.fit_dynamics(
            {"gut": "-ka*gut", "A": "ka*gut - ke*A"},
            table,
            "time",
            run="subject",
            by_run=by_run,
            doses=doses.assign(time=0, state="gut"),
            observed={"conc": "A/V"},
            initial={"gut": 0, "A": 0},
        )
        seconds = time.process_time() - started
        own = pd.factorize(table["subject"])[0]

        def residuals(logs, by_run=by_run, own=own):
            ka, ke, V = (
                row[own * (name in by_run)]
                for name, row in zip(("ka", "ke", "V"), np.exp(logs).reshape(3, -1), strict=True)
            )
            t = table["time"]
            return table["dose"] * ka / V / (ka - ke) * (np.exp(-ke * t) - np.exp(-ka * t)) - table["conc"]

        closed = 2 * least_squares(residuals, np.log([1.5, 0.08, 0.5]).repeat(own.max() + 1)).cost
        print(f"by run {by_run}: RSS {fit.rss:.6f} in {seconds:.1f} s; closed form {closed:.6f}", flush=True)


def dosed_twice(t, ka=1.2, ke=0.25, V=8.0):
    since = np.maximum(t[:, None] - [0, 6], 0)
    return 100 * ka / V / (ka - ke) * (np.exp(-ke * since) - np.exp(-ka * since)).sum(axis=1)


def logistic(t, r=0.8, K=50.0):
    return K / (1 + (K / 2 - 1) * np.exp(-r * t))


def one_draw(kind, seed):
    """Whether each parameter's interval holds, and the band early, in the middle and late."""
    rng, t, at = np.random.default_rng(seed), np.linspace(0.5, 14, 28), np.array([2.2, 7.1, 12.3])
    if kind == "doses":
        name, curve, truth = "c", dosed_twice, {"ka": 1.2, "ke": 0.25, "V": 8.0}
        fit = dc.fit_dynamics(
            {"gut": "-ka*gut", "A": "ka*gut - ke*A"},
            {"t": t, "c": curve(t) + 0.3 * rng.normal(size=len(t))},
            doses={"t": [0, 6], "state": "gut", "amount": 100},
            observed={"c": "A/V"},
            initial={"gut": 0, "A": 0},
            bounds={"ka": (0.55, None), "ke": (0, 0.55)},
        )
    else:
        name, curve, truth = "x", logistic, {"r": 0.8, "K": 50.0, "x(0)": 2.0}
        table = {"t": t, "x": curve(t) * (1 + 0.05 * rng.normal(size=len(t)))}
        fit = dc.fit_dynamics({"x": "r*x*(1 - x/K)"}, table, initial_time=0)
    intervals, band = fit.parameter_intervals(0.9), fit.simulate(None, at, level=0.9)
    holds = {key: bool(intervals[key][0] < value < intervals[key][1]) for key, value in truth.items()}
    inside = (band[f"{name}_lower"] < curve(at)) & (curve(at) < band[f"{name}_upper"])
    return holds | {f"band at {when:g}": bool(own) for when, own in inside.items()}


def coverage(options):
    for kind in ("doses", "logistic"):
        draws = [kept(options, f"{kind}/{seed}", one_draw, kind, seed) for seed in range(options.runs)]
        print(kind, pd.DataFrame(draws).mean().round(3).to_dict(), flush=True)


def main():
    parts = {part.__name__: part for part in (odebench, theophylline, coverage)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--data-dir", required=True)
    parser.add_argument("--results", default="results/known_systems")
    parser.add_argument("--kinds", nargs="+", default=("plain", "rescaled"), choices=("plain", "rescaled"))
    parser.add_argument("--runs", type=int, default=200)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    for name in options.parts:
        parts[name](options)


if __name__ == "__main__":
    main()
