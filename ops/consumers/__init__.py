"""The processes that follow the event log: they join posttrade/ to the shards."""
