"""What every Quorumex process has: an event loop, signals, logs, probes and metrics."""
