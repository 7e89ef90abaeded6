"""Makes a cluster's keys, tokens and certificates."""
