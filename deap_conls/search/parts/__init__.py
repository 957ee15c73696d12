"""Finds the outline of a long formula, and then searches each of its parts alone."""
