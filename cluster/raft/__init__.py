"""Consensus with no I/O: time and messages go in, messages and log writes come out."""
