"""Reads what is to be approximated: a function, a formula, a fitted model or a table."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from ..data.tables import TableLike, make_table, split_columns
from ..results.model import Model
from .calls import Calls
from .domain import Domain, Range, check_count_of_inputs, is_range
from .goal import Points

_FEWEST_ROWS = 8
# A fitted model is any object with `predict`, and so has no type in common.
Subject: TypeAlias = "Callable[..., ArrayLike] | str | TableLike | Any"
Where: TypeAlias = "Mapping[str, Range] | TableLike | str"


class Read(NamedTuple):
    domain: Domain
    function: Callable[..., ArrayLike] | None = None
    rows: Points | None = None
    target: str | None = None


def read(subject: Any, where: Any, may_blend: bool) -> Read:
    """A `Subject` and a `Where`, which are told apart by what they can do."""
    is_model = isinstance(subject, str) or hasattr(subject, "predict")
    if isinstance(where, str):
        columns = _columns_of(subject, where)
        return _table({name: own for name, own in columns.items() if name != where}, columns[where], where)
    if where is None:
        raise ValueError(
            'Give the domain, as in {"x": (0, 5)}, or for a table the name of its target column.'
        )
    has_ranges = isinstance(where, Mapping) and not any(
        np.size(np.array(own, object)) > 3 for own in where.values()
    )
    if has_ranges:
        domain = Domain.of(where, may_blend)
        if is_model or callable(subject):
            return Read(domain, _predictor(subject, domain.names) if is_model else subject)
        return _rows_within(subject, domain)
    if is_range(where) and not hasattr(where, "shape"):
        raise ValueError(f'The domain must name each input, as in {{"x": {tuple(where)}}}.')
    if isinstance(subject, str):
        subject = Model.parse(subject)
    if is_model:
        return _table(where, subject.predict(where), None)
    if callable(subject):
        inputs = _table(where, np.zeros(len(next(iter(split_columns(where)[0].values())))), None)
        assert inputs.rows is not None
        return inputs._replace(rows=Calls(subject, inputs.domain, None, np.inf)(inputs.rows.X))
    return _table(where, subject, getattr(subject, "name", None))


def _columns_of(table: TableLike, *needed: str) -> dict[str, Any]:
    if isinstance(table, str) or callable(table) or hasattr(table, "predict"):
        raise ValueError('A function needs the ranges of its inputs as the domain, as in {"x": (0, 5)}.')
    columns = split_columns(table)[0]
    for name in needed:
        if name not in columns:
            raise ValueError(
                f"The table has no column {name!r}. Its columns are {', '.join(map(repr, columns))}."
            )
    return columns


def _table(X: TableLike, y: ArrayLike, target: object) -> Read:
    check_count_of_inputs(len(split_columns(X)[0]))
    table = make_table(X, np.ravel(y) if np.shape(y)[1:] == (1,) else y)
    if len(table.y) < _FEWEST_ROWS:
        raise ValueError(
            f"An approximation needs at least {_FEWEST_ROWS} rows, and the table has {len(table.y)}."
        )
    rows = Points(np.ascontiguousarray(table.X), table.y)
    return Read(Domain.around(table.names, table.X), None, rows, None if target is None else str(target))


def _rows_within(table: TableLike, domain: Domain) -> Read:
    """The domain names the inputs, and the one other column is the target."""
    columns = _columns_of(table, *domain.names)
    others = [name for name in columns if name not in domain.names]
    if len(others) != 1:
        raise ValueError(
            f"Beside the domain's inputs the table must have one column, the target, but it has {len(others)}"
            f"{': ' * bool(others)}{', '.join(map(repr, others))}."
        )
    whole = make_table({name: columns[name] for name in domain.names}, columns[others[0]])
    is_within = domain.holds(whole.X)
    if is_within.sum() < _FEWEST_ROWS:
        raise ValueError(
            f"An approximation needs at least {_FEWEST_ROWS} rows, and the domain holds {is_within.sum()}."
        )
    return _table(dict(zip(domain.names, whole.X[is_within].T, strict=True)), whole.y[is_within], others[0])


def _predictor(model: Any, names: tuple[str, ...]) -> Callable[..., ArrayLike]:
    """The model as a function of its inputs by name."""
    import pandas as pd

    model = Model.parse(model, names) if isinstance(model, str) else model
    known = model.variables if isinstance(model, Model) else getattr(model, "feature_names_in_", None)
    if known is None:
        return lambda **columns: model.predict(np.column_stack([columns[name] for name in names]))
    if missing := [name for name in known if name not in names]:
        raise ValueError(f"The domain has no range for the model's input {missing[0]!r}.")
    order = names if isinstance(model, Model) else known
    return lambda **columns: model.predict(
        pd.DataFrame({name: np.atleast_1d(columns[name]) for name in order})
    )
