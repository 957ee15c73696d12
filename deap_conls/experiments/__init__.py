"""Repeated runs that reproduce the thesis's tables. `published.csv` holds its figures."""
