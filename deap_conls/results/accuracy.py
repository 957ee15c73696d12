"""What was measured of a formula that approximates a function."""

from typing import NamedTuple

import numpy as np

from ..runtime.checks import check_choice
from ..runtime.storage import Json

DTYPES = ("float64", "float32")
ERRORS = ("relative", "absolute")
NORMS = ("max", "rms")


class Accuracy(NamedTuple):
    """It holds within the `domain`, in the arithmetic of `dtype`."""

    value: float
    error: str
    norm: str
    dtype: str
    points: int  # on which it was measured
    domain: dict[str, tuple[float, float]]  # also of the inputs that the formula does not need

    @property
    def name(self) -> str:
        return f"{'largest' if self.norm == 'max' else 'root mean square'} {self.error} error"

    @classmethod
    def from_json(cls, entry: Json) -> "Accuracy":
        for field, choices in (("error", ERRORS), ("norm", NORMS), ("dtype", DTYPES)):
            check_choice(field, entry[field], choices)
        domain = {name: (float(low), float(high)) for name, (low, high) in entry["domain"].items()}
        return cls(
            float(entry["value"]), entry["error"], entry["norm"], entry["dtype"], int(entry["points"]), domain
        )


def dtype_name(dtype: object) -> str:
    """Either of `DTYPES`, from that name or from NumPy's type."""
    name = np.dtype(dtype).name if isinstance(dtype, type | np.dtype) else dtype
    check_choice("dtype", name, DTYPES)
    return str(name)


def rounded_up(error: float) -> str:
    """Three digits that are never less than the error."""
    text = f"{error:.2e}"
    return f"{float(text) + (float(text) < error) * 10.0 ** (int(text.partition('e')[2] or 0) - 2):.3g}"
