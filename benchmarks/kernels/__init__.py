"""Times the ops of examples/kernels.yaml beside their peers: `python -m benchmarks.kernels`."""
