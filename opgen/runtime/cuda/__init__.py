"""The CuPy back end: a launch becomes passes, each pass a kernel, and the engine runs them."""
