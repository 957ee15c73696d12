"""Stages and results for measured tables: weak effects, groups, classes and ensembles."""
