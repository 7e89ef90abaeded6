"""The processes that consume the shards' event logs: the ledger, the publisher and reconcile."""
