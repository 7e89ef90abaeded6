"""Drills: faults on real processes, under load, with a verdict."""
