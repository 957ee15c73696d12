"""Benchmark problems: the thesis's, and those of Nguyen, Keijzer, Korns and Vladislavleva."""

from .thesis.catalog import Problem, load, names

__all__ = ["Problem", "load", "names"]
