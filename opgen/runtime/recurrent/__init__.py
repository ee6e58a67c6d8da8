"""Runs scans, and ops with products, reshapes or lists.

`op` is what users call. `calls` checks a call's arguments, `plans` works out its shapes, and
`sweeps` runs a cell once along the sequences, with one of three time loops: `loop` in Python,
`native_loop` in C, or `fused` in a single kernel.

For the loop in C, `matrices` finds the products that it takes over, `step_calls` lists its calls,
`passes` turns those into tables, and `native_sweep` hands over the arrays.
"""
