"""Fits a formula whose form is given: to full precision, from good starts, and level by level."""
