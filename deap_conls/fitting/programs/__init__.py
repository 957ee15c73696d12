"""Individuals of a user's own primitive set, run as `gp.compile` would run them, and fitted without the kernels."""
