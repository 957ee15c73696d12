"""`deap-conls predict`."""

import sys
from argparse import Namespace

import numpy as np

from ..results.front import Front
from ..runtime.storage import write_atomically
from .columns import find_column, numbers, read
from .paths import check_outputs
from .show import load


def run(options: Namespace) -> int:
    check_outputs([options.output], [options.file, options.model])
    stored, frame = load(options), read(options)
    model = stored.pick() if isinstance(stored, Front) else stored
    inputs = frame[[]].copy()
    for name in model.variables:
        inputs[name] = numbers(frame, find_column(frame, name))
    complete = inputs.notna().all(axis=1).to_numpy()
    if not (complete.all() or options.keep_missing):
        line = inputs.index[~complete][0]
        raise ValueError(
            f"Column {inputs.loc[line].isna().idxmax()!r} has a missing value in row {line}. "
            "Pass --keep-missing to leave such rows' predictions empty."
        )
    predictions = model.predict(inputs[complete] if model.variables else {"": np.zeros(len(inputs))})
    if not np.isfinite(predictions).all():
        lines = inputs.index[complete][~np.isfinite(predictions)]
        print(
            f"The formula is not finite in {len(lines)} row(s), the first being row {lines[0]}.",
            file=sys.stderr,
        )
    values = iter(predictions.tolist())
    text = "prediction\n" + "".join(f"{next(values)!r}\n" if known else '""\n' for known in complete)
    if options.output:
        write_atomically(options.output, text)
    else:
        sys.stdout.write(text)
    return 0
