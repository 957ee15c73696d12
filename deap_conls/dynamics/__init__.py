"""Differential equations: their trajectories, fits by simulation, and the choice of a system."""
