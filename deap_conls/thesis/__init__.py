"""The thesis's problems and tables."""
