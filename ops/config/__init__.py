"""Reads the config file, and checks it for mistakes."""
