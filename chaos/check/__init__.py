"""Checks that what clients saw agrees with the event log."""
