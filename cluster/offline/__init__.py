"""Reads, verifies and restores stored data without running a node."""
