"""Internal. Reads the config file, wires processes together, and runs a local cluster."""
