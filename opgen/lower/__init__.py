"""From derived graphs to kernels: what is rewritten, shared, kept and fused."""
