"""The least training error within 15, 30 and 60 sympy nodes, against time and beside Operon. It resumes.

python benchmarks/fronts.py --data-dir DIR [--seconds 10 60] [--entrants ours operon]
"""

import argparse
import json
import warnings
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import race_entrants
import sympy
from race_scoring import read_formula, size
from race_tasks import table_rows

TABLES = ("yacht", "energy_heating", "tower", "tables/numeric/gas_turbine_nox")
SIZES = (15, 30, 60)


def front_of(entrant, X, y, budget, seed):
    if entrant == "operon":
        regressor = race_entrants.fitted_operon(X, y, budget["max_time"], seed)
        texts = (
            regressor.get_model_string(entry["tree"], 40, list(X.columns))
            for entry in regressor.pareto_front_
        )
        return list(map(read_formula, texts))
    return [
        model.to_sympy().doit() for model in race_entrants.enter(entrant, X, y, budget, seed).regressor.front_
    ]


def least_errors(formulas, X, y):
    def nmse(formula):
        values = sympy.lambdify(sympy.symbols(list(X.columns)), formula)(*X.to_numpy().T)
        return float(np.nan_to_num(np.mean(np.abs(values - y) ** 2) / y.var(), nan=np.inf))

    scored = [(size(formula), nmse(formula)) for formula in formulas]
    return [min((error for nodes, error in scored if nodes <= most), default=1.0) for most in SIZES]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-dir", required=True)
    parser.add_argument("--results", default="results/fronts")
    parser.add_argument("--entrants", nargs="+", default=("ours", "operon"))
    parser.add_argument("--seconds", nargs="+", type=int, default=(10, 60))
    parser.add_argument("--evaluations", nargs="+", type=int, help="budgets of work in place of --seconds")
    parser.add_argument("--seeds", type=int, default=1)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    columns, limit = {}, "max_evaluations" if options.evaluations else "max_time"
    for entrant in options.entrants:
        for amount in options.evaluations or options.seconds:
            for name, seed in product(TABLES, range(options.seeds)):
                path = Path(options.results) / f"{entrant}.{Path(name).name}.{amount}.{seed}.json"
                if not path.exists():
                    X, y, _, _ = table_rows(name, options.data_dir, False, 0)
                    path.parent.mkdir(parents=True, exist_ok=True)
                    front = front_of(entrant, X, y, {limit: amount}, seed)
                    path.write_text(json.dumps(least_errors(front, X, y)))
                errors = zip(SIZES, json.loads(path.read_text()), strict=True)
                columns.setdefault(f"{entrant}, {limit}={amount}", {}).update(
                    {(Path(name).name, seed, n): e for n, e in errors}
                )
    frame = pd.DataFrame(columns)
    print(frame.to_string(float_format="{:.4g}".format))
    print(
        "Geometric mean, relative to the first column:",
        *np.exp(np.log(frame.div(frame.iloc[:, 0], axis=0)).mean()).round(3),
    )


if __name__ == "__main__":
    main()
