"""Generates order flow for demos, drills, simulations and benchmarks."""
