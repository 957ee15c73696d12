"""The module that `to_torch` returns. It has a file of its own, so that `torch.save` can name its class."""

from collections.abc import Sequence

import torch

from ...trees.nodes import Node
from .autodiff import NAMES, Array, TrainableFormula


def _as_tensor(values: Array) -> Array:
    return torch.as_tensor(values, dtype=torch.float64)


class Formula(torch.nn.Module):
    def __init__(self, tree: Sequence[Node], columns: Sequence[str]) -> None:
        super().__init__()
        self.formula = TrainableFormula(tree, columns)
        self.constants = torch.nn.Parameter(_as_tensor(self.formula.numbers))

    def forward(self, X: Array) -> Array:
        functions = {key: getattr(torch, name) for key, name in NAMES.items()}
        functions |= {"array": _as_tensor, "where": torch.where, "zeros_like": torch.zeros_like}
        return self.formula(self.constants, _as_tensor(X), functions)
