"""Runs scans, and ops with products, reshapes or lists.

`op` is what users call. `calls` checks a call's arguments, `plans` works out its shapes, and
`sweeps` runs a cell once along the sequences, with one of three time loops: `loop` in Python,
`native_loop` in C, or `fused` in a single kernel.
"""
