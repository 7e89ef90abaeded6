"""Internal. The production replica, journal and route on a simulated clock, disk and network.

Everything follows from one seed, so a failure replays exactly.
"""
