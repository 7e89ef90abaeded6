"""Writes the venue's state to a snapshot, and restores it from one."""
