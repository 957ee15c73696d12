"""Systems of differential equations, beside PySINDy, and fits to measured series. Finished runs are kept, so it resumes.

python benchmarks/dynamics.py --data-dir DIR [--entrants ours pysindy] [--noises 0 0.05] [PART ...]
"""

import argparse
import json
import time
import warnings
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import sympy
from race_entrants import budget_of
from scipy.integrate import odeint
from sklearn.metrics import r2_score

import deap_conls as dc
from deap_conls.dynamics.rivals import terms_in

PINENE = {
    "y1": "-(k1 + k2)*y1",
    "y2": "k1*y1",
    "y3": "k2*y1 - (k3 + k4)*y3 + k5*y5",
    "y4": "k3*y3",
    "y5": "k4*y3 - k5*y5",
}
# The textbook's equations, and the columns of the time and the run.
TEXTBOOK = {
    "lynx_hare": ({"hare": "a*hare - b*hare*lynx", "lynx": "d*hare*lynx - c*lynx"}, "year", None),
    "us_population": ({"population": "r*population*(1 - population/K)"}, "year", None),
    "tumour_lung": ({"volume": "volume*(a - b*log(volume))"}, "day", "mouse"),
}
# For the check of the rivals' probabilities: the equations, the start, and the length of the run.
LAWS = {
    "logistic": ({"x": "0.8*x - 0.08*x**2"}, [1], 8),
    "cooling": ({"x": "6.2 - 0.3*x"}, [80], 10),
    "dimerization": ({"x": "-0.15*x**2"}, [5], 10),
    "tank": ({"x": "-0.3*sqrt(x)"}, [4], 10),
    "predation": ({"x": "0.55*x - 0.028*x*y", "y": "0.024*x*y - 0.8*y"}, [33, 6], 20),
    "epidemic": ({"x": "-0.8*x*y", "y": "0.8*x*y - 0.25*y"}, [0.97, 0.03], 20),
}


def ours(times, states, start, options):
    table = pd.DataFrame(states).add_prefix("x").assign(t=times)
    system = dc.DynamicsRegressor(**budget_of(options)).fit(table).system_
    return system.simulate(start, times).to_numpy(), f"{system:.3}"


def pysindy(times, states, start, _):
    """On rescaled states: degrees 1 to 3, five thresholds and two kinds of differences, picked by the BIC of the simulation."""
    import pysindy as ps

    sizes, trials = np.abs(states).max(axis=0), []
    for degree in (1, 2, 3):
        for threshold in (0.01, 0.03, 0.1, 0.3, 1.0):
            for differences in (ps.FiniteDifference(), ps.SmoothedFiniteDifference()):
                library = ps.PolynomialLibrary(degree)
                model = ps.SINDy(ps.STLSQ(threshold), library, differences).fit(states / sizes, t=times)

                def simulate(first, weights=model.coefficients(), powers=library.powers_):  # noqa: B008
                    return sizes * odeint(
                        lambda x, _: weights @ np.prod(x**powers, axis=1), first / sizes, times, mxstep=500
                    )

                error = np.nan_to_num(np.mean(((simulate(states[0]) - states) / sizes) ** 2), nan=np.inf)
                trials.append(
                    (
                        states.size * np.log(error)
                        + np.log(states.size) * np.count_nonzero(model.coefficients()),
                        simulate,
                    )
                )
    return min(trials, key=lambda trial: trial[0])[1](np.array(start)), ""


def one_system(entrant, entry, noise, options):
    rates = sympy.lambdify(
        [sympy.symbols(entry["states"]), sympy.Symbol("t")], list(map(sympy.parse_expr, entry["equations"]))
    )
    times = np.linspace(*entry["t_span"], 150)
    seen, unseen = (
        odeint(rates, start, times, rtol=1e-11, atol=1e-12, mxstep=10**5) for start in entry["initial"]
    )
    seen = seen * (1 + noise * np.random.default_rng(0).normal(size=seen.shape))
    try:
        simulated, text = entrant(times, seen, entry["initial"][1], options)
    except ValueError as error:
        return {"solved": False, "system": str(error)}
    is_finite = np.isfinite(simulated).all() and np.abs(simulated).max() < 1e100
    return {
        "solved": bool(is_finite and r2_score(unseen, simulated, multioutput="variance_weighted") > 0.9),
        "system": text,
    }


def odebench(options):
    entries = json.loads((Path(options.data_dir) / "odebench.json").read_text())
    for entrant in options.entrants:
        for noise in options.noises:
            missed = []
            for name, entry in entries.items():
                path = Path(options.results) / f"{entrant}.{name}.{noise:g}.json"
                if not path.exists():
                    path.parent.mkdir(parents=True, exist_ok=True)
                    path.write_text(
                        json.dumps(
                            one_system({"ours": ours, "pysindy": pysindy}[entrant], entry, noise, options)
                        )
                    )
                missed += [] if json.loads(path.read_text())["solved"] else [name[-2:]]
            print(
                f"{entrant}, noise {noise:g}: {len(entries) - len(missed)} of {len(entries)}; missed",
                *missed,
                flush=True,
            )


def series(name, options):
    return pd.read_csv(Path(options.data_dir) / "series" / f"{name}.csv")


def known(options):
    pinene, subject = series("pinene", options), series("theophylline", options).query("subject == 1")
    dosed = {"A": "-ka*A", "conc": "ka*A/V - ke*conc"}
    for name, arguments, initial in (
        ("pinene", (PINENE, pinene), dict(pinene.iloc[0].drop("t"))),
        ("lynx_hare", (TEXTBOOK["lynx_hare"][0], series("lynx_hare", options), "year"), None),
        ("theophylline", (dosed, subject, "time"), {"A": "dose", "conc": 0}),
    ):
        started = time.perf_counter()
        fit = dc.fit_dynamics(*arguments, initial=initial, loss="squared_error")
        print(f"{name}: RSS {fit.rss:.6g} in {time.perf_counter() - started:.1f} s", flush=True)


def root_mean_square(fit, table, time_column, run):
    errors = []
    for label, rows in table.groupby(run) if run else [("", table)]:
        simulated = fit.simulate(fit.initial.loc[str(label)], rows[time_column])
        errors.append(simulated.to_numpy() - rows[list(simulated)].to_numpy())
    return float(np.sqrt(np.mean(np.concatenate(errors) ** 2)))


def found(options):
    for name, (equations, time_column, run) in TEXTBOOK.items():
        table = series(name, options)
        regressor = dc.DynamicsRegressor(time_column, run=run, **budget_of(options)).fit(table)
        fits = regressor.fit_, dc.fit_dynamics(equations, table, time_column, run=run)
        error, length = (
            a / b
            for a, b in zip(
                *(
                    (root_mean_square(f, table, time_column, run), sum(m.length for m in f.system.values()))
                    for f in fits
                ),
                strict=True,
            )
        )
        print(
            f"{name}: {error:.2f} times the textbook's error, {length:.2f} times its length\n{fits[0].system:.3}",
            flush=True,
        )
        for rival in regressor.rivals().head(5).itertuples():
            print(f"{rival.probability:5.0%}  {rival.system:.3}".replace("\n", "; "))


def rivals_of_a_law(name, seed, options):
    """Each rival's probability, and whether it has the terms of the law."""
    equations, start, span = LAWS[name]
    law, rng = dc.System(equations), np.random.default_rng(seed)
    table = law.simulate(start, np.linspace(0, span, 12 * len(start)))
    table += (0.02, 0.05, 0.1)[seed % 3] * table.std().to_numpy() * rng.normal(size=table.shape)
    rivals = dc.DynamicsRegressor(random_state=seed, **budget_of(options)).fit(table.reset_index()).rivals()
    return [(rival.probability, terms_in(rival.system) == terms_in(law)) for rival in rivals.itertuples()]


def rivals(options):
    rows = []
    for seed, name in product(range(options.seeds), LAWS):
        path = Path(options.results) / f"rivals.{name}.{seed}.json"
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(json.dumps(rivals_of_a_law(name, seed, options)))
        rows += [(path.stem, *rival) for rival in json.loads(path.read_text())]
    frame = pd.DataFrame(rows, columns=["search", "probability", "is_law"])
    by_probability = frame.groupby(pd.cut(frame["probability"], [0, 0.1, 0.3, 0.7, 1]), observed=True)
    print(by_probability[["probability", "is_law"]].mean().round(2).assign(rivals=by_probability.size()))
    searches = frame.groupby("search")["is_law"]
    print(f"Of {searches.ngroups} searches, the law is first in {searches.first().sum()}", end=" ")
    print(f"and among the rivals in {searches.any().sum()}.", flush=True)


def silverbox(options):
    runs = series("silverbox", options).set_index("run")
    train, test = runs.loc["train"], runs.loc["test"]
    searched = dc.DynamicsRegressor(inputs=["u"], order=2, max_time=options.seconds).fit(train).fit_
    linear = dc.fit_dynamics({"y": "c + g*u - a*y - d*y'"}, train, inputs=["u"], order=2)
    for name, fit in (("found", searched), ("linear", linear)):
        errors = fit.simulate([test["y"].iloc[0], 0], test["t"], test)["y"].to_numpy() - test["y"]
        print(
            f"silverbox, {name}: RMSE {np.sqrt(np.mean(errors[100:] ** 2)):.5f} on the test run; {fit.system:.3}",
            flush=True,
        )


def main():
    parts = {part.__name__: part for part in (odebench, known, found, rivals, silverbox)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--data-dir", required=True)
    parser.add_argument("--results", default="results/dynamics")
    parser.add_argument("--entrants", nargs="+", default=("ours",), choices=("ours", "pysindy"))
    parser.add_argument("--noises", nargs="+", type=float, default=(0.0, 0.05))
    parser.add_argument(
        "--evaluations",
        type=int,
        help="for odebench, found and rivals, a budget of work in place of --seconds",
    )
    parser.add_argument("--seeds", type=int, default=12, help="for rivals, the draws of each law")
    parser.add_argument("--seconds", type=float, default=20)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    for name in options.parts:
        parts[name](options)


if __name__ == "__main__":
    main()
