"""The problems of the race: laws to recover and tables to predict."""

import json
import zlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import sympy

TRAINING_ROWS = 500
FIXED_SPLITS = {"tower": 3136, "chemical": 711, "housing": 337}
RANDOM_SPLITS = ("yacht", "energy_heating", "1028_SWD", "1089_USCrime", "192_vineyard", "210_cloud")
TABLES = (*FIXED_SPLITS, *RANDOM_SPLITS)
DISCOVERIES = ("kepler", "hubble", "leavitt")


@dataclass
class Law:
    formula: str
    ranges: dict

    @property
    def expression(self):
        names = {name: sympy.Symbol(name) for name in self.ranges}
        return sympy.parse_expr(self.formula, names)

    def sample(self, rng, wider=False):
        columns = {}
        for name, (low, high) in self.ranges.items():
            if wider:
                margin = (high - low) / 8
                # A positive quantity stays positive.
                low, high = (low - margin if low <= 0 or low > margin else low / 1.25), high + margin
            columns[name] = rng.uniform(low, high, TRAINING_ROWS)
        with np.errstate(all="ignore"):
            y = sympy.lambdify([sympy.Symbol(n) for n in columns], self.expression)(*columns.values())
        X = pd.DataFrame({f"x{i}": column for i, column in enumerate(columns.values())})
        return X[np.isfinite(y)], y[np.isfinite(y)]


def laws(suite, data_dir):
    if suite == "feynman":
        entries = json.loads((Path(data_dir) / "feynman.json").read_text())
        return {
            name.removeprefix("feynman_"): Law(
                entry["formula"], {v["name"]: (v["low"], v["high"]) for v in entry["variables"]}
            )
            for name, entry in entries.items()
        }
    entries = json.loads(Path(__file__).with_name("textbook_laws.json").read_text())
    return {name: Law(*entry) for name, entry in entries.items()}


def law_rows(name, law, noise, seed):
    rng = np.random.default_rng([zlib.crc32(name.encode()), seed])
    X, y = law.sample(rng)
    return X, y + noise * y.std() * rng.normal(size=len(y))


def whole_table(name, data_dir):
    frame = pd.read_csv(Path(data_dir) / f"{name}.csv").astype(float)
    X, y = frame.iloc[:, :-1], frame.iloc[:, -1].to_numpy()
    return X.set_axis([f"x{i}" for i in range(X.shape[1])], axis=1), y


def table_rows(name, data_dir, extrapolate, seed):
    """Training and test rows. To extrapolate, the top fifth of one input is held out."""
    X, y = whole_table(name, data_dir)
    if extrapolate:
        varied = X.loc[:, X.nunique() >= min(10, X.nunique().max())]
        ranked = varied.corrwith(pd.Series(y)).abs().sort_values(ascending=False).index
        # Each seed holds out another of the inputs that matter most.
        order = np.argsort(X[ranked[seed % len(ranked)]].to_numpy(), kind="stable")
        cut = len(y) * 4 // 5
    elif name in FIXED_SPLITS:
        order, cut = np.arange(len(y)), FIXED_SPLITS[name]
    else:
        order, cut = np.random.default_rng(seed).permutation(len(y)), len(y) * 3 // 4
    train, test = np.sort(order[:cut]), np.sort(order[cut:])
    return X.iloc[train], y[train], X.iloc[test], y[test]
