"""Draws the laws that are recovered against the time that is given, beside Operon. It resumes.

python benchmarks/laws_in_time.py --data-dir DIR [--picture docs/laws_in_time.png]
"""

import argparse
from argparse import Namespace

from matplotlib.figure import Figure
from race import run_all, run_law
from race_tasks import laws

SUITES = {"textbook": "Textbook laws", "nested": "Nested formulas"}
ENTRANTS = {"ours": "deap_conls", "operon": "Operon"}
SECONDS = (1, 3, 10)


def recovered(entrant, suite, seconds, options):
    """The runs of 10 s are those of `race.py`."""
    folder = options.results if seconds == 10 else f"{options.results}-{seconds}s"
    settings = Namespace(data_dir=options.data_dir, results=folder, seconds=seconds, evaluations=None, jobs=1)
    tasks = [(name, 0) for name in laws(suite, options.data_dir)]
    return int(run_all(run_law, entrant, suite, tasks, settings).recovered.sum())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-dir", required=True)
    parser.add_argument("--results", default="results/race")
    parser.add_argument("--picture", default="docs/laws_in_time.png")
    options = parser.parse_args()
    figure = Figure(figsize=(7, 2.8), layout="constrained")
    for axes, (suite, title) in zip(figure.subplots(1, len(SUITES)), SUITES.items(), strict=True):
        total = len(laws(suite, options.data_dir))
        for entrant, label in ENTRANTS.items():
            counts = [recovered(entrant, suite, seconds, options) for seconds in SECONDS]
            print(f"{suite}, {entrant}: {counts}", flush=True)
            axes.semilogx(SECONDS, counts, "o-", label=label, clip_on=False)
        axes.set(title=title, xlabel="Seconds on one core", ylabel=f"Recovered, of {total}", ylim=(0, total))
        axes.set_xticks(SECONDS, map(str, SECONDS))
        axes.minorticks_off()
        axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    figure.savefig(options.picture, dpi=110)


if __name__ == "__main__":
    main()
