"""The test kit: the implementation of `quorumex.testing`."""
