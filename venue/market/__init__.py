"""Operators' commands, and moving symbols through the trading day."""
