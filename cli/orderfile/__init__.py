"""Order files: reading them, running them, and printing their events."""
