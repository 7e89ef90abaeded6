"""Replicates any deterministic service. Only `quorumex.cluster.service` is public."""
