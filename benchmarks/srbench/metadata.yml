name: deap_conls
authors:
  - The deap_conls authors
description: |
  Symbolic regression with constants fitted by nonlinear least squares (CO-NLS), built on DEAP.
  A local search, NSGA-II and several sparse linear methods share one budget and one pool of formulas.
  The formula with the shortest description length is returned, so there is nothing to tune.
