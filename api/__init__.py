"""What both ends of the gRPC API share: the table of commands, decimal fields and result merging.

This package is internal. It imports only the generated `quorumex.v1`, so the SDK can use it.
"""
