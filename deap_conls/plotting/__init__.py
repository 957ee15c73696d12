"""Figures of fits, models, fronts and runs."""
