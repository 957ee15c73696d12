"""The thesis's benchmark problems."""

from .catalog import Problem, load, names

__all__ = ["Problem", "load", "names"]
