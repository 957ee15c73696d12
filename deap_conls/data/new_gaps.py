"""Gaps in new rows, in a column that had none in training, so that a formula has no rule for them."""

import warnings
from collections.abc import Iterable, Mapping

from .columns import RawColumn, is_gap
from .derived import Filled


def with_new_gaps_filled(
    raw: Mapping[str, RawColumn], inputs: Iterable[str], medians: Mapping[str, float]
) -> dict[str, RawColumn]:
    """The columns, with the training median at each gap of these inputs.

    In cross-validation a column's only gap may fall among the new rows, which must still get a prediction.
    """
    filled = dict(raw)
    for name in dict.fromkeys(inputs):
        if name in medians and name in raw and is_gap(raw[name]).any():
            warnings.warn(
                f"Column {name!r} has gaps, and had none in training. "
                f"They are filled with its median, {medians[name]:g}.",
                stacklevel=4,
            )
            filled[name] = Filled(name, medians[name]).read(raw[name])
    return filled
