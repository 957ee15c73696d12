"""Creation, variation and selection, with DEAP's calling conventions."""
