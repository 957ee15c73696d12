"""Budgets, interrupts, progress, checks of arguments, and stored documents."""
