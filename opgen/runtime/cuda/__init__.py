"""The CuPy back end: a launch becomes passes, each pass a kernel, and the engine runs them.

`passes` and `loops` make passes in which no two threads write one entry, and `tiling` shares each
among threads. `instances` and `headers` pick template arguments and headers. `engine` launches,
once `installation` has checked CuPy. `opgen/backends/cuda_kernels.py` writes the kernels.
"""
