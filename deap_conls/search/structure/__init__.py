"""Stages that build on the structure of a problem: its shapes, its symmetries, its units and its template."""
