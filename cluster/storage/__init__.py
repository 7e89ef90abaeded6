"""A node's data on disk: its journals, snapshots and archive."""
