"""Internal. The stateless front door: gRPC on one side, the node protocol on the other."""
