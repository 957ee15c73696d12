"""The `deap-conls` command."""
