"""The node protocol on real sockets."""
