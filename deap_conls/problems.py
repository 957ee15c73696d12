"""The thesis's benchmark problems."""

from .thesis.catalog import Problem, load, names

__all__ = ["Problem", "load", "names"]
