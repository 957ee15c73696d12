"""The problems of the race: laws to recover and tables to predict."""

import json
import zlib
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import sympy

TRAINING_ROWS = 500
FEW_ROWS, FEW_ROWS_NOISE = 40, 0.03
ROWS_WITH_ONE_OUTLIER = 25
DISCOVERIES = ("kepler", "hubble", "leavitt")
RANDOM_SEEDS = range(30)
WIDE_COLUMNS, WIDE_TERMS = 100, range(2, 21, 2)
NOISE, OUTLIER_SHARE, STRAYS = 0.01, 0.03, 2


@dataclass
class Variable:
    name: str
    low: float
    high: float
    scale: str = "linear"
    sign: str = "pos"
    integer: bool = False
    unit: str = "1"

    def draw(self, rng, wider=False):
        low, high = self.low, self.high
        if wider:
            margin = (high - low) / 8
            # A positive quantity stays positive.
            low, high = (low - margin if low <= 0 or low > margin else low / 1.25), high + margin
        if self.scale == "log":
            values = np.exp(rng.uniform(np.log(low), np.log(high), TRAINING_ROWS))
        else:
            values = rng.uniform(low, high, TRAINING_ROWS)
        values = np.floor(values) if self.integer else values
        return values * rng.choice([-1, 1], TRAINING_ROWS) if self.sign == "both" else values


@dataclass
class Law:
    formula: str
    variables: list
    judged_by_relative_error: bool = False
    unit: str = "1"

    @property
    def expression(self):
        return sympy.parse_expr(self.formula, {v.name: sympy.Symbol(v.name) for v in self.variables})

    def sample(self, rng, wider=False, strays=0):
        """Stray columns are drawn like the first inputs, and have no effect."""
        columns = [variable.draw(rng, wider) for variable in self.variables]
        with np.errstate(all="ignore"):
            y = sympy.lambdify([sympy.Symbol(v.name) for v in self.variables], self.expression)(*columns)
        columns += [self.variables[i % len(self.variables)].draw(rng, wider) for i in range(strays)]
        X = pd.DataFrame({f"x{i}": column for i, column in enumerate(columns)})
        kept = (np.abs(y) > 1e-100) & (np.abs(y) < 1e100) if self.judged_by_relative_error else np.isfinite(y)
        return X[kept], y[kept]


def random_law(seed):
    """A formula of up to four variables from a grammar, which no rule can have been written for."""
    rng = np.random.default_rng([14, seed])
    symbols = sympy.symbols(f"v:{rng.integers(1, 5)}")

    def number():
        return sympy.Float(round(float(np.exp(rng.normal(0, 0.7))), 2))

    def draw(size):
        if size <= 1:
            return symbols[rng.integers(len(symbols))]
        if size == 2 or rng.random() < 0.35:
            a = draw(size - 1)
            shapes = (sympy.exp(-number() * a), sympy.sin(number() * a), sympy.log(number() + a**2), a**2)
            return (*shapes, 1 / (number() + a**2), sympy.sqrt(number() + a**2))[rng.integers(6)]
        left = int(rng.integers(1, size - 1))
        a, b = draw(left), draw(size - 1 - left)
        return (a + number() * b, a - number() * b, a * b, a * b, a / b)[rng.integers(5)]

    while True:
        expression = number() * draw(int(rng.integers(5, 11)))
        law = Law(
            str(expression),
            [Variable(s.name, 0.5, 4.0) for s in sorted(expression.free_symbols, key=str)],
            True,
        )
        y = law.sample(rng)[1] if law.variables else ()
        # Poles and overflows make a few rows decide everything.
        if len(y) == TRAINING_ROWS and 0 < np.abs(y - np.median(y)).max() < 8 * y.std():
            return law


def wide_law(terms):
    """A weighted sum of some of many columns."""
    rng = np.random.default_rng([15, terms])
    weights = rng.uniform(0.5, 3, terms) * rng.choice([-1, 1], terms)
    formula = " + ".join(f"{weight:.2f}*v{i}" for i, weight in enumerate(weights))
    return Law(formula, [Variable(f"v{i}", -2.0, 2.0) for i in range(WIDE_COLUMNS)], True)


@cache
def laws(collection, data_dir):
    if collection == "random":
        return {f"draw_{seed}": random_law(seed) for seed in RANDOM_SEEDS}
    if collection == "wide":
        return {f"sum_of_{terms}": wide_law(terms) for terms in WIDE_TERMS}
    if collection == "textbook":
        entries = json.loads(Path(__file__).with_name("textbook_laws.json").read_text())
        return {
            name: Law(formula, [Variable(variable, *span) for variable, span in ranges.items()])
            for name, (formula, ranges) in entries.items()
        }
    entries = json.loads((Path(data_dir) / f"{collection}.json").read_text())
    return {
        name.removeprefix(f"{collection}_"): Law(
            entry["formula"],
            [Variable(**v) for v in entry["variables"]],
            collection != "feynman",
            entry.get("unit", "1"),
        )
        for name, entry in entries.items()
    }


def law_rows(name, law, noise, seed):
    """`noise` is "" for none, "noisy", "relative" (which comes with stray columns), "outliers", "few" or "one_outlier"."""
    rng = np.random.default_rng([zlib.crc32(name.encode()), seed])
    X, y = law.sample(rng, strays=STRAYS * (noise == "relative"))
    deviation = y.std()
    if noise.startswith("few"):
        return X[:FEW_ROWS], y[:FEW_ROWS] + FEW_ROWS_NOISE * deviation * rng.normal(size=FEW_ROWS)
    if noise and noise != "units":
        y = y + NOISE * (np.abs(y) if noise == "relative" else deviation) * rng.normal(size=len(y))
    if noise == "one_outlier":
        y[0] += deviation * rng.uniform(1, 5) * rng.choice([-1, 1])
        return X[:ROWS_WITH_ONE_OUTLIER], y[:ROWS_WITH_ONE_OUTLIER]
    if noise == "outliers":
        rows = rng.choice(len(y), round(OUTLIER_SHARE * len(y)), replace=False)
        y[rows] += deviation * rng.uniform(1, 5, len(rows)) * rng.choice([-1, 1], len(rows))
    return X, y


def measured_tables(folder, data_dir):
    """SRBench's tables are "friedman", which are made from one family of formulas, and "srbench", the others."""
    if folder in ("srbench", "friedman"):
        names = sorted(p.name.removesuffix(".csv.gz") for p in (Path(data_dir) / "srbench").glob("*.csv.gz"))
        return [f"srbench/{name}" for name in names if ("_fri_" in name) == (folder == "friedman")]
    return [f"tables/{folder}/{p.stem}" for p in sorted((Path(data_dir) / "tables" / folder).glob("*.csv"))]


def published_medians(data_dir):
    """The median test R² that SRBench published in 2021, with a row for each table and a column for each method."""
    index = json.loads((Path(data_dir) / "srbench" / "index.json").read_text())
    return pd.DataFrame({name: entry["published"] for name, entry in index.items()}).T


def whole_table(name, data_dir):
    frame = pd.read_csv(Path(data_dir) / (f"{name}.csv.gz" if name.startswith("srbench/") else f"{name}.csv"))
    X, y = frame.iloc[:, :-1], frame.iloc[:, -1].to_numpy()
    X = X.astype(dict.fromkeys(X.select_dtypes("number"), float))
    return X.set_axis([f"x{i}" for i in range(X.shape[1])], axis=1), y


def table_rows(name, data_dir, extrapolate, seed):
    """Training and test rows. To extrapolate, the top fifth of one input is held out; of groups, every seventh row."""
    X, y = whole_table(name, data_dir)
    if extrapolate:
        varied = X.loc[:, X.nunique() >= min(10, X.nunique().max())]
        ranked = varied.corrwith(pd.Series(y)).abs().sort_values(ascending=False).index
        # Each seed holds out another of the inputs that matter most.
        order = np.argsort(X[ranked[seed % len(ranked)]].to_numpy(), kind="stable")
        cut = len(y) * 4 // 5
    elif "/grouped/" in name:
        order, cut = (
            np.argsort(np.arange(len(y)) % 7 == 3 - seed, kind="stable"),
            np.sum(np.arange(len(y)) % 7 != 3 - seed),
        )
    else:
        order, cut = np.random.default_rng(seed).permutation(len(y)), len(y) * 3 // 4
    train, test = np.sort(order[:cut]), np.sort(order[cut:])
    return X.iloc[train], y[train], X.iloc[test], y[test]
