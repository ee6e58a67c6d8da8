"""The CuPy back end: a launch becomes passes, each pass a kernel, and the engine runs them.

`passes` and `loops` make passes in which no two threads write one entry, and `tiling` shares each
among threads. `instances` and `headers` pick template arguments and headers. `engine` launches,
once `installation` has checked CuPy. `source` prints the kernels.

Known costs: a row is read again for each level of nested reductions. Each random element runs
Philox for itself. Positions are made anew in each call. A running sum takes three launches for a
long row. A recurrence's backward pass saves the states every 64 steps or fewer and replays each
stretch in at most 512 bytes of local memory, and a gradient summed over more than a block's 256
entries takes a second launch.
"""
