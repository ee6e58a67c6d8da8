"""Formulas as shared, immutable graphs, and the table of their primitives."""
