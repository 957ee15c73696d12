"""The DEAP-style loops, and what they share."""
