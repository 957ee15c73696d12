import random
import subprocess
import sys
from pathlib import Path

import numpy as np
from hypothesis import strategies as st

import deap_conls as dc
from deap_conls.trees.functions import BUILT_IN
from deap_conls.trees.individuals import Individual

ROOT = Path(__file__).parents[1]
SAMPLES = ROOT / "tests" / "samples"
seeds = st.integers(0, 2**32)


def random_tree(seed, functions=tuple(BUILT_IN), max_length=15, columns=("a", "b")):
    random.seed(seed)
    pset = dc.primitive_set(columns, functions, constant_range=(-2, 3))
    return Individual(dc.genPTC2(pset, max_length, 6)), pset


def tree(text, pset):
    return dc.Model.parse(text, pset.columns).to_individual(pset)


def noisy_rows(rows=60):
    rng = np.random.default_rng(1)
    X = rng.uniform(-2, 2, (rows, 3))
    return X, X[:, 0] * X[:, 1] + np.sin(2 * X[:, 2]) + 0.1 * rng.normal(size=rows)


def snapshot(population):
    return [(str(ind), ind.fitness.values) for ind in population]


def python(code, **options):
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout
