"""Quorumex: an exchange that never loses an acknowledged order, and never applies one twice.

The public modules are `quorumex.client` (the SDK), `quorumex.v1` (the generated gRPC API) and
`quorumex.cluster.service` (what a cluster can host). Everything else is internal.
"""

__version__ = "0.1.0"
