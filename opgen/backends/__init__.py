"""Prints lowered programs as NumPy and as C, and lays them out in a module."""
