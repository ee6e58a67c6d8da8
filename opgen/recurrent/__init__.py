"""Compiles scans, and ops with products, reshapes or lists, into steps around ordinary kernels.

`boundaries` finds where a formula must be cut, `steps` orders the pieces, `regions` declares each
piece between the cuts as an ordinary op, and `module` prints them all into one module.
"""
