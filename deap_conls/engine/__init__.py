"""Tapes and the Numba kernels that run them. Arrays only: nothing here knows DEAP."""
