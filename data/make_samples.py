"""Writes the sample tables: textbook laws on random inputs, with noise."""

from pathlib import Path

import numpy as np
import pandas as pd

import deap_conls as dc

here, rng = Path(__file__).parent, np.random.default_rng(0)

pipes = pd.DataFrame(
    {"Re": rng.uniform(1e4, 1e5, 200), "Pr": rng.uniform(0.7, 50, 200), "length": rng.uniform(1, 5, 200)}
)
pipes["Nu"] = 0.023 * pipes["Re"] ** 0.8 * pipes["Pr"] ** 0.4 + rng.normal(0, 3, 200)
pipes.to_csv(here / "heat_transfer.csv", index=False, float_format="%.5g")

problem = dc.problems.load("F2")
problem.X_train.assign(y=problem.y_train).to_csv(here / "f2.csv", index=False)
