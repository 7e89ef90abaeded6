"""Durable storage that knows only bytes: checksummed segments in a locked directory."""
