"""Internal. The simulator, and load for demos and benchmarks."""
