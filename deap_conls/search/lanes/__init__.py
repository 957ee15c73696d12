"""Whole searches side by side, whose pools are merged at marks of work."""
