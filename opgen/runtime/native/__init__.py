"""The native back end: C kernels, compiled on first use and run by one launcher."""
