"""Named systems side by side, each with its probability."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from ..data.tables import TableLike
from ..fitting.criterion import probabilities_of
from ..fitting.likelihoods import Likelihood
from ..runtime.checks import check_choice
from .fitted import DynamicsFit
from .known_systems import fit_dynamics, names_in
from .series import as_names

if TYPE_CHECKING:
    import pandas as pd

_BY_NAME = ("start", "bounds", "initial", "by_run")


def compare_dynamics(
    systems: Mapping[str, Mapping[str, str]], table: TableLike, time: str = "t", **options: Any
) -> "pd.DataFrame":
    """Fit several systems of differential equations to the same measurements, and give each a probability.

    All systems are scored under the kind of noise that the best one leaves. The score is a description length:
    the negative log-likelihood, plus a penalty for each independent parameter.

    Parameters
    ----------
    systems : dict of dict
        The equations of each system, as for `fit_dynamics`, under a name of your choice. The systems must explain
        the same columns, but may differ in the states that are not measured.
    table : DataFrame or dict of columns
        The measurements.
    time : str, default="t"
        The column of the time.
    **options
        Further arguments of `fit_dynamics`. From `start`, `bounds`, `initial` and `by_run`, each system takes the
        names that it has.

    Returns
    -------
    DataFrame
        A row for each name, with the likeliest first. `system` has the fitted equations as text, and `parameters`
        counts the independent parameters and fitted starting states. `description_length` is the score, where less
        is better, and `probability` is the share among these systems. `fit` holds the whole `DynamicsFit`.
    """
    import pandas as pd

    if not (
        isinstance(systems, Mapping) and systems and all(isinstance(s, Mapping) for s in systems.values())
    ):
        raise TypeError('systems must be a dict by name, such as {"decay": {"x": "-k*x"}}.')
    observed = options.get("observed") or {}
    names = {
        name: [*own, *(f"{x}'" for x in own), *names_in({**own, **observed})] for name, own in systems.items()
    }
    given = {key: options[key] for key in _BY_NAME if options.get(key)}
    for key, entries in given.items():
        for entry in as_names(entries):
            check_choice(f"name in {key}", entry, dict.fromkeys(n for own in names.values() for n in own))
    fits = {}
    for name, equations in systems.items():
        own = {
            key: {n: entries[n] for n in entries if n in names[name]}
            if isinstance(entries, Mapping)
            else [n for n in as_names(entries) if n in names[name]]
            for key, entries in given.items()
        }
        try:
            fits[name] = fit_dynamics(equations, table, time, **{**options, **own})
        except ValueError as error:
            raise ValueError(f"In the system {name!r}: {error}") from error
    if len({frozenset(_measured(fit)) for fit in fits.values()}) > 1:
        listed = "; ".join(f"{name} has {', '.join(_measured(fit))}" for name, fit in fits.items())
        raise ValueError(f"The systems must explain the same measured columns, but {listed}.")
    with np.errstate(all="ignore"):
        # The residuals of a wrong system are no noise, so the best one says what the noise is like.
        plain = dict.fromkeys(next(iter(fits.values()))._targets, Likelihood())
        best = min(fits.values(), key=lambda fit: _description_length(fit, plain))
        noises = {
            name: target.observation.as_shown(best._values)[0].likelihood
            for name, target in zip(best._targets, best._regression.targets, strict=True)
        }
        scores = [_description_length(fit, noises) for fit in fits.values()]
    columns = {
        "system": ["; ".join(f"{fit.system:.4}".splitlines()) for fit in fits.values()],
        "parameters": [fit._estimation.rank for fit in fits.values()],
        "description_length": scores,
        "probability": probabilities_of(scores),
        "fit": list(fits.values()),
    }
    frame = pd.DataFrame(columns, pd.Index(list(fits), name="name"))
    return frame.sort_values("description_length", kind="stable")


def _measured(fit: DynamicsFit) -> list[str]:
    return [fit._shooting.equations.quantities[k] for k in fit._shooting.measured_states]


def _description_length(fit: DynamicsFit, noises: Mapping[str, Likelihood]) -> float:
    """Up to a constant of the noises. A parameter costs what it does in `compare_formulas`."""
    pairs = zip(fit._targets, fit._regression.targets, strict=True)
    targets = [replace(target, observation=target.observation.under(noises[name])) for name, target in pairs]
    regression = replace(fit._regression, targets=targets)
    nats = information = 0.0
    for target, misfit in zip(
        targets, regression.misfits(regression.descend(fit._values, 25, 1e-5)[0]), strict=True
    ):
        misfit = max(misfit, target.observation.exact_misfit(target.curve))
        nats += target.observation.deviance(misfit)[0] / 2
        information += target.observation.data.information(misfit, 0)
    return nats + fit._estimation.rank / 2 * math.log1p(information)
