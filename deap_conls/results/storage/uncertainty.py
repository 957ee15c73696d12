"""A model's uncertainty to and from JSON."""

import math
from collections.abc import Callable, Sequence
from dataclasses import asdict

import numpy as np

from ...data.derived import PerLevel
from ...fitting.forms.form import Form
from ...fitting.likelihoods import likelihood_from_json
from ...inference.scatter import LEVELS, Scatter, Trend
from ...inference.uncertainty import Rival, StatedNoise, Uncertainty
from ...runtime.storage import Json
from ...trees.nodes import Column, Node, Variable
from ...trees.text import as_written, format_tree

# Reads a formula's text, in the model's columns and in these further names.
Parse = Callable[[str, Sequence[str]], list[Node]]


def _slot_names(count: int) -> list[str]:
    """No column of a table has a name that starts with a control character."""
    return [f"\x01{k}" for k in range(count)]


def _finite(number: float) -> float | None:
    return number if math.isfinite(number) else None


def write_uncertainty(uncertainty: Uncertainty, spell_pi: bool) -> Json:
    form, names, entries = (
        uncertainty.form,
        _slot_names(len(uncertainty.slots)),
        uncertainty.covariance.tocoo(),
    )
    named = [
        Variable(Column(0, names[form.slots[i]], "")) if i in form.slots else n
        for i, n in enumerate(form.tree)
    ]
    scatter = uncertainty.scatter
    return {
        "form": format_tree(as_written(named), spell_pi=spell_pi),
        "slots": [
            [s.column, list(s.numbers.items())] if isinstance(s, PerLevel) else s for s in uncertainty.slots
        ],
        "covariance": [entries.row, entries.col, list(map(_finite, entries.data.tolist()))],
        "freedom": _finite(uncertainty.freedom),
        "noise": uncertainty.likelihood.to_json(),
        "scatter": asdict(scatter) | {"freedom": _finite(scatter.freedom), "scale": _finite(scatter.scale)},
        "rivals": [
            [format_tree(tree, spell_pi=spell_pi), probability] for tree, probability in uncertainty.rivals
        ],
        "stated_noise": uncertainty.stated_noise,
        "populations": [list(population.items()) for population in uncertainty.populations],
    }


def read_uncertainty(entry: Json, parse: Parse) -> Uncertainty:
    from scipy.sparse import csr_array

    def number(value: float | None) -> float:
        return math.inf if value is None else float(value)

    slots: list[float | PerLevel] = [
        PerLevel(str(slot[0]), {level: float(n) for level, n in slot[1]})
        if isinstance(slot, list)
        else float(slot)
        for slot in entry["slots"]
    ]
    names, size = (
        _slot_names(len(slots)),
        sum(len(s.numbers) if isinstance(s, PerLevel) else 1 for s in slots),
    )
    tree = parse(entry["form"], names)
    places = {
        i: names.index(n.column.name)
        for i, n in enumerate(tree)
        if isinstance(n, Variable) and n.column.name in names
    }
    rows, columns, values = entry["covariance"]
    covariance = csr_array(
        (list(map(number, values)), (np.array(rows, int), np.array(columns, int))), (size, size)
    )
    stored = entry["scatter"]
    scatter = Scatter(
        number(stored["scale"]),
        number(stored["freedom"]),
        number(stored["typical_sigma"]),
        number(stored["typical_weight"]),
        Trend(*(tuple(map(float, part)) for part in stored["trend"])),  # type: ignore[arg-type]
        tuple(map(float, stored["quantiles"])),  # type: ignore[arg-type]
        float(stored["rows"]),
        {str(name): float(error) for name, error in stored["input_errors"].items()},
    )
    if len(scatter.quantiles) not in (0, len(LEVELS)) or len(set(map(len, scatter.trend))) != 1:
        raise ValueError("its noise is incomplete")
    rivals = [Rival(parse(text, ()), float(probability)) for text, probability in entry["rivals"]]
    noise = likelihood_from_json(entry["noise"])
    stated = StatedNoise(*(tuple(map(float, part)) for part in entry.get("stated_noise", ())))
    populations = [
        {range(len(slots))[slot]: list(map(float, values)) for slot, values in population}
        for population in entry.get("populations", ())
    ]
    freedom = number(entry["freedom"])
    return Uncertainty(
        Form(tree, places), slots, covariance, freedom, noise, scatter, rivals, stated, populations
    )
