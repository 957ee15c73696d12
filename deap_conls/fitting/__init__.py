"""CO-NLS, linear scaling, objectives and both solvers."""
