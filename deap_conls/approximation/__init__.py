"""Cheap formulas for slow functions, with a measured largest error."""
