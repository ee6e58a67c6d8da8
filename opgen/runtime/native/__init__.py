"""The native back end: C kernels, compiled on first use and run by one launcher.

That uses an operand in place if it is contiguous and of the compute type, and gathers, converts or
draws any other into a buffer. A costly value such as `exp` is carried between the passes over a
row, and the gradient of a broadcast input is summed in the same pass.
"""
