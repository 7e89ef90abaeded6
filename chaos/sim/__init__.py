"""A deterministic simulator: the production code on a fake clock, disk and network.

Everything follows from one seed, so a failure replays exactly.
"""
