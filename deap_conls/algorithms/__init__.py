"""The search loops, and what they share: budgets, logs, progress and checkpoints."""
