"""Operating a cluster: its config, processes, keys, admin tasks and dashboard."""
