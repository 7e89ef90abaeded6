"""The gateway's connections to the shards, and the work that spans them."""
