"""Differential testing: random specs and calls, on every back end, against the exact oracle."""
