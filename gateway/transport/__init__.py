"""The gateway's listening side: gRPC, WebSocket, TLS and health checks."""
