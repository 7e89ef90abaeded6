"""The node protocol's messages, and how a client finds the leader. No I/O."""
