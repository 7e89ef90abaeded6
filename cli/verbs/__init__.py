"""The verbs of the `quorumex` command, grouped by subject."""
