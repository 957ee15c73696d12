"""Results: simplify, explain, fit, export, store and plot."""
