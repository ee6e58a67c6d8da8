"""The CuPy back end: a launch becomes passes, each pass a kernel, and the engine runs them.

`passes` and `loops` make passes in which no two threads write one entry. `tiling` shares each among
threads, and `turns` keeps large ones in registers. `instances` and `headers` pick template
arguments and headers, and `source` prints the kernels. `engine` runs them, once `installation` has
checked CuPy. All work goes through `launching`, so that `replay` can record it: that of
`entrywise`, `handwritten`, `products` with `blas`, and `checksums` too.

Known costs: a small or very long row is read again for each level of nested reductions. Unless the
arrays are contiguous, each random element runs Philox for itself. Positions and indices are made
anew in each call. A window's weights get their gradient in a pass of its own. A running sum takes
three launches for a long row. A recurrence's backward pass saves the states every 64 steps or fewer
and replays each stretch in at most 512 bytes of local memory, and a gradient summed over more than
a block's 256 entries takes a second launch.
"""
