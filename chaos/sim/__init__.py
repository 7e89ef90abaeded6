"""The deterministic simulator: the production programs on a simulated operating system.

Nodes, gateways, the ledger and the SDK all run unchanged. Everything follows from one seed, so a
failure replays exactly.
"""
