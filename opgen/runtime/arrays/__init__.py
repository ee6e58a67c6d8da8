"""Operations on whole arrays: reductions, running sums, gathers, scatters and matrix products.

`rows` states each once, for any `library` of arrays. `host` is NumPy and `cuda` is CuPy. `steps`
runs an operation between a program's kernels; the native back end runs most in `blocks` instead.
"""
