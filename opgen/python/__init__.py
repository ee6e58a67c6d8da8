"""Specs from Python: functions by tracing them, and SymPy expressions by reading their trees.

Both only write a spec, which the compiler then takes like any other.
"""
