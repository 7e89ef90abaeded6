"""What a node reports about itself: metrics, probes and election history."""
