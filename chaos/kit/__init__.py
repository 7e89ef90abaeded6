"""What `quorumex.testing` is made of."""
