"""One shard's part in what spans shards: the symbol map, and moving a symbol."""
