"""Listing symbols, and moving them through the trading day."""
