"""The two ways in which Python code here minimizes a misfit.

MINPACK needs a dense Jacobian, and residuals whose squares add up to the misfit. The loop takes any
misfit that has Gauss-Newton steps, and sparse Jacobians.
"""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from ..runtime.work import charge, clock

# A NumPy array or a sparse array of SciPy's, which is imported only where it is needed.
Matrix: TypeAlias = Any
_LARGEST_DENSE_SYSTEM = 200


def scaled_rows(matrix: Matrix, factors: np.ndarray) -> Matrix:
    product = matrix * factors[:, None]
    # Older versions of SciPy cannot take rows from the sparse format that a product has.
    return product if isinstance(product, np.ndarray) else product.tocsr()


def minpack(
    residuals: Callable[[np.ndarray], np.ndarray],
    jacobian: Callable[[np.ndarray], np.ndarray],
    start: np.ndarray,
    evaluations: int,
    tolerance: float = 1e-15,
    scales: np.ndarray | None = None,
    is_padded: bool = False,
) -> tuple[np.ndarray, bool]:
    """`least_squares(method="lm")`. Returns the parameters, or else the start, and whether it converged.

    Unless the problem `is_padded` already, rows of zeros make up for too few rows, and a column of
    zeros keeps MINPACK repeatable when parameters are redundant.
    """
    from scipy.optimize import least_squares

    def padded(function: Callable[[np.ndarray], np.ndarray]) -> Callable[[np.ndarray], np.ndarray]:
        def with_zeros(parameters: np.ndarray) -> np.ndarray:
            values = function(parameters[:-1])
            # np.pad would take longer than a small problem's residuals do.
            larger = np.zeros((max(len(values) + 1, len(parameters)), len(parameters))[: values.ndim])
            larger[tuple(map(slice, values.shape))] = values
            return larger

        return function if is_padded else with_zeros

    result = least_squares(
        padded(residuals),
        start if is_padded else np.append(start, 0.0),
        padded(jacobian),
        method="lm",
        x_scale="jac" if scales is None else scales,
        ftol=tolerance,
        xtol=1e-15,
        gtol=1e-15,
        max_nfev=evaluations,
    )
    return (result.x[: len(start)], result.status > 0) if np.isfinite(result.x).all() else (start, False)


def levenberg_marquardt(
    misfit: Callable[[np.ndarray], float],
    linearize: Callable[[np.ndarray], tuple[np.ndarray, Matrix]],
    start: np.ndarray,
    iterations: int,
    tolerance: float = 1e-14,
    box: np.ndarray | None = None,
    ridges: Callable[[np.ndarray, np.ndarray, float], np.ndarray] | None = None,
    units: Callable[[np.ndarray], np.ndarray] | None = None,
    deadline: float = np.inf,
) -> tuple[np.ndarray, bool]:
    """The parameters nearest downhill, and whether it converged.

    `linearize` gives the residuals and their Jacobian J, so that J times a step should equal the residuals.
    Each parameter is damped in `units` of its column's norm, by default that norm. From the parameters,
    those norms and the misfit, `ridges` may give penalties on the parameters' squares.
    """
    from scipy.sparse import diags_array, issparse
    from scipy.sparse.linalg import spsolve

    parameters, damping, here = start, 1e-4, misfit(start)
    if not (here < np.inf and len(start)):
        return start, len(start) == 0
    low, high = np.full((2, len(start)), [[-np.inf], [np.inf]]) if box is None else box.T
    for _ in range(iterations):
        if clock() > deadline:
            break
        residuals, jacobian = linearize(parameters)
        charge(6e-4 + 2e-6 * len(start) + 2e-8 * jacobian.size)
        norms = np.sqrt((jacobian * jacobian).sum(axis=0))
        scales = np.where((norms > 1e-150) & (norms < np.inf), norms if units is None else units(norms), 1.0)
        jacobian = jacobian @ diags_array(1 / scales) if issparse(jacobian) else jacobian * (1 / scales)
        penalties = np.zeros(len(start)) if ridges is None else ridges(parameters, norms, here)
        gram, slope = jacobian.T @ jacobian, jacobian.T @ residuals - penalties * parameters / scales
        gram = gram.toarray() if issparse(gram) and len(start) <= _LARGEST_DENSE_SYSTEM else gram
        is_held = ((parameters <= low) & (slope < 0)) | ((parameters >= high) & (slope > 0))
        before = here + penalties @ parameters**2
        while damping < 1e8:
            diagonal = damping + penalties / scales**2 + 1e30 * is_held
            if issparse(gram):
                step = spsolve((gram + diags_array(diagonal)).tocsc(), slope)
            else:
                step = np.linalg.solve(np.nan_to_num(gram) + np.diag(diagonal), slope)
            trial = np.clip(parameters + step / scales, low, high)
            there = misfit(trial) if np.isfinite(trial).all() else np.inf
            if (after := there + penalties @ trial**2) < before:
                break
            damping *= 20
        else:
            return parameters, True
        parameters, here, damping = trial, there, max(damping / 20, 1e-13)
        if before - after < tolerance * before and damping < 1e-5:
            return parameters, True
    return parameters, False
