"""Loads a problem by name."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from ..data.tables import make_table
from .generators import GENERATORS as THESIS_GENERATORS
from .standard_problems import STANDARD_GENERATORS

GENERATORS = THESIS_GENERATORS | STANDARD_GENERATORS
# Rows in all, training rows, and credit.
MEASURED = {
    "Tower": (4999, 3136, "Vladislavleva et al. 2009"),
    "Chemical": (1066, 711, "White et al. 2013"),
    "Housing": (506, 337, "Harrison and Rubinfeld 1978"),
}


@dataclass(frozen=True, eq=False)
class Problem:
    """The training and test rows of a benchmark problem.

    `problems.load` returns one, and `experiment` also takes those that you make. The arguments become its
    attributes.

    Parameters
    ----------
    name
        The name under which an experiment reports the problem.
    X_train, y_train
        The inputs and the target that an algorithm gets.
    X_test, y_test
        The inputs and the target on which its formula is tested.
    """

    name: str
    X_train: pd.DataFrame
    y_train: pd.Series
    X_test: pd.DataFrame
    y_test: pd.Series


def names() -> list[str]:
    """List the names that `problems.load` knows, family by family."""

    def family_and_number(name: str) -> tuple[str, int]:
        family = name.rstrip("0123456789")
        return family, int(name.removeprefix(family) or 0)

    return [*sorted(GENERATORS, key=family_and_number), *MEASURED]


def canonical_name(name: str) -> str:
    def key(text: str) -> str:
        return re.sub(r"[\s_-]", "", text).lower()

    # Chapter 4 calls Friedman-1 just Friedman.
    known = {key(known): known for known in names()} | {"friedman": "Friedman-1"}
    if key(name) not in known:
        raise ValueError(f"Unknown problem {name!r}. Choose from {', '.join(names())}.")
    return known[key(name)]


def load(name: str, seed: int = 0, data_dir: str | os.PathLike[str] | None = None) -> Problem:
    """Load a benchmark problem of the thesis, or of Nguyen, Keijzer, Korns or Vladislavleva.

    Parameters
    ----------
    name
        One of `problems.names`. Case, spaces, hyphens and underscores do not matter.
    seed
        The seed from which the rows and the noise of a synthetic problem are drawn.
    data_dir
        The folder with `tower.csv`, `chemical.csv` or `housing.csv`, each with a header and the target last.
        These three measured problems are not shipped with the package.

    Returns
    -------
    Problem
        The training and test rows, as DataFrames and Series.

    Examples
    --------
    >>> load("Poly-10").X_train.shape
    (250, 10)
    """
    name = canonical_name(name)
    if name in MEASURED:
        return _read(name, data_dir)
    generator, rng = GENERATORS[name], np.random.default_rng(seed)
    parts = []
    for sample in (generator.train, generator.test):
        X = sample(rng)
        y = generator.target(*X.T) + generator.noise * rng.normal(size=len(X))
        parts += [pd.DataFrame(X, columns=[f"x{i + 1}" for i in range(X.shape[1])]), pd.Series(y, name="y")]
    return Problem(name, *parts)


def _read(name: str, data_dir: str | os.PathLike[str] | None) -> Problem:
    rows, training_rows, credit = MEASURED[name]
    file_name = f"{name.lower()}.csv"
    files = [] if data_dir is None else [p for p in Path(data_dir).glob("*") if p.name.lower() == file_name]
    if not files:
        raise FileNotFoundError(
            f"{name} ({credit}) is not shipped with deap_conls. It comes with HeuristicLab's regression "
            f"problem instances, at https://github.com/heal-research/HeuristicLab. Save it as {file_name}, "
            "with a header and the target last, and name its folder as data_dir (--data-dir)."
        )
    from ..data.table_files import read_table

    frame = read_table(files[0]).frame.reset_index(drop=True)
    if len(frame) != rows:
        raise ValueError(f"{files[0]} has {len(frame)} rows, but the thesis's {name} has {rows}.")
    X, y = frame.iloc[:, :-1], frame.iloc[:, -1]
    make_table(X, y)
    X, y = X.astype(float), y.astype(float)
    return Problem(name, X[:training_rows], y[:training_rows], X[training_rows:], y[training_rows:])
