"""Stages, the pool that they fill, and its finishing into a front."""
