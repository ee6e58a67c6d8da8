"""Operations on whole arrays: reductions, running sums, gathers, scatters and matrix products.

`rows` states each once, for any `library` of arrays. `host`, `native` and `cuda` are the libraries
of the three back ends, and `steps` runs an operation between a program's kernels.
"""
