"""An experiment's results beside the published ones."""

import csv
from importlib.resources import files

import numpy as np

from .runner import Results
from .settings import EXPERIMENTS

SUCCESS = 0.001


def published(table: str) -> dict[tuple[str, str, str], tuple[str, str]]:
    rows = csv.DictReader(files(__package__).joinpath("published.csv").read_text().splitlines())
    return {
        (r["problem"], r["variant"], r["metric"]): (r["centre"], r["spread"])
        for r in rows
        if r["table"] == table
    }


def centre_and_spread(values: list[float], by_mean: bool) -> tuple[float, float]:
    if by_mean:
        return float(np.mean(values)), float(np.std(values))
    # HeuristicLab's definition of quartiles.
    low, median, high = np.percentile(values, [25, 50, 75], method="averaged_inverted_cdf")
    return median, high - low


def summarize(table: str, results: Results) -> str:
    """A Markdown table."""
    experiment, thesis = EXPERIMENTS[table], published(table)
    header = ["problem", "variant", "runs"]
    for metric in experiment.metrics:
        header += [metric, "thesis"] if thesis else [metric]
    rows = [[*header, "success"]]
    for (problem, variant), runs in results.items():
        row = [problem, variant, str(len(runs))]
        for metric in experiment.metrics:
            figures = centre_and_spread([run[metric] for run in runs], experiment.by_mean)
            row.append(" ± ".join(f"{figure:.{3 if 'mse' in metric else 1}f}" for figure in figures))
            row += [" ± ".join(thesis[problem, variant, metric])] if thesis else []
        rows.append([*row, f"{np.mean([run['test_nmse'] < SUCCESS for run in runs]):.0%}"])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, ["-" * width for width in widths])
    lines = ["| " + " | ".join(map(str.ljust, row, widths)) + " |" for row in rows]
    statistic = "Mean ± standard deviation" if experiment.by_mean else "Median ± interquartile range"
    return "\n".join([*lines, "", f"{statistic}. A success has a test NMSE below {SUCCESS}."])
