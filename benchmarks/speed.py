"""Models a second beside Operon, with the thesis's GP, on one thread each.

python benchmarks/speed.py [--data-dir DIR] [--generations 30] [--repeats 3]
"""

import argparse
import random
import statistics
import time

import numpy as np
import pyoperon as operon
from pyoperon.sklearn import SymbolicRegressor

import deap_conls as dc
from deap_conls.thesis.generators import GENERATORS

ARITHMETIC = ("add", "sub", "mul", "div")
ALL_FUNCTIONS = (*ARITHMETIC, "sin", "cos", "exp", "log", "sqrt", "square")
POPULATION = 500


def poly10(rows):
    X = np.random.default_rng(0).uniform(-1, 1, (rows, 10))
    return X, GENERATORS["Poly-10"].target(*X.T)


def run_ours(X, y, functions, iterations, generations, seed, **options):
    """Models a second, and the mean length of the trees."""
    random.seed(seed)
    started = time.perf_counter()
    toolbox = dc.make_toolbox(X, y, functions, iterations=iterations, **{"solver": "compiled", **options})
    _, log = dc.eaElitist(toolbox.population(n=POPULATION), toolbox, 1.0, 0.25, generations)
    return log.evaluations / (time.perf_counter() - started), log[-1]["mean_length"]


def run_operon(X, y, functions, iterations, generations, seed, **options):
    regressor = SymbolicRegressor(
        allowed_symbols=",".join((*functions, "constant", "variable")),
        population_size=POPULATION,
        generations=generations,
        tournament_size=4,
        max_length=50,
        max_depth=10,
        initialization_method="ptc2",
        initialization_max_length=50,
        reinserter="replace-worst",
        optimizer_iterations=iterations,
        max_evaluations=10**12,
        random_state=seed,
        **options,
    )
    started = time.perf_counter()
    regressor.fit(np.array(X), np.array(y))  # it refuses read-only arrays
    seconds = time.perf_counter() - started
    lengths = [individual.Genotype.Length for individual in regressor.individuals_[:POPULATION]]
    return regressor.stats_["evaluation_count"] / seconds, statistics.mean(lengths)


def losses_on_identical_trees(X, y, functions, count=300):
    """Median NMSE after 10 iterations, on the same trees."""
    random.seed(0)
    toolbox = dc.make_toolbox(X, y, functions, solver="compiled")
    population, _ = dc.eaElitist(toolbox.population(n=count), toolbox, 1.0, 0.25, 12)
    # Evolved shapes with new numbers. Operon fits no scaling terms, so both get those as nodes.
    shapes = [
        [n if n.arity else n.with_number(random.uniform(0.5, 1.5)) for n in tree] for tree in population
    ]
    models = [dc.Model.from_individual(tree, toolbox.pset, X, y) for tree in shapes]
    trees = [model.to_individual(toolbox) for model in models if model.nmse(X, y) < 1]
    table = np.asfortranarray(np.column_stack([X, y]))
    dataset = operon.Dataset(table)
    *inputs, target = sorted(dataset.Variables, key=lambda variable: variable.Index)
    problem, rows, dispatch = operon.Problem(dataset), operon.Range(0, len(y)), operon.DispatchTable()
    problem.TrainingRange, problem.TestRange = rows, rows
    problem.Target, problem.InputHashes = target, [variable.Hash for variable in inputs]
    solver = operon.LMOptimizer(dispatch, problem, 10, 0)
    optimizer, rng = operon.CoefficientOptimizer(solver), operon.RandomGenerator(np.uint64(0))

    def operon_node(node):
        if node.arity:
            return operon.Node(getattr(operon.NodeType, node.name.title()))
        if not hasattr(node, "weight"):
            return operon.Node.Constant(node.number)
        leaf = operon.Node(operon.NodeType.Variable, inputs[node.column.position].Hash)
        leaf.Value = node.weight
        return leaf

    def operon_loss(tree):
        fitted, summary = optimizer(
            rng, operon.Tree([operon_node(node) for node in reversed(tree)]).UpdateNodes()
        )
        # Operon itself keeps new numbers only if they halve the error; here it gets every gain.
        if summary.FinalCost < 2 * summary.InitialCost:
            fitted.SetCoefficients(np.array(summary.FinalParameters, np.float32))
        with np.errstate(all="ignore"):
            r = np.corrcoef(operon.Evaluate(dispatch, fitted, dataset, rows).astype(float), y)[0, 1]
        return 1 - r * r if np.isfinite(r) else 1.0

    theirs = [operon_loss(tree) for tree in trees]
    ours = [min(1 - r2, 1.0) for (r2,) in toolbox.evaluate.func.evaluate_batch(trees)]
    return statistics.median(ours), statistics.median(theirs)


def alternate(first, second, repeats):
    """The medians of each one's results, and the median ratio of their speeds."""
    runs = [(first(seed), second(seed)) for seed in range(repeats)]
    return *np.median(runs, axis=0), statistics.median(a[0] / b[0] for a, b in runs)


def compare(functions, iterations, rows, generations, repeats):
    X, y = poly10(rows)
    setting = (X, y, functions, iterations)
    run_ours(*setting, 1, 0)
    ours, theirs, ratio = alternate(
        lambda seed: run_ours(*setting, generations, seed),
        lambda seed: run_operon(*setting, generations, seed),
        repeats,
    )
    cells = [
        len(functions),
        iterations,
        rows,
        f"{ours[0]:,.0f}",
        f"{theirs[0]:,.0f}",
        f"{ratio:.2f}",
        f"{ours[1]:.0f} / {theirs[1]:.0f}",
    ]
    if iterations:
        scipy, compiled, _ = alternate(
            lambda seed: run_ours(*setting, 6, seed, solver="scipy"),
            lambda seed: run_ours(*setting, 6, seed),
            1,
        )
        cells += [
            "{:.3f} / {:.3f}".format(*losses_on_identical_trees(X, y, functions)),
            f"{compiled[0] / scipy[0]:.1f}",
        ]
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-dir", help="the folder with tower.csv, for the row on threads")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--generations", type=int, default=30)
    options = parser.parse_args()
    print(
        "| Functions | Iterations | Rows | Ours | Operon | Ratio | Lengths | Median loss | Compiled / scipy |"
    )
    for rows in (250, 1000, 5000):
        compare(ARITHMETIC, 10, rows, options.generations, options.repeats)
    compare(ALL_FUNCTIONS, 10, 1000, options.generations, options.repeats)
    compare(ARITHMETIC, 0, 5000, 4 * options.generations, options.repeats)
    if options.data_dir:
        tower = dc.problems.load("Tower", data_dir=options.data_dir)
        setting = (tower.X_train, tower.y_train, ARITHMETIC, 10, options.generations)
        two, one, ratio = alternate(
            lambda seed: run_ours(*setting, seed, n_jobs=2),
            lambda seed: run_ours(*setting, seed),
            options.repeats,
        )
        print(f"Tower: {one[0]:,.0f} models a second on one thread, {two[0]:,.0f} on two; ratio {ratio:.2f}")
        ours, theirs, ratio = alternate(
            lambda seed: run_ours(*setting, seed, n_jobs=2),
            lambda seed: run_operon(*setting, seed, n_threads=2),
            1,
        )
        print(f"Tower on two threads each: ours {ours[0]:,.0f}, Operon's {theirs[0]:,.0f}; ratio {ratio:.2f}")


if __name__ == "__main__":
    main()
