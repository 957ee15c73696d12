"""What searchPGE recovers with its default budget, and searchFFX beside the ffx package.

python benchmarks/deterministic.py pge
python benchmarks/deterministic.py ffx --data-dir DIR
"""

import argparse
import time
import warnings

import numpy as np
from race_scoring import read_formula, recovers
from race_tasks import Law, Variable

import deap_conls as dc

FIVE, FOUR, TWO = (
    dict.fromkeys(names, bounds) for names, bounds in (("abcde", (-5, 5)), ("abcd", (-5, 5)), ("ab", (-3, 3)))
)


def law(formula, ranges):
    return Law(formula, [Variable(name, *span) for name, span in ranges.items()])


# Each law with its number of training rows.
LAWS = {
    "Nguyen-7": (law("log(a + 1) + log(a**2 + 1)", {"a": (0, 2)}), 20),
    "F1": (law("a + b + (c - 2)**2 + d*e", FIVE), 100),
    "F2": (law("10*sin(a) + b + c*d + d*e", FIVE), 100),
    "F4": (law("log((a + b)**2)", FOUR), 100),
    "F5": (law("(a + b)**2*(c + d)", FOUR), 100),
    "Keijzer-12": (law("a**4 - a**3 + b**2/2 - b", TWO), 200),
    "Keijzer-13": (law("6*sin(a)*cos(b)", TWO), 200),
    "Keijzer-14": (law("8/(2 + a**2 + b**2)", TWO), 200),
    "Keijzer-15": (law("a**3/5 + b**3/2 - b - a", TWO), 200),
    "Kepler": (law("365.25*a**1.5", {"a": (0.39, 9.5)}), 6),
    "saturation": (law("7.3*a/(0.42 + a)", {"a": (0.05, 5)}), 500),
    "rational": (law("(1.7 + 0.6*a)/(2.2 + b**2)", {"a": (0, 4), "b": (-2, 3)}), 500),
    "decay": (law("4.1*exp(-0.73*a) + 1.9", {"a": (0, 6)}), 500),
    "damped": (law("2.6*b*exp(-1.4*a)", {"a": (0, 3), "b": (1, 4)}), 500),
}


def timed(function, *arguments):
    started = time.perf_counter()
    return function(*arguments), time.perf_counter() - started


def pge():
    for name, (truth, rows) in LAWS.items():
        X, y = truth.sample(np.random.default_rng(0))
        front, seconds = timed(dc.searchPGE, X[:rows], y[:rows])
        print(
            f"| {name} | {recovers(read_formula(str(front.pick())), truth)} | {seconds:.1f} s | {front.pick():.4} |",
            flush=True,
        )
    rng = np.random.default_rng(0)
    print(
        f"Whole budget, 500 rows of noise: {timed(dc.searchPGE, rng.uniform(1, 2, (500, 3)), rng.normal(size=500))[1]:.1f} s"
    )


def ffx(data_dir):
    import ffx as package
    from sklearn.exceptions import ConvergenceWarning

    # The package would print a thousand of these.
    warnings.simplefilter("ignore", ConvergenceWarning)

    for name in ("Housing", "Chemical", "Tower"):
        problem = dc.problems.load(name, data_dir=data_dir)
        X, y, X_test, y_test = (
            np.array(part) for part in (problem.X_train, problem.y_train, problem.X_test, problem.y_test)
        )
        front, seconds = timed(dc.searchFFX, X, y)
        table = front.validate(X_test, y_test).to_frame()
        ours = dict(zip(table["bases"], table["validation_nmse"], strict=True))
        # The package filters its models by their error on the second pair, so that is the training rows too.
        models, their_seconds = timed(package.run, X, y, X, y, list(problem.X_train))
        theirs = {
            model.numBases(): np.mean((model.simulate(X_test) - y_test) ** 2) / y_test.var()
            for model in models
        }
        cells = [
            " / ".join(f"{errors[max(n for n in errors if n <= most)]:.3f}" for errors in (ours, theirs))
            for most in (2, 5, 10, 15, 20, 30, 40)
        ]
        print(
            f"| {name} | {seconds:.1f} / {their_seconds:.0f} | {' | '.join(cells)} | {front.pick().nmse(X_test, y_test):.3f} |",
            flush=True,
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("search", choices=("pge", "ffx"))
    parser.add_argument("--data-dir")
    options = parser.parse_args()
    pge() if options.search == "pge" else ffx(options.data_dir)
