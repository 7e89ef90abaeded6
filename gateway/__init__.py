"""The stateless gateway: gRPC and WebSocket to clients, the node protocol to shards. Internal."""
