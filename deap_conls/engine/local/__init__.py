"""The compiled local search: it edits formulas, skips repeats, and fits the rest on a few rows."""
