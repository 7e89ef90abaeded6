"""Fault injection and testing: drills, the simulator, the test kit, and load."""
