"""Runs the benchmarks of docs/performance.md, and writes that page's tables and chart."""
