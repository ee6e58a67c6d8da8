"""Layouts of generated files, and the C and CUDA sources that the runtime compiles."""
