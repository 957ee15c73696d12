"""Finds laws that change at a threshold."""
